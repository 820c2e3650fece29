"""Libraries that few users need, which an extra installs."""

from importlib import import_module
from typing import Any


def from_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        remedy = f'In the clone, run: pip install ".[{extra}]"'
        raise OSError(f"{purpose} needs {module}, which comes with the extra '{extra}'. {remedy}") from error
