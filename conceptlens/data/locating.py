"""Finding the photo that a table or an annotation file names."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

from conceptlens.data.files import (
    IMAGE_FOLDERS,
    IMAGE_SUFFIXES,
    MASK_FOLDERS,
    OURS,
    FileResolver,
    folded,
    subfolders,
    visible,
)
from modeling_common.images import printable

STUDIO_PATH = re.compile(r"(?:https?://[^/]+)?/data/(?:local-files/\?d=(?P<local>.+)|upload/\d+/(?P<upload>.+))")
_SEARCHED_LEVELS = 3


class ImageLocator:
    """Paths that a table or an annotation file gives, relative to its folder or to a folder of images in it.

    One that `searches` also looks in the other folders below, if the usual places hold hardly any picture.
    """

    def __init__(self, folder: Path, likely: Sequence[str] = (), searches: bool = False) -> None:
        self.folder, self._resolver, self._searches = folder, FileResolver(), searches
        places = (self._resolver.find(folder, name) for name in (*likely, *IMAGE_FOLDERS))
        self._places = [folder, *(place for place in places if place and place.is_dir())]
        self._prefix = f"{folder.as_posix().rstrip('/')}/"

    def name_of(self, path: Path) -> str:
        """What outputs call a file: its path from the folder on."""
        return printable(path.as_posix().removeprefix(self._prefix))

    @cached_property
    def _below(self) -> dict[str, list[Path]]:
        """The pictures of the nearest levels, by their names with and without the ending."""
        found, level = defaultdict(list), [self.folder] if self._searches else []
        for _ in range(_SEARCHED_LEVELS):
            level = [
                child
                for folder in level
                for child in subfolders(folder)
                if os.access(child, os.R_OK | os.X_OK) and child.name.lower() not in MASK_FOLDERS
                if not (child / OURS).exists()
            ]
            for path in (
                path for folder in level if folder not in self._places for path in visible(folder, *IMAGE_SUFFIXES)
            ):
                found[folded(path.name)].append(path)
                found[folded(path.stem)].append(path)
        usual = sum(len(visible(place, *IMAGE_SUFFIXES)) for place in self._places) if found else 0
        return found if 10 * usual < sum(map(len, found.values())) / 2 else {}

    def _searched(self, parts: list[str]) -> Path | None:
        folders = list(map(folded, parts[:-1]))
        named = self._below.get(folded(parts[-1]), ())
        fitting = [path for path in named if list(map(folded, path.parts[-len(parts) : -1])) == folders]
        return fitting[0] if len(fitting) == 1 else None

    def _tails(self, text: str, parts: list[str]) -> list[list[str]]:
        """The ends of a path that may lie here."""
        ends = [parts[start:] for start in range(len(parts))]
        if re.match(r"/?[A-Za-z]:/|//", text) or (
            text.startswith("/") and not self._resolver.find(Path("/"), *parts[:-1])
        ):
            return ends[1:] or ends  # from another machine, whose folders above ours are unknown
        own = [folded(name) for name in self._own_parts]
        above = (end for start, end in enumerate(ends) if list(map(folded, parts[:start])) == own[len(own) - start :])
        return [] if text.startswith("/") else list(above)  # it may start with the table's own folder

    @cached_property
    def _own_parts(self) -> tuple[str, ...]:
        return self.folder.resolve().parts

    def within(self, folder: str, text: str) -> Path:
        """For a name whose folder is given apart, and may mean something else."""
        joined = self(f"{folder}/{text}") if folder else None
        return joined if joined and os.path.isfile(joined) else self(text)  # noqa: PTH113

    def __call__(self, text: str) -> Path:
        """The file if it is found, and else the path as written, for the message that names it."""
        text = unquote(text.removeprefix("file://")) if text.startswith("file://") else text
        text = text.replace("\\", "/")
        written = self.folder / (os.path.expanduser(text) if text.startswith("~/") else text)  # noqa: PTH111
        if os.path.isfile(written) or not (parts := [part for part in text.split("/") if part]):  # noqa: PTH113
            return written
        if studio := STUDIO_PATH.fullmatch(text):  # Label Studio puts a random prefix before an upload's name
            parts = unquote(studio["local"] or studio["upload"]).split("/")
            tails = [*(parts[start:] for start in range(len(parts))), [re.sub("^[0-9a-f]{8}-", "", parts[-1])]]
        elif text.startswith("/") and (here := self._resolver.image(Path("/"), *parts)):
            return here
        else:
            tails = self._tails(text, parts)
        found = (self._resolver.image(place, *tail) for tail in tails for place in self._places)
        return next(filter(None, chain(found, map(self._searched, tails))), written)
