"""One run at a time in an output folder."""

import random
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from conceptlens.messages import logger


def _is_held(path: Path) -> bool:
    try:
        with suppress(FileNotFoundError), FileLock(path, timeout=0):
            pass
    except Timeout:
        return True
    return False


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Wait until no other run holds a lock in `folder`, which goes afterwards if it is empty.

    Each run has a lock file of its own. A shared one could never be removed, as the next run may hold it already.
    """
    own = folder / f"{uuid.uuid4().hex}.lock"
    try:
        for attempt in count():
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(own):
                others = [path for path in folder.glob("*.lock") if path != own]
                if not any(map(_is_held, others)) and own.exists():  # a run that ended just now may have swept ours
                    for path in others:
                        path.unlink(missing_ok=True)
                    yield
                    return
            own.unlink(missing_ok=True)
            if attempt == 0:
                logger.warning("Waiting for another run that writes to '%s'.", folder.parent)
            time.sleep(
                random.SystemRandom().uniform(0.1, 0.5)
            )  # uneven, so that two which wait do not block each other
    finally:
        with suppress(OSError):
            own.unlink(missing_ok=True)
            folder.rmdir()
