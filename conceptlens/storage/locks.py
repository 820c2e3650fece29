"""One run at a time in an output folder."""

import random
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from conceptlens.messages import logger


@contextmanager
def _if_lockable(folder: Path) -> Iterator[None]:
    """Passes over a folder that went just now, and a disk that has no locks."""
    try:
        with suppress(FileNotFoundError, NotImplementedError):
            yield
    except FileExistsError:  # `mkdir` also says this of a folder that goes while it looks
        if folder.is_file() or folder.is_symlink():
            raise


def _is_held(path: Path) -> bool:
    with suppress(Timeout):
        with _if_lockable(path.parent), FileLock(path, timeout=0):
            pass
        return False
    return True


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Wait until no other run holds a lock in `folder`, which goes afterwards if it is empty.

    Each run has a lock file of its own. A shared one could never be removed, as the next run may hold it already.
    """
    own = folder / f"{uuid.uuid4().hex}.lock"
    try:
        for attempt in count():
            with ExitStack() as held:
                others = []
                with _if_lockable(folder):
                    held.enter_context(FileLock(own))
                with suppress(FileNotFoundError):  # ours went with the folder, so there is another attempt
                    others = [path for path in folder.glob("*.lock") if path != own]
                if not any(map(_is_held, others)) and own.exists():  # a run that ended just now may have swept ours
                    for path in others:
                        path.unlink(missing_ok=True)
                    yield
                    return
            own.unlink(missing_ok=True)
            if attempt == 0:
                logger.warning("Waiting for another run that writes to '%s'.", folder.parent)
            # Uneven, so that two which wait do not block each other.
            time.sleep(random.SystemRandom().uniform(0.1, 0.5))
    finally:
        with suppress(OSError):
            own.unlink(missing_ok=True)
            folder.rmdir()
