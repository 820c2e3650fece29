"""Tables of objects: JSON in its many shapes, JSON Lines, and lists of dicts."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from conceptlens.data.columns import Named, find_columns, plain
from conceptlens.data.files import is_image_name
from conceptlens.data.grids import Table
from conceptlens.data.samples import split_named
from conceptlens.data.text import read_json_values
from conceptlens.messages import InputError


def _records(document: Any, named: Named) -> list[Any]:
    """The rows of a list, of a wrapper around one, of a mapping from images, or of any form that pandas writes."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    header = document.get("columns")
    if isinstance(header, list) and isinstance(document.get("data"), list):
        return [
            dict(zip(map(str, header), row, strict=False)) if isinstance(row, list) else row for row in document["data"]
        ]
    if values and all(map(is_image_name, document)):
        rows = ((name, value if isinstance(value, dict) else {"caption": value}) for name, value in document.items())
        return [
            cells if "image" in find_columns(list(cells), named) else {"image": name, **cells} for name, cells in rows
        ]
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    wrapped = {
        key: rows for key, rows in lists.items() if isinstance(rows[0], dict) and find_columns(list(rows[0]), named)
    }
    known = find_columns([key for key in document if key not in wrapped], named)
    if len(wrapped) > 1 and all(map(split_named, wrapped)):
        return [
            {"split": key, **row} if isinstance(row, dict) else row for key, rows in wrapped.items() for row in rows
        ]
    if wrapped and "image" not in known:
        return max(wrapped.values(), key=lambda rows: len(find_columns(list(rows[0]), named)))
    if not known and values and all(isinstance(value, dict) for value in values):
        if len(values) == 1 and not find_columns(list(values[0]), named):
            return _records(values[0], named)
        return values
    if values and all(isinstance(value, dict) for value in values):
        indices = dict.fromkeys(index for column in values for index in column)
        return [{key: column.get(index) for key, column in document.items()} for index in indices]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    return [document]


def records_table(records: Iterable[tuple[str, Any]]) -> Table:
    """Objects as a table. A key is one column however each object spells it; bare text is a caption or a path."""
    headings: dict[str, Any] = {}
    spelling = cache(lambda key: headings.setdefault(plain(key), key))
    rows = []
    for place, record in records:
        if isinstance(record, str):
            record = {"image" if is_image_name(record) else "caption": record}
        if not isinstance(record, Mapping):
            raise InputError(f'{place}: expected an object such as {{"image": ..., "caption": ...}}.')
        row = {spelling(key): cell for key, cell in record.items()}
        rows.append((place, row if len(row) == len(record) else dict(record)))
    return Table(list(dict.fromkeys(key for _, row in rows for key in row)), rows)


def json_table(path: Path, named: Named) -> Table:
    values = read_json_values(path)
    if len(values) == 1 and (path.suffix.lower() == ".json" or isinstance(values[0][1], list)):
        return records_table((f"'{path}', record {n}", row) for n, row in enumerate(_records(values[0][1], named), 1))
    return records_table((f"'{path}', line {number}", value) for number, value in values)
