"""Which files in a folder are ours to replace: those that we wrote, and that are unchanged since."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath

logger = logging.getLogger("conceptlens.files")

LEDGER = ".conceptlens-files.json"
MODEL_OWNER, RUN_OWNER = "model", "run"  # a saved model, and the results of `explain` or `audit`
_SET_ASIDE = re.compile(r"\.edited-[0-9a-f]{8}(\.|/|$)")
_LONGEST_STEM = 200  # bytes; a name may have 255


def file_digest(path: Path) -> str:
    content = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**24):
            content.update(block)
    return content.hexdigest()[:16]


def text_digest(text: str) -> str:
    """That of a file which holds the text."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def digest_if_file(path: Path) -> str | None:
    """None for a link, a folder, and whatever is missing or cannot be read."""
    try:
        return file_digest(path) if path.is_file() and not path.is_symlink() else None
    except OSError:
        return None


def is_within(name: str, entries: Iterable[str]) -> bool:
    return any(name == entry or name.startswith(f"{entry}/") for entry in entries)


def _is_inside(name: str) -> bool:
    place = PureWindowsPath(name)
    return not place.anchor and ".." not in place.parts


def _read(path: Path) -> dict[str, dict[str, str]]:
    """A damaged ledger lists nothing, and none can claim a file outside its folder."""
    try:
        owners = json.loads(path.read_bytes()).items()
        return {owner: {n: digest for n, digest in files.items() if _is_inside(n)} for owner, files in owners}
    except (OSError, ValueError, AttributeError):
        return {}


class Ledger:
    """The hash of each file that we wrote into a folder, by its path there and by the result that owns it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._owners = _read(folder / LEDGER)

    def files(self, owner: str) -> dict[str, str]:
        return self._owners.get(owner, {})

    def lists(self, entry: str) -> bool:
        """Whether we wrote this file or into this folder, whatever became of it since."""
        return any(is_within(name, [entry]) for files in self._owners.values() for name in files)

    def is_foreign(self, entry: str) -> bool:
        return os.path.lexists(self.folder / entry) and not self.lists(entry)

    def wrote(self, name: str, digest: str | None) -> bool:
        return digest is not None and any(files.get(name) == digest for files in self._owners.values())

    def record(self, owner: str, files: Mapping[str, str], into: Path | None = None) -> None:
        """Save the ledger with this change, in its own folder or `into` another."""
        self._owners[owner] = dict(files)
        ((into or self.folder) / LEDGER).write_text(json.dumps(self._owners, indent=1) + "\n", encoding="utf-8")


def is_set_aside(name: str) -> bool:
    return bool(_SET_ASIDE.search(name))


def set_aside(path: Path) -> None:
    """Rename a file, folder or link to NAME.edited-HASH, which nothing else has."""
    stem = os.fsdecode(os.fsencode(path.stem)[:_LONGEST_STEM])
    tag = digest_if_file(path) or hashlib.sha256().hexdigest()
    while os.path.lexists(kept := path.with_name(f"{stem}.edited-{tag[:8]}{path.suffix}")):
        tag = hashlib.sha256(tag.encode()).hexdigest()
    path.rename(kept)
    logger.warning("'%s' may hold your work, so it is kept as %s.", path, kept.name)


def set_aside_unlisted(folder: Path, entries: Iterable[str]) -> None:
    """For earlier results that no ledger vouches for, and that must not mix with the new ones."""
    ledger = Ledger(folder)
    for entry in filter(ledger.is_foreign, entries):
        set_aside(folder / entry)
