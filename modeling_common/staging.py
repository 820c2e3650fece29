"""Writing results so that a failed run never spoils an earlier one."""

import errno
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from modeling_common.errors import DiskFullError, InputError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LOCKING_SECONDS = 60  # far longer than it takes to lock a new scratch folder


@contextmanager
def output_folder(out: Path) -> Iterator[None]:
    """Make `out`, take it away again if it stays empty, and put a full disk into plain words."""
    if out.exists() and not out.is_dir():
        raise InputError(f"The output folder '{out}' is an existing file. Name a folder, or move the file.")
    created = not out.exists()
    try:
        out.mkdir(parents=True, exist_ok=True)
        yield
    except Exception as error:
        native = re.search(r"\(os error (\d+)\)|^\[Errno (\d+)\]", str(error))  # safetensors and workers give only text
        code = int(native[1] or native[2]) if native else None
        if code not in _NO_ROOM:
            raise
        raise DiskFullError.at(out, code) from error
    finally:
        if created:
            with suppress(OSError):
                out.rmdir()


def _restore(scratch: Path) -> None:
    """Put back each folder that had made way for a successor which did not arrive."""
    for entry in (scratch / "old").glob("*"):
        if not (scratch.parent / entry.name).exists():
            entry.rename(scratch.parent / entry.name)


def sweep(out: Path) -> None:
    """Remove the scratch folders of dead runs. A live run holds its lock, which the system frees when it dies."""
    for scratch in out.glob(".partial-????????"):
        with suppress(OSError, NotImplementedError):  # locked, gone, or on a disk without locks
            names = {entry.name for entry in scratch.iterdir()}
            settled = "old" in names or time.time() - scratch.stat().st_mtime > _LOCKING_SECONDS
            if settled and names <= {"lock", "new", "old"}:
                with FileLock(scratch / "lock", timeout=0):
                    _restore(scratch)
                shutil.rmtree(scratch)


def _flush(folder: Path) -> None:
    """A renamed file could otherwise be empty after a power cut, and network disks report being full only now."""
    for path in folder.rglob("*"):
        if path.is_file() and os.access(path, os.W_OK):
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def _move(new: Path, old: Path, out: Path, last: str | None, merge: bool) -> None:
    for entry in sorted(new.iterdir(), key=lambda entry: (entry.name == last, entry.name.startswith("."), entry.name)):
        target = out / entry.name
        if merge and entry.is_dir() and target.is_dir():
            _move(entry, old, target, None, merge)
            continue
        if target.is_dir() or (entry.is_dir() and target.exists()):
            target.rename(old / entry.name)  # if the run dies here, the next `sweep` puts it back
        entry.replace(target)


@contextmanager
def staged(out: str | Path, last: str | None = None, *, merge: bool = False) -> Iterator[Path]:
    """Yield a scratch folder whose entries move into `out` once the block has succeeded.

    Each entry replaces its namesake by a rename; other files in `out` stay, and with `merge` so do those in its
    sub-folders. `last` names the entry that makes the folder look complete (a config, a card), which moves last.
    """
    out = Path(out)
    with output_folder(out), ExitStack() as cleanup:
        sweep(out)
        scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=out))
        cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        with suppress(OSError, NotImplementedError):  # where nothing can lock, nothing is swept either
            cleanup.enter_context(FileLock(scratch / "lock"))
        cleanup.callback(_restore, scratch)
        new, old = scratch / "new", scratch / "old"
        old.mkdir()
        new.mkdir()
        yield new
        _flush(new)
        _move(new, old, out, last, merge)
