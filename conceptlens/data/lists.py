"""Files that list concepts: one a line, or a table's column."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from conceptlens.data.cells import filled
from conceptlens.data.columns import plain
from conceptlens.data.grids import Table, delimited_table, workbook_tables
from conceptlens.data.tables import WORKBOOK_SUFFIXES, check_readable
from conceptlens.data.text import filled_lines, read_text
from conceptlens.data.typed import dotted_entries
from conceptlens.messages import InputError, MissingFileError
from dataset_scripts.cub import attribute_phrase

_HEADINGS = ("concept", "concepts", "name", "phrase")
_ATTRIBUTE = re.compile(r"has_\S+::\S+")  # as CUB writes them
_MARKER = re.compile(r"(?:[-*•]|\d+[.)])\s+")
_NUMBERED = re.compile(r"(?P<number>\d{1,9})(?P<gap>[.)]\s+|\s*[:;=]\s*(?!\d)|,\s*(?!\d)|\s+)(?P<text>.+)")
_FILE_NAME = re.compile(r"\.(txt|csv|tsv|json|xlsx|md|ya?ml|names)$|^(\.{0,2}|~)/", re.IGNORECASE)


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


def list_file(given: str | os.PathLike[str], kind: str) -> Path | None:
    """The file that is named, or None for a typed list."""
    text = os.fspath(given)
    path = os.path.expanduser(text)  # noqa: PTH111 (Path fails on a list longer than a file name)
    if os.path.exists(path) and not os.path.isdir(path):  # noqa: PTH110, PTH112 ("bird" may name a class folder)
        return Path(path)
    if not isinstance(given, str) or ("," not in text and _FILE_NAME.search(text)):
        raise MissingFileError(f"The {kind} file '{text}' does not exist. Check the path.")
    return None


def listed_lines(text: str) -> list[str]:
    return [line for _, line in filled_lines(text) if not line.startswith("# ")]


def numbered_lines(lines: list[str]) -> dict[int, str] | None:
    """Each line's text by its number. After a mere space, a number may be a name's own, as in "2 wings" or "5 mm"."""
    matches = [match for match in map(_NUMBERED.fullmatch, lines) if match]
    numbered = {int(match["number"]): match["text"].rstrip(",; \t").strip("'\"") for match in matches}
    if len(lines) < 2 or len(numbered) < len(lines):
        return None
    if all(match["gap"].strip(" ") for match in matches):
        return numbered
    counts_up = min(numbered) <= 1 and max(numbered) - min(numbered) == len(lines) - 1
    is_count = all(text.endswith("s") and "::" not in text for number, text in numbered.items() if number != 1)
    is_measure = len(set(numbered.values())) == 1
    return numbered if counts_up and not is_count and not is_measure else None


def typed_lines(text: str) -> list[str]:
    """Without what people put around a list: comments, bullets, numbers, quotes and commas."""
    lines = listed_lines(text)
    if len(lines) == 1:
        return filled(dotted_entries(lines[0]) or lines[0], ",;\t")
    lines = [line[marker.end() :] if (marker := _MARKER.match(line)) else line for line in lines]
    lines = [line.rstrip(",; \t") for line in (numbered_lines(lines) or dict(enumerate(lines))).values()]
    return filled([line[1:-1] if len(line) > 1 and line[0] == line[-1] == '"' else line for line in lines])


def _entries(path: Path) -> list[str]:
    check_readable(path)
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return [text for table in workbook_tables(path, _rating) for text in _column(path, table)]
    text = read_text(path)
    is_table = suffix in (".csv", ".tsv") and ("\n" in text.strip() or _rating(re.split("[,;\t]", text)))
    return _column(path, delimited_table(path, text, _rating)) if is_table else typed_lines(text)


def read_list(path: Path) -> list[str]:
    return [attribute_phrase(name) if _ATTRIBUTE.fullmatch(name) else name for name in _entries(path)]


def per_class_concepts(document: Any) -> list[str] | None:
    """Those of a JSON object that lists concepts for each class."""
    if not isinstance(document, dict) or not document or "entries" in map(plain, document):
        return None
    is_list = all(isinstance(names, list) and all(isinstance(n, str) for n in names) for names in document.values())
    return filled(list(document.values())) if is_list else None
