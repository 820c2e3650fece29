"""Writing results so that a failed run never spoils an earlier one."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(out: str | Path, last: str | None = None) -> Iterator[Path]:
    """Yield a scratch folder whose entries move into `out` once the block has succeeded.

    Each entry replaces its namesake by a rename; other files in `out` stay. `last` names the entry that makes the
    folder look complete (a config, a card), which moves after the rest.
    """
    out = Path(out)
    if out.exists() and not out.is_dir():
        raise ValueError(f"The output folder '{out}' is an existing file. Name a folder, or move the file.")
    created = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=out))
    new, old = scratch / "new", scratch / "old"
    try:
        new.mkdir()
        old.mkdir()
        yield new
        for entry in sorted(new.iterdir(), key=lambda entry: entry.name == last):
            target = out / entry.name
            if target.is_dir() or (entry.is_dir() and target.exists()):
                target.rename(old / entry.name)
            entry.replace(target)
    finally:
        for entry in old.glob("*"):
            if not (out / entry.name).exists():  # its successor did not arrive
                entry.rename(out / entry.name)
        shutil.rmtree(scratch, ignore_errors=True)
        if created and not any(out.iterdir()):
            out.rmdir()
