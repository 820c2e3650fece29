"""WebDataset's tar shards, as img2dataset writes them too. A photo stays in its shard until it is opened."""

import json
import re
import tarfile
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

from conceptlens.data.columns import Columns, Named
from conceptlens.data.files import is_clutter, is_image_name
from conceptlens.data.locating import ImageLocator
from conceptlens.data.rows import Row, samples_from_rows
from conceptlens.data.samples import Embedded, Sample, split_named, split_within
from conceptlens.data.text import filled_lines
from conceptlens.messages import InputError
from dataset_scripts.text import note_read
from modeling_common.images import printable

_TEXTS = {"txt": "caption", "text": "caption", "caption": "caption", "cls": "label"}
_MASKS = ("mask.", "seg.", "segmentation.")
_PHOTOS = ("rgb", "color", "colour", "image", "img", "photo", "input")
_MAPS = ("depth", "disparity", "normal", "normals", "mask", "seg", "label", "edge", "flow", "thumb", "thumbnail")


class _Member(Embedded):
    """A file in a tar shard, read when it is needed."""

    __slots__ = ("shard", "size", "start")

    def __init__(self, shard: Path, member: tarfile.TarInfo) -> None:
        self.shard, self.start, self.size = shard, member.offset_data, member.size

    def __call__(self) -> bytes:
        with self.shard.open("rb") as file:
            file.seek(self.start)
            return file.read(self.size)


def _members(archive: tarfile.TarFile) -> Iterator[tuple[str, str, tarfile.TarInfo]]:
    """Each file with its key and its ending, which starts at the name's first dot."""
    for member in iter(archive.next, None):
        archive.members.clear()  # type: ignore[attr-defined]  # it would keep them all
        folder, _, name = member.name.removeprefix("./").rpartition("/")
        if member.isfile() and not is_clutter(name):
            key, _, ending = name.partition(".")
            yield f"{folder}/{key}".lstrip("/"), ending.lower(), member


@lru_cache(maxsize=256)
def _photo_priority(ending: str) -> tuple[bool, ...]:
    """`a.jpg` is the photo rather than `a.rgb.png`, and that rather than `a.depth.png`. Maps are seldom JPEGs."""
    kind, _, suffix = ending.rpartition(".")
    words = set(re.split(r"[\W_]+", kind))
    return words.isdisjoint(_MAPS), not kind, not words.isdisjoint(_PHOTOS), suffix in ("jpg", "jpeg", "webp")


def _records(shard: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """A key's files as cells by their endings, beside the fields of its JSON. A key without a photo is left out."""
    note_read(shard)
    with tarfile.open(shard, "r:") as archive:
        for key, members in groupby(_members(archive), lambda found: found[0]):
            fields: dict[str, Any] = {}
            cells: dict[str, Any] = {}
            pictures: list[str] = []
            masks: list[str] = []
            for _, ending, member in members:
                if is_image_name(f".{ending}"):
                    cells[ending] = _Member(shard, member)
                    (masks if ending.startswith(_MASKS) else pictures).append(ending)
                elif (ending == "json" or ending in _TEXTS) and (file := archive.extractfile(member)):
                    text = file.read().decode("utf-8-sig")
                    if ending != "json":
                        cells[ending] = cells[_TEXTS[ending]] = [line for _, line in filled_lines(text)]
                    elif isinstance(document := json.loads(text), dict):
                        fields = document
            if masks:
                cells["mask"] = cells[masks[0]]
            if pictures:
                yield printable(key), fields | cells | {"image": cells[max(pictures, key=_photo_priority)]}


def is_shard(path: Path) -> bool:
    """Unlike an archive of a folder, it starts with a photo and what is said of it."""
    try:
        return path.suffix.lower() == ".tar" and len(next(_records(path), ("", {}))[1]) > 2
    except (tarfile.TarError, ValueError):
        return False


def _rows(shards: list[Path], root: Path, named: Named) -> Iterator[Row]:
    header: dict[str, None] = {}
    for shard in shards:
        name = ImageLocator(root).name_of(shard.with_suffix(""))
        split = (split_named(shard.parent.name) if shard.parent != root else None) or split_within(shard.stem)
        try:
            for key, cells in _records(shard):
                if cells.keys() - header.keys():
                    header |= dict.fromkeys(cells)
                    roles = {"image": "image", **named}  # the JSON may have a `file_name` of its own
                    aliases = [each for each in header if each in _TEXTS or is_image_name(f".{each}")]
                    headings = [each for each in header if each not in aliases or each in ("caption", *named.values())]
                    columns = Columns(str(shard), headings, roles)
                yield Row(f"'{shard}', {key}", columns(cells) | {"kept": {}}, split, f"{name}/{key}")
        except (tarfile.TarError, UnicodeDecodeError, json.JSONDecodeError) as error:
            raise InputError(
                f"'{shard}' is not a whole, uncompressed shard with UTF-8 text ({error}). Fetch it again, or unpack it."
            ) from error


def read_shards(shards: list[Path], root: Path, named: Named) -> list[Sample]:
    return samples_from_rows(_rows(shards, root, named), ImageLocator(root))
