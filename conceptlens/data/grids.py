"""Tables of lines and cells: delimited text and workbooks."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from conceptlens.data.cells import is_blank
from conceptlens.data.headerless import guessed_header
from conceptlens.data.samples import split_named
from conceptlens.messages import InputError, logger
from conceptlens.storage.tables import from_cell
from dataset_scripts.text import note_read

_TITLE_ROWS = 30
_NO_DELIMITER = "\x1f"
Line = tuple[int, Sequence[Any]]
Rating = Callable[[Sequence[Any]], int]  # how many cells of a line are known headings


class Table(NamedTuple):
    """One sheet or file, parted into its header and rows."""

    header: list[Any]
    rows: Iterable[tuple[str, dict[Any, Any]]]  # where each stands, for messages, and its cells by heading
    split: str | None = None


def _filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if not all(map(is_blank, line[1])))


def _header(lines: Iterable[Line], rate: Rating) -> tuple[int, Line]:
    """The likeliest header, with its rating. Titles may stand above it."""
    rated = [(rate(line[1]), line) for line in islice(_filled(lines), _TITLE_ROWS)]
    return max(rated, key=lambda pair: pair[0], default=(0, (0, [])))


def lines_table(where: str, lines: Iterable[Line], rate: Rating, strict_width: bool) -> Table:
    lines = _filled(lines)
    top = list(islice(lines, _TITLE_ROWS))
    guessed = guessed_header([cells for _, cells in top])
    start, header = (0, guessed) if guessed else _header(top, rate)[1]
    width = max((index + 1 for index, cell in enumerate(header) if not is_blank(cell)), default=0)

    def rows() -> Iterator[tuple[str, dict[Any, Any]]]:
        for number, cells in chain(top, lines):
            # A repeated header is where two files were joined, but a single column's cell may be just that word.
            if number <= start or (width > 1 and list(cells[:width]) == list(header[:width])):
                continue
            if strict_width and not all(map(is_blank, cells[len(header) :])):
                raise InputError(
                    f"{where} {number}: {len(cells)} cells under {len(header)} headings. "
                    "Put quotes around text that contains the separator."
                )
            yield f"{where} {number}", dict(zip(header, cells, strict=False))

    return Table([cell for cell in header if not is_blank(cell)], rows())


def _lines(text: str, **dialect: Any) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, **dialect)
    start, has_apostrophes = 1, "'" in text
    try:
        for cells in reader:
            yield start, list(map(from_cell, cells)) if has_apostrophes else cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {start}: {error}") from error


def _dialect(path: Path, text: str, delimiter: str) -> dict[str, Any]:
    """Quoted as the standard says, or else not at all where the separator is one that captions lack."""
    quoted, bare = {"delimiter": delimiter, "strict": True}, {"delimiter": delimiter, "quoting": csv.QUOTE_NONE}
    try:
        spanning = [cell for _, cells in _lines(text, **quoted) for cell in cells if "\n" in cell]
    except ValueError as error:
        if delimiter in ("\t", "|", _NO_DELIMITER):
            return bare
        raise InputError(f"'{path}', {error}. Close the quotation mark, and double any inside a cell.") from error
    # Two stray marks in a file that does not quote would swallow the rows between them.
    swallowed = delimiter == "\t" and any("\t" in cell for cell in spanning)
    return bare if swallowed and len({len(cells) for _, cells in _filled(_lines(text, **bare))}) == 1 else quoted


def delimited_table(path: Path, text: str, rate: Rating) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))
    top = text.lstrip()[:200_000]
    headers = {delimiter: _header(_lines(top, delimiter=delimiter), rate) for delimiter in ",\t;|"}
    starts = {mark: [cells for _, cells in islice(_filled(_lines(top, delimiter=mark)), 3)] for mark in headers}
    delimiter = max(
        headers, key=lambda mark: (bool(guessed_header(starts[mark])), headers[mark][0], len(headers[mark][1][1]))
    )
    if len(headers[delimiter][1][1]) == 1:
        delimiter = _NO_DELIMITER  # a single column, whose commas are text
    return lines_table(f"'{path}', line", _lines(text, **_dialect(path, text, delimiter)), rate, strict_width=True)


def _shown(cell: Any) -> Any:
    """A workbook's cell as the spreadsheet shows it, and so as its CSV would hold it."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return value.date() if isinstance(value, datetime) and value.time() == time() else value


def _sheet_lines(sheet: Any) -> list[Line]:
    if sheet.parent.read_only:
        sheet.reset_dimensions()  # some writers state them wrongly
    grid = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
    for merged in () if sheet.parent.read_only else sheet.merged_cells.ranges:
        for row in grid[merged.min_row : merged.max_row]:  # a label beside several rows belongs to each
            row[merged.min_col - 1] = grid[merged.min_row - 1][merged.min_col - 1]
    return list(enumerate(grid, 1))


def _sheets(path: Path) -> dict[str, list[Line]]:
    from openpyxl import load_workbook

    note_read(path)
    try:
        with zipfile.ZipFile(path) as archive:
            parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
            merged = any(b"mergeCell " in archive.read(name) for name in parts)  # the quick mode cannot see these
        with path.open("rb") as file, closing(load_workbook(file, read_only=not merged, data_only=True)) as book:
            return {sheet.title: _sheet_lines(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except (zipfile.BadZipFile, LookupError, SyntaxError, ValueError, TypeError) as error:
        raise InputError(
            f"'{path}' is not a whole xlsx workbook, or has a password. Save it again, or as CSV."
        ) from error


def workbook_tables(path: Path, rate: Rating) -> list[Table]:
    """The sheet with the most known headings, or each sheet that is named after a split."""
    sheets = _sheets(path)
    ratings = {title: _header(lines, rate)[0] for title, lines in sheets.items()}
    best = [title for title in sheets if ratings[title] == max(ratings.values())]
    chosen = [title for title in sheets if ratings[title] and split_named(title)]
    if len(chosen) < 2:
        chosen = best[:1]
        if best[1:] and ratings[best[0]]:
            logger.warning("'%s': only the sheet '%s' is read, not %s.", path, best[0], best[1:])
    tables = {title: lines_table(f"'{path}', sheet '{title}', row", sheets[title], rate, False) for title in chosen}
    return [table._replace(split=split_named(title) if len(chosen) > 1 else None) for title, table in tables.items()]
