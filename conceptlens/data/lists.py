"""Files that list concepts: one a line, or a table's column."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from conceptlens.data.cells import filled
from conceptlens.data.columns import plain
from conceptlens.data.grids import Table, delimited_table, workbook_tables
from conceptlens.data.tables import WORKBOOK_SUFFIXES, check_readable
from conceptlens.data.text import filled_lines, read_text
from conceptlens.messages import InputError

_HEADINGS = ("concept", "concepts", "name", "phrase")
_MARKER = re.compile(r"(?:[-*•]|\d+[.)])\s+")


def _heading(cells: Sequence[Any]) -> Any:
    return next((cell for heading in _HEADINGS for cell in cells if plain(cell) == heading), None)


def _rating(cells: Sequence[Any]) -> int:
    return int(_heading(cells) is not None)


def _column(path: Path, table: Table) -> list[str]:
    if (heading := _heading(table.header)) is None and len(table.header) > 1:
        raise InputError(f"'{path}' has several columns. Head the one that holds the concepts with 'concept'.")
    if heading is None:  # no header, so its first line is a concept too
        return [*filled(table.header), *(text for _, row in table.rows for text in filled(list(row.values())))]
    return [text for _, row in table.rows for text in filled(row.get(heading))]


def _typed_lines(text: str) -> list[str]:
    """Without what people put around a list: comments, bullets, numbers, quotes and commas."""
    lines = [line for _, line in filled_lines(text) if not line.startswith("# ")]
    if len(lines) == 1:
        return filled(lines[0], ",;\t")
    lines = [line[marker.end() :] if (marker := _MARKER.match(line)) else line for line in lines]
    lines = [line.rstrip(",; \t") for line in lines]
    return filled([line[1:-1] if len(line) > 1 and line[0] == line[-1] == '"' else line for line in lines])


def read_list(path: Path) -> list[str]:
    check_readable(path)
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return [text for table in workbook_tables(path, _rating) for text in _column(path, table)]
    text = read_text(path)
    is_table = suffix in (".csv", ".tsv") and ("\n" in text.strip() or _rating(re.split("[,;\t]", text)))
    return _column(path, delimited_table(path, text, _rating)) if is_table else _typed_lines(text)
