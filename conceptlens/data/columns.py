"""Which column plays which role."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from conceptlens.data.cells import is_blank, items
from conceptlens.data.marks import mark_form
from conceptlens.data.text import tidy
from conceptlens.messages import InputError

# The usual names of each column, best first. A group column has none: the user names it.
USUAL_NAMES = {
    "image": "image image_path file_name image_file image_name image_filename file_path img_path img_name path file "
    "img photo picture images",
    "caption": "caption captions text description descriptions sentence sentences report human_captions",
    "label": "label labels class class_name class_label classes category target",
    "split": "split set subset partition",
    "concept": "concepts concept",
    "mask": "mask masks mask_path mask_file segmentation",
    "group": "",
}
# These may mean something else, so they serve only where nothing better does, and do not tell a header.
_DOUBTFUL_NAMES = {
    "image": "jpg png webp image_id img_id photo_id",
    "label": "label_name label_text category_name cls",
    "caption": "txt alt_text comment title",
}
_FOLDERS = ("filepath", "folder", "subfolder", "dir", "directory")
_OUR_COLUMNS = ("object", "human_captions")  # of the data sets that `conceptlens dataset` builds
Named = Mapping[str, str]


def plain(name: Any) -> str:
    """A heading without its case and punctuation: "File Name", "file_name" and "fileName" are one."""
    return re.sub(r"[\W_]+", "", tidy(str(name)).casefold()) or str(name).strip()


_USUAL = {role: [plain(name) for name in names.split()] for role, names in USUAL_NAMES.items()}


def find_columns(header: Sequence[Any], named: Named) -> dict[str, list[Any]]:
    """For each role the column that the user named, or the first with a usual name, or numbered captions."""
    by_name = {plain(name): name for name in reversed(header) if name is not None}
    taken = {plain(name) for name in named.values()}
    found = {}
    for role, usual in _USUAL.items():
        wanted = [plain(named[role])] if role in named else [name for name in usual if name not in taken]
        if matches := [by_name[name] for name in wanted if name in by_name]:
            found[role] = [named[role]] if named.get(role) and named[role] in header else matches[:1]
    numbered = [name for name in header if re.fullmatch(r"captions?\d+", plain(name)) and plain(name) not in taken]
    if numbered and "caption" not in named:
        found["caption"] = [*(name for name in found.get("caption", []) if plain(name) == "caption"), *numbered]
    return found


def _add_doubtful(found: dict[str, list[Any]], header: Sequence[Any], named: Named) -> set[str]:
    """Returns the roles that it filled. Beside labels, a comment or a title is no caption."""
    taken = [name for names in found.values() for name in names]
    free, roles = {plain(name): name for name in reversed(header) if name not in taken}, set()
    for role, names in _DOUBTFUL_NAMES.items():
        wanted = names.split()[: 2 if role == "caption" and "label" in found else None]
        if role not in {*found, *named} and (matches := [free[name] for name in map(plain, wanted) if name in free]):
            found[role] = matches[:1]
            roles.add(role)
    return roles


class Columns:
    """A table's columns, checked. Calling it with a row gives that row's cells by role."""

    def __init__(self, source: str, header: Sequence[Any], named: Named) -> None:
        self.names = find_columns(header, named)
        self.doubtful = _add_doubtful(self.names, header, named)
        listing = f"Its columns are {[str(name)[:40] for name in header][:20]}."
        if missing := [role for role in named if role not in self.names and named[role] != "none"]:
            raise InputError(
                f"'{source}' has no column '{named[missing[0]]}'. {listing} Correct --{missing[0]}-column."
            )
        if not self.names.keys() & {"image", "caption"}:
            raise InputError(
                f"'{source}' has no image or caption column. {listing} "
                "Name one with --image-column or --caption-column, or add a row of headings."
            )
        for role, names in self.names.items():
            for name in names:
                twins = [other for other in header if (other == name if role in named else plain(other) == plain(name))]
                if len(twins) > 1:
                    raise InputError(f"'{source}' has two columns named '{name}'. Rename one.")
        self.ours = [name for name in _OUR_COLUMNS if name in header]
        bulky = {name for role in ("image", "mask", "concept") for name in self.names.get(role, ())}
        self.kept = [name for name in header if name not in bulky and not is_blank(name)]
        headings = {plain(name): name for name in self.kept}
        self._mark = {name: headings[name] for name in mark_form(headings)}
        others = {plain(name): name for name in self.kept if name not in self.used}
        self._folder = next((others[name] for name in _FOLDERS if name in others and "image" in self.names), None)
        self.unused = [name for name in self.kept if name not in (*self.used, self._folder, *self._mark.values())]
        self.named = named
        self.several_labels = any(plain(name).endswith(("labels", "classes")) for name in self.names.get("label", ()))
        self.several_concepts = any(plain(name).endswith("s") for name in self.names.get("concept", ()))

    @property
    def used(self) -> list[Any]:
        return list(dict.fromkeys([*(name for names in self.names.values() for name in names), *self.ours]))

    def __call__(self, row: Mapping[Any, Any]) -> dict[str, Any]:
        cells: dict[str, Any] = {name: row.get(name) for name in self.ours}
        for role, names in self.names.items():
            several = len(names) > 1
            cells[role] = [row[name] for name in names if not is_blank(row.get(name))] if several else row.get(names[0])
        if self.several_labels and isinstance(cells["label"], str):
            cells["label"] = items(cells["label"], ";|")
        cells["kept"] = {name: row[name] for name in self.kept if name in row}
        cells["mark"] = {name: row.get(heading) for name, heading in self._mark.items()}
        return cells | {"folder": row.get(self._folder), "columns": self}
