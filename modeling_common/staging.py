"""The one way in which results reach a folder: whole, and never at the cost of a user's file."""

import errno
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from modeling_common.errors import DiskFullError, InputError, enough_memory
from modeling_common.ownership import LEDGER, Ledger, digest_if_file, file_digest, is_within, set_aside

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LOCKING_SECONDS = 60  # far longer than it takes to lock a new scratch folder
_LOCK, _NEW, _PLAN, _DRAFT = "lock", "new", "plan.json", "plan.draft"  # in a scratch folder


@contextmanager
def output_folder(out: Path) -> Iterator[None]:
    """Make `out`, take it away again if it stays empty, and put a full disk or memory into plain words."""
    if out.exists() and not out.is_dir():
        raise InputError(f"The output folder '{out}' is an existing file. Name a folder, or move the file.")
    created = not out.exists()
    try:
        out.mkdir(parents=True, exist_ok=True)
        with enough_memory():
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


def _flush(folder: Path) -> None:
    """A renamed file could otherwise be empty after a power cut, and network disks report being full only now."""
    for path in folder.rglob("*"):
        if path.is_file() and os.access(path, os.W_OK):
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def _moves(new: Path, out: Path, last: str | None = None) -> Iterator[tuple[Path, Path]]:
    """Each new entry with its place. Folders that exist already are merged, so that other files in them stay."""
    for entry in sorted(new.iterdir(), key=lambda entry: (entry.name == last, entry.name.startswith("."), entry.name)):
        target = out / entry.name
        if entry.is_dir() and target.is_dir() and not target.is_symlink():
            yield from _moves(entry, target)
        else:
            yield entry, target


def _is_same_file(path: Path, other: Path | None) -> bool:
    return other is not None and path.exists() and other.exists() and path.samefile(other)


def _remove_stale(ledger: Ledger, name: str, recorded: str) -> None:
    """Clear away a file of the earlier result that the new one lacks, and the folders that this leaves empty."""
    path = ledger.folder / name
    parents = [ledger.folder / parent for parent in list(Path(name).parents)[:-1]]
    if not path.is_file() or any(parent.is_symlink() for parent in parents):
        return
    digest = digest_if_file(path)
    if digest == recorded:
        path.unlink()
    elif not ledger.wrote(name, digest):
        set_aside(path)
    with suppress(OSError):
        for parent in parents:
            parent.rmdir()


def _publish(new: Path, out: Path, owner: str, last: str | None) -> None:
    """After an interruption, calling it again finishes the job."""
    ledger, files = Ledger(out), Ledger(new).files(owner)

    def is_in_the_way(entry: Path, target: Path) -> bool:
        name = target.relative_to(out).as_posix()
        digest = digest_if_file(target) if entry.is_file() else None
        is_expendable = ledger.wrote(name, digest) or (digest is not None and digest == files.get(name))
        return os.path.lexists(target) and not is_expendable

    # All is hashed first, so that the renames follow each other at once.
    moves = [(*move, is_in_the_way(*move)) for move in _moves(new, out, last) if move[0] != new / LEDGER]
    for entry, target, in_the_way in moves:
        if in_the_way:
            set_aside(target)
        entry.replace(target)
    # On Windows and macOS, a name in another letter case is the same file.
    current = {name.casefold(): out / name for name in files}
    for name, recorded in ledger.files(owner).items():
        if name not in files and not _is_same_file(out / name, current.get(name.casefold())):
            _remove_stale(ledger, name, recorded)
    (new / LEDGER).replace(out / LEDGER)


def _is_committed(scratch: Path) -> bool:
    """Whether it holds complete results that have not all moved yet."""
    return (scratch / _PLAN).is_file() and (scratch / _NEW / LEDGER).is_file()


def _finish(scratch: Path) -> None:
    if _is_committed(scratch):
        _publish(scratch / _NEW, scratch.parent, **json.loads((scratch / _PLAN).read_bytes()))


def sweep(out: Path) -> None:
    """Finish or remove the scratch folders of dead runs. A live run holds its lock, which its death frees."""
    for scratch in out.glob(".partial-????????"):
        with suppress(OSError, NotImplementedError):  # locked, gone, or on a disk without locks
            names = {entry.name for entry in scratch.iterdir()}
            settled = _NEW in names or time.time() - scratch.stat().st_mtime > _LOCKING_SECONDS
            if settled and names <= {_LOCK, _NEW, _PLAN, _DRAFT}:
                with FileLock(scratch / _LOCK, timeout=0):
                    _finish(scratch)
                shutil.rmtree(scratch)


def _commit(scratch: Path, owner: str, last: str | None, spare: Collection[str]) -> None:
    """Write the new ledger, and then the plan. From there on, any run can finish moving the results."""
    new = scratch / _NEW
    (new / LEDGER).unlink(missing_ok=True)  # of a staging within this one
    written = {path.relative_to(new).as_posix(): file_digest(path) for path in sorted(new.rglob("*")) if path.is_file()}
    for name in written:
        if is_within(name, spare):
            (new / name).unlink()
    _flush(new)
    ledger = Ledger(scratch.parent)
    spared = {name: digest for name, digest in ledger.files(owner).items() if is_within(name, spare)}
    ledger.record(owner, spared | written, into=new)
    (scratch / _DRAFT).write_text(json.dumps({"owner": owner, "last": last}), encoding="utf-8")
    (scratch / _DRAFT).replace(scratch / _PLAN)


def _discard_unless_committed(scratch: Path) -> None:
    if not _is_committed(scratch):
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def staged(out: str | Path, owner: str, last: str | None = None, spare: Collection[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `out` once the block has succeeded.

    They take the place of all that `owner`, a kind of result, wrote there before. A file is replaced or removed only
    if we wrote it and it is unchanged; anything else in the way is set aside. The files and folders in `spare` stay
    as they are. `last` names the entry that makes the folder look complete (a config, a card), which moves last.
    """
    out = Path(out)
    with output_folder(out), ExitStack() as cleanup:
        sweep(out)
        scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=out))
        cleanup.callback(_discard_unless_committed, scratch)
        with suppress(OSError, NotImplementedError):  # where nothing can lock, nothing is swept either
            cleanup.enter_context(FileLock(scratch / _LOCK))
        (scratch / _NEW).mkdir()
        yield scratch / _NEW
        _commit(scratch, owner, last, spare)
        _finish(scratch)


def write_file(path: Path, text: str) -> None:
    """For a result that is one text file."""
    with staged(path.parent, f"file {path.name}") as folder:
        (folder / path.name).write_text(text, encoding="utf-8", errors="replace", newline="")
