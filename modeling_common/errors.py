"""Our errors. Each is also the built-in class that fits, and its message names the remedy."""

import errno
import os
from pathlib import Path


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
