"""A classifier's classes. Unlike among concepts, their order counts, and a name may stand twice."""

import ast
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from conceptlens.data.cells import filled
from conceptlens.data.columns import plain
from conceptlens.data.grids import Table, delimited_table, workbook_tables
from conceptlens.data.lists import list_file, listed_lines, numbered_lines, typed_lines
from conceptlens.data.tables import WORKBOOK_SUFFIXES, check_readable
from conceptlens.data.text import read_json, read_text
from conceptlens.messages import InputError

Classes: TypeAlias = str | os.PathLike[str] | Iterable[str] | Mapping[Any, Any]
_HEADINGS = ("classname", "labelname", "displayname", "name", "class", "classes", "label", "labels", "category")
_WRAPPERS = ("id2label", "label2id", "class_to_idx", "names", "classes", "class_names", "labels", "categories")
_SYNSET = re.compile(r"(n\d{8})[\s:,]+(.+)")  # as ImageNet's lists give a folder's name before the class's
_FORMS = "List one name a line, or give a JSON list, or a JSON object that pairs each name with its number."


@dataclass(frozen=True)
class ClassList:
    """`names` are in the classifier's order. `numbers` are those that the list gave them, and `ids` other names.

    A list of `groups` has none of these. It gives the label that some of the classifier's own classes count for.
    """

    names: Sequence[str] = ()
    numbers: Sequence[int] = ()
    ids: Mapping[str, str] = field(default_factory=dict)
    groups: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)


def _number(cell: Any) -> int | None:
    match = re.fullmatch(r"(\d{1,9})(?:\.0+)?", str(cell).strip())
    return int(match[1]) if match else None


def _are_numbers(cells: Iterable[Any]) -> bool:
    return None not in map(_number, cells)


def _class_list(entries: Sequence[Any], numbers: Sequence[Any] = ()) -> ClassList:
    """Each entry is a name, or an id and a name."""
    places = [number for number in map(_number, numbers) if number is not None]
    if len(set(places)) < len(numbers):
        raise InputError("two classes have the same number, or one has none")
    if places:
        entries = [entry for _, entry in sorted(zip(places, entries, strict=True))]
    synsets = [_SYNSET.fullmatch(entry) if isinstance(entry, str) else None for entry in entries]
    cells = [filled(synset.groups() if synset else entry) for synset, entry in zip(synsets, entries, strict=True)]
    if not cells or not all(0 < len(each) <= 2 for each in cells):
        raise InputError("it names no class, or a class has no one name")
    return ClassList([each[-1] for each in cells], sorted(places), {each[0]: each[1] for each in cells if each[1:]})


def _members(cell: Any) -> list[str]:
    """A class by its name or its number, or a run of numbers such as "151-268"."""
    run = re.fullmatch(r"(\d{1,6}) ?[-–] ?(\d{1,6})", str(cell).strip())
    if run and int(run[1]) < int(run[2]):
        return list(map(str, range(int(run[1]), int(run[2]) + 1)))
    return filled(str(cell))


def _grouping(pairs: Iterable[tuple[Any, Any]]) -> ClassList:
    """From pairs of a class and its label."""
    groups, spelt = dict[str, str](), dict[str, str]()
    for cell, label in pairs:
        members, [name] = _members(cell), filled(str(label)) or [""]
        if not members or not name:
            raise InputError("a class has no label, or a label no class")
        name = spelt.setdefault(name.casefold(), name)
        for member in members:
            if groups.setdefault(member, name) != name:
                raise InputError(f"'{member}' counts for both '{groups[member]}' and '{name}'")
    return ClassList(groups=groups)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def _from_document(document: Any) -> ClassList:
    if isinstance(document, Mapping):
        if inner := [document[key] for key in _WRAPPERS if isinstance(document.get(key), Mapping | list)]:
            return _from_document(inner[0])
        keys, values = list(document), list(document.values())
        has_numbered_keys, has_numbered_values = _are_numbers(keys), _are_numbers(values)
        if not has_numbered_keys and any(map(_is_list, values)):
            listed = {label: value if _is_list(value) else [value] for label, value in document.items()}
            return _grouping((member, label) for label, members in listed.items() for member in members)
        # Where the names are numbers too, the side that is not text holds the places.
        if has_numbered_values and (not has_numbered_keys or all(isinstance(value, int) for value in values)):
            return _class_list(keys, values)
        if any(_number(key) is not None for key in keys):
            return _class_list(values, keys)
        return _class_list(list(document.items()))
    if not isinstance(document, Iterable) or isinstance(document, str):
        raise InputError("it is neither a list nor a mapping")
    entries = list(document)
    has_ids = all(isinstance(entry, Mapping) and _number(entry.get("id")) is not None for entry in entries)
    return _class_list(entries, [entry["id"] for entry in entries] if has_ids else ())


def _rating(cells: Sequence[Any]) -> int:
    return int(any(plain(cell) in _HEADINGS for cell in cells))


def _from_table(table: Table) -> ClassList:
    """One column holds the names. Another may number them."""
    rows = [list(row.values()) for _, row in table.rows]
    headings = [plain(cell) for cell in table.header] if _rating(table.header) else []
    rows = rows if headings else [table.header, *rows]
    columns = [[row[at] if at < len(row) else "" for row in rows] for at in range(len(table.header))]
    pair = [columns[headings.index(name)] for name in ("class", "label") if name in headings]
    if len(pair) == 2 and not any(map(_are_numbers, pair)) and "name" not in " ".join(headings):
        return _grouping(zip(*pair, strict=True))
    numbering = [at for at, column in enumerate(columns) if columns[1:] and _are_numbers(column)]
    if numbering[1:] and len(numbering) == len(columns):  # the names are numbers too
        numbering.pop()
    others = [at for at in range(len(columns)) if at not in numbering]
    headed = [at for heading in _HEADINGS for at in others if headings and headings[at] == heading]
    if not headed and len(others) != 1:
        raise InputError("it has several columns, and none is headed 'name'")
    return _class_list(columns[(headed or others)[0]], columns[numbering[-1]] if numbering else ())


def _from_file(path: Path) -> ClassList:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _from_document(read_json(path))
    if suffix in (".yaml", ".yml"):
        return _from_document(yaml.load(read_text(path), yaml.BaseLoader))  # so that a class named "no" stays text
    check_readable(path)
    if suffix in WORKBOOK_SUFFIXES:
        return _from_table(workbook_tables(path, _rating)[0])
    text = read_text(path).strip()
    if text.startswith(("{", "[")) and text.endswith(("}", "]")):  # as Python prints them
        return _from_document(ast.literal_eval(text))
    if suffix in (".csv", ".tsv") and "\n" in text:
        return _from_table(delimited_table(path, text, _rating))
    if numbered := numbered_lines(listed_lines(text)):
        return _class_list(list(numbered.values()), list(numbered))
    return _class_list(typed_lines(text))


def read_classes(classes: Classes | None) -> ClassList:
    """A list, a mapping between names and numbers, a comma-separated string, or a file that holds any of these."""
    if classes is None:
        return ClassList()
    path = list_file(classes, "class") if isinstance(classes, str | os.PathLike) else None
    try:
        if path:
            return _from_file(path)
        return _class_list(filled(classes, ",;\n")) if isinstance(classes, str) else _from_document(classes)
    except (ValueError, SyntaxError, TypeError, yaml.YAMLError) as error:
        source = f"'{path}'" if path else "--classes"
        raise InputError(f"Cannot read the classes of {source}: {str(error).rstrip('.')}. {_FORMS}") from error
