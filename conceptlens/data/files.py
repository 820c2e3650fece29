"""Finding files by the names that another system, or a person, gave them."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from conceptlens.messages import logger
from modeling_common.ownership import is_set_aside

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff",
    ".heic", ".heif", ".hif", ".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm",
)  # fmt: skip
# Folders that hold pictures and say nothing about them.
IMAGE_FOLDERS = (
    "images", "image", "imgs", "img", "photos", "pictures", "jpegimages",
    "flicker8k_dataset", "flickr8k_dataset", "flickr30k_images", "flickr30k-images",
)  # fmt: skip
MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "segmentations", "gt", "ground_truth")
TABLES = (".csv", ".jsonl", ".tsv", ".xlsx")
_METADATA = (*(f"metadata{suffix}" for suffix in (*TABLES, ".parquet")), "flickr8k.token.txt")
OURS = ".conceptlens-export"  # marks a folder of exported masks, which are no photos
# What systems and network drives keep for themselves: thumbnails, deleted files and snapshots.
_CLUTTER = (
    "__macosx", "$recycle.bin", "recycler", "system volume information", "lost+found", "network trash folder",
    "@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@transcode", "~snapshot",
)  # fmt: skip


def is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER or is_set_aside(name)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def visible(folder: Path, *suffixes: str) -> list[Path]:
    """The files with one of these endings, in order."""
    names = (name for name in os.listdir(folder) if name.lower().endswith(suffixes))  # noqa: PTH208 (much quicker)
    return [folder / name for name in sorted(names) if not is_clutter(name)]


def metadata_file(folder: Path) -> Path | None:
    return next((file for file in visible(folder, *_METADATA) if file.name.lower() in _METADATA), None)


def opening(path: Path) -> str:
    """Enough of a text file's ASCII to tell its format, in any encoding and past a fence or comments."""
    with path.open("rb") as file:
        text = file.read(2**20).replace(b"\0", b"").decode("ascii", "ignore")
    return re.sub(r"\A(?:\s*(?:```\w*|//.*|#.*|/\*[^*]*\*/))+", "", text.replace("\r", "\n"))


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry.path) for entry in entries if entry.is_dir() and not is_clutter(entry.name))


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, with its files. Links are followed last, so a folder keeps its own name where it has one."""

    def unreadable(error: OSError) -> None:
        logger.warning("Skipped the folder '%s': %s.", error.filename, error.strerror)

    visited, tops = set(root.resolve().parents), [root]
    for top in tops:
        for name, children, files in os.walk(top, onerror=unreadable):
            folder = Path(name)
            if (real := folder.resolve()) in visited or (OURS in files and folder != root):
                children.clear()
                continue
            visited.add(real)
            children[:] = sorted(child for child in children if not is_clutter(child))
            tops.extend(folder / child for child in children if (folder / child).is_symlink())
            yield folder, sorted(file for file in files if not is_clutter(file))


def folded(name: str) -> str:
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


class FileResolver:
    """Looks names up as Windows and macOS do, whatever their letter case and accents. It lists each folder once."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, str | None]] = {}

    def _listing(self, folder: Path) -> dict[str, str | None]:
        """Names by their folded form; None where two files share it."""
        if (listing := self._listings.get(folder)) is None:
            listing = self._listings[folder] = {}
            try:
                names = os.listdir(folder)  # noqa: PTH208
            except (OSError, ValueError):
                names = []
            for name in names:
                key = folded(name)
                listing[key] = None if key in listing else name
        return listing

    def find(self, folder: Path, *parts: str) -> Path | None:
        for part in parts:
            name = part if part in (".", "..") else self._listing(folder).get(folded(part), "")
            if name is None and (folder / part).exists():
                name = part
            if not name:
                return None
            folder = folder / name
        return folder

    def image(self, folder: Path, *parts: str) -> Path | None:
        """`find`, also for a name given without its ending, if only one picture has it."""
        if is_image_name(parts[-1]):
            return self.find(folder, *parts)
        if (parent := self.find(folder, *parts[:-1])) is None:
            return None
        found = [path for suffix in ("", *IMAGE_SUFFIXES) if (path := self.find(parent, parts[-1] + suffix))]
        return found[0] if len(found) == 1 else None
