"""Our errors. Each is also the built-in class that fits, and its message names the remedy."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# torch on each kind of device, and OpenCV, say it in words alone.
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|Insufficient memory|std::bad_alloc")


class ConceptlensError(Exception):
    """The base of every error that conceptlens raises."""


class InputError(ConceptlensError, ValueError):
    """The data, an option or a model does not suit the job."""


class NumericalError(ConceptlensError, ValueError):
    """A model gave infinity or NaN, as float16 does when it overflows."""


class ResourceError(ConceptlensError, OSError):
    """A file, a model or a server cannot be read, written or reached."""


class MissingFileError(ResourceError, FileNotFoundError):
    """A named file or folder is not there."""


class DiskFullError(ResourceError):
    """A full disk or quota."""

    @classmethod
    def at(cls, folder: Path, code: int = errno.ENOSPC) -> "DiskFullError":
        return cls(
            f"There is no room to write in '{folder}' ({os.strerror(code)}). Earlier results are unchanged. "
            "Free some space, and run the command again."
        )


@contextmanager
def enough_memory() -> Iterator[None]:
    """Put running out of memory into plain words, whichever library met it."""
    try:
        yield
    except ConceptlensError:
        raise
    except Exception as error:
        if not isinstance(error, MemoryError) and not _NO_MEMORY.search(str(error)):
            raise
        raise ResourceError(
            "The run is out of memory. Earlier results are unchanged. Lower --batch-size, or scale down very large "
            "photos, which an export draws at full size."
        ) from error
