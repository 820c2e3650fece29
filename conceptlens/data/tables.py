"""Table files: CSV, TSV, JSON, JSON Lines, xlsx, and Flickr8k's token file."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from conceptlens.data.rows import Row, checked_columns, find_columns, samples_from_rows
from conceptlens.data.samples import Sample
from conceptlens.data.text import read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx")
_TITLE_ROWS = 20
_TOKEN_LINE = re.compile(r"(\S+\.\w+?)(?:\.\d)?#\d+\s+(.*)")
Table = tuple[list[Any], Iterable[Row]]
Line = tuple[int, Sequence[Any]]


def _table_text(path: Path) -> str:
    """The file's text without the code fence of a table pasted from a chat. Line numbers stay as they are."""
    return re.sub(r"\A\s*```\w*|```\s*\Z", "", text) if (text := read_text(path)).lstrip().startswith("```") else text


def _header_line(lines: Iterable[Line], named: Mapping[str, str]) -> tuple[int, Line]:
    """How many known columns the likeliest header has, and that line. Titles may stand above it."""
    filled = (line for line in lines if any(cell not in (None, "") for cell in line[1]))
    rated = [(len(find_columns(line[1], named)), line) for line in islice(filled, _TITLE_ROWS)]
    return max(rated, key=lambda pair: pair[0], default=(0, (0, [])))


def _grid_table(path: Path, lines: list[Line], named: Mapping[str, str]) -> Table:
    _, (start, header) = _header_line(lines, named)

    def rows() -> Iterator[Row]:
        for number, cells in lines:
            blank = [cell is None or not str(cell).strip() for cell in cells]
            if number <= start or all(blank) or list(cells) == list(header):
                continue
            if not all(blank[len(header) :]):
                raise ValueError(
                    f"'{path}', line {number}: {len(cells)} cells under {len(header)} headings. "
                    "Put quotes around text that contains the separator."
                )
            yield f"'{path}', line {number}", dict(zip(header, cells, strict=False))

    return list(header), rows()


def _lines(text: str, **dialect: Any) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), **dialect)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {start}: {error}") from error


def _delimited(path: Path, named: Mapping[str, str]) -> Table:
    text = _table_text(path)
    filled = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if filled and _TOKEN_LINE.fullmatch(filled[0][1]):
        return ["image", "caption"], _token_rows(path, filled)
    start = "\n".join(line for _, line in filled[:_TITLE_ROWS])[:100_000]
    ratings = {d: _header_line(_lines(start, delimiter=d, skipinitialspace=True), named) for d in ",\t;|"}
    delimiter = max(ratings, key=lambda d: (ratings[d][0], len(ratings[d][1][1])))
    if len(ratings[delimiter][1][1]) == 1:
        delimiter = "\x1f"  # a single column, whose commas are text
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))
    try:
        lines = list(_lines(text, delimiter=delimiter, skipinitialspace=True, strict=True))
    except ValueError as error:
        if delimiter != "\t":
            raise ValueError(f"'{path}', {error}. Close the quotation mark, and double any inside a cell.") from error
        lines = list(_lines(text, delimiter="\t", quoting=csv.QUOTE_NONE))  # TSV writers often do not quote
    return _grid_table(path, lines, named)


def _token_rows(path: Path, lines: list[tuple[int, str]]) -> Iterator[Row]:
    for number, line in lines:
        if not (match := _TOKEN_LINE.fullmatch(line + " ")):
            raise ValueError(f"'{path}', line {number}: expected 'image.jpg#0 caption'. Mend or remove the line.")
        yield f"'{path}', line {number}", {"image": match[1], "caption": match[2]}


def _json(path: Path) -> Table:
    text = _table_text(path)
    number = 0
    try:
        try:
            document = json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            document = []
            for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):  # noqa: B007 (the handler names the line)
                document += [json.loads(line)] if line.strip() else []
    except (json.JSONDecodeError, RecursionError) as error:
        number = number or getattr(error, "lineno", 1)
        raise ValueError(
            f"'{path}', line {number}: not valid JSON ({getattr(error, 'msg', 'too deep')}). Mend it."
        ) from error
    records = _records(document)
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise ValueError(
                f'\'{path}\', record {number}: expected an object such as {{"image": ..., "caption": ...}}.'
            )
    header = list(dict.fromkeys(key for record in records for key in record))
    return header, ((f"'{path}', record {number}", record) for number, record in enumerate(records, 1))


def _records(document: Any) -> list[Any]:
    """The rows of a list, of a wrapper around one, or of a table stored by column."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    wrapped = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(wrapped) == 1 and not find_columns(list(document), {}):
        return wrapped[0]
    if values and all(isinstance(value, list | dict) and len(value) == len(values[0]) for value in values):
        columns = [value.values() if isinstance(value, dict) else value for value in values]
        return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return [document]


def _workbook(path: Path, named: Mapping[str, str]) -> Table:
    from openpyxl import load_workbook

    try:
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            sheets = [list(enumerate(sheet.iter_rows(values_only=True), 1)) for sheet in book.worksheets]
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"'{path}' is not an xlsx workbook. Save it again, or as CSV.") from error
    return _grid_table(path, max(sheets, key=lambda lines: _header_line(lines, named)[0]), named)


def read_table(path: Path, named: Mapping[str, str]) -> list[Sample]:
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        header, rows = _workbook(path, named)
    else:
        header, rows = _json(path) if "json" in suffix else _delimited(path, named)
    return samples_from_rows(rows, checked_columns(str(path), header, named), path.parent)
