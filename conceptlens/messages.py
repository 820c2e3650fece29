"""How we speak to users: one logger, and our errors.

The errors are defined with the models, which raise them where conceptlens is not installed too.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from modeling_common.errors import (  # noqa: F401
    ConceptlensError,
    DiskFullError,
    InputError,
    MissingFileError,
    NumericalError,
    ResourceError,
    enough_memory,
)  # fmt: skip

logger = logging.getLogger("conceptlens")


def amount(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"


@contextmanager
def as_our_errors() -> Iterator[None]:
    """For calls into `dataset_scripts` and `evaluate_metrics`, which stand alone and raise the built-in classes."""
    try:
        yield
    except (ValueError, OSError) as error:
        if ours := {ValueError: InputError, OSError: ResourceError}.get(type(error)):
            raise ours(*error.args) from error
        raise
