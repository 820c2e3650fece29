"""Table files: CSV, TSV, JSON, JSON Lines, xlsx, Flickr8k's token file, and plain lists."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from conceptlens.data.columns import Columns, Named, find_columns
from conceptlens.data.files import IMAGE_SUFFIXES, FileResolver
from conceptlens.data.grids import Table, delimited_table, lines_table, workbook_tables
from conceptlens.data.headerless import spaced_lines
from conceptlens.data.locating import ImageLocator
from conceptlens.data.records import json_table, records_table
from conceptlens.data.rows import Row, samples_from_rows
from conceptlens.data.samples import Sample
from conceptlens.data.text import filled_lines, read_lines, read_text
from conceptlens.messages import InputError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".token", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)
_REMEDIES = {
    (".xls", ".xlsb", ".ods", ".numbers"): "Save it as xlsx or CSV",
    (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"): "Unpack it, and give what comes out",
    (".doc", ".docx", ".odt", ".rtf", ".pdf"): "Save it as plain text or CSV",
    (".yaml", ".yml"): "Only YOLO's is, with the `names` of its classes",
    (".xml",): "Give the folder that holds the images and their XML files",
}
# The quotes and the other separators are those of a copy that a spreadsheet saved.
_TOKEN_LINE = re.compile(r""""?([^\t#"]+\.[A-Za-z]\w*)(?:\.\d)?#\d+"?(?:[\s,;]\s*(?:"((?:[^"]|"")*)"|(.*)))?""")
_LEADING_IMAGE = re.compile(rf"\S+\.(?:{'|'.join(suffix[1:] for suffix in IMAGE_SUFFIXES)})[ ,;|]", re.IGNORECASE)


def check_readable(path: Path) -> None:
    for suffixes, remedy in _REMEDIES.items():
        if path.suffix.lower() in suffixes:
            raise InputError(f"'{path}' is in a format that is not read. {remedy}.")


def refuse_columns(path: Path, form: str, named: Named) -> None:
    if named:
        raise InputError(
            f"'{path}' is {form}, so it has no columns. Give a table, or drop --{next(iter(named))}-column."
        )


def _token_table(path: Path, lines: list[tuple[int, str]]) -> Table:
    """Flickr8k's `image.jpg#0 caption`, with the splits of the three lists beside it."""
    lists = {word: FileResolver().find(path.parent, f"Flickr_8k.{word}Images.txt") for word in ("train", "dev", "test")}
    splits = {name: word for word, file in lists.items() if file for name in read_lines(file)}

    def rows() -> Iterator[tuple[str, dict[str, Any]]]:
        for number, line in lines:
            if match := _TOKEN_LINE.fullmatch(line):
                caption = match[2].replace('""', '"') if match[2] else match[3]
                yield f"'{path}', line {number}", {"image": match[1], "caption": caption, "split": splits.get(match[1])}
            elif not line.startswith("#"):
                raise InputError(f"'{path}', line {number}: expected 'image.jpg#0 caption'. Mend or remove the line.")

    return Table(["image", "caption", "split"], rows())


def _text_table(path: Path, named: Named) -> Table:
    """A delimited table; but a `.txt` without headings is a token file, or has a caption or an image on each line."""
    text = read_text(path)
    lines = filled_lines(text) if path.suffix.lower() in (".txt", ".token") else []
    if spaced := spaced_lines(lines):
        return lines_table(f"'{path}', line", spaced, lambda cells: len(find_columns(cells, named)), strict_width=True)
    if path.suffix.lower() in (".txt", ".token") and not named:
        # Below the first line, one known word is more likely a caption's than a heading.
        top = (find_columns(re.split(r"[\t,;|]", line), named) for _, line in lines[:30])
        if not any(len(found) > (index > 0) for index, found in enumerate(top)):
            if starts := [index for index, (_, line) in enumerate(lines[:5]) if _TOKEN_LINE.fullmatch(line)]:
                return _token_table(path, lines[starts[0] :])
            if not any("\t" in line or _LEADING_IMAGE.match(line) for _, line in lines):
                return records_table((f"'{path}', line {number}", line) for number, line in lines)
    return delimited_table(path, text, lambda cells: len(find_columns(cells, named)))


def tables_of(path: Path, named: Named) -> list[Table]:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return workbook_tables(path, lambda cells: len(find_columns(cells, named)))
    return [json_table(path, named) if path.suffix.lower() in JSON_SUFFIXES else _text_table(path, named)]


def table_rows(source: str, table: Table, named: Named) -> Iterator[Row]:
    if table.header:
        columns = Columns(source, table.header, named)
        yield from (Row(place, columns(cells), table.split) for place, cells in table.rows)


def read_table(path: Path, named: Named) -> list[Sample]:
    rows = (row for table in tables_of(path, named) for row in table_rows(str(path), table, named))
    return samples_from_rows(rows, ImageLocator(path.parent, (path.stem, f"{path.stem}_images"), searches=True))
