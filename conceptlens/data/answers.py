"""The table of a person's answers: a row for each photo, and a column of yes and no for each concept."""

import difflib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from conceptlens.data.cells import filled, is_blank
from conceptlens.data.columns import find_columns, plain
from conceptlens.data.files import folded
from conceptlens.data.grids import Table
from conceptlens.data.samples import Data, Sample
from conceptlens.data.tables import check_readable, tables_of
from conceptlens.data.text import read_json
from conceptlens.messages import InputError, logger
from conceptlens.storage.tables import table_text

if TYPE_CHECKING:
    import pandas as pd

AnswersLike: TypeAlias = Union[str, os.PathLike[str], "pd.DataFrame"]
REVIEWED = "reviewed.json"  # beside a table of `review`: the ids of the visual concepts that its headings mean
REJECT = "reject"
_YES = {"1", "y", "yes", "true", "t", "x", "present", "✓", "✔", "☑"}
_NO = {"0", "n", "no", "false", "f", "absent", "✗", "✘", "☐"}
_UNKNOWN = {"", "?", "na", "n/a", "nan", "skip", "unsure", "unknown"}
_VISUAL = re.compile(r"(?P<shown>.*?)(?: #(?P<id>[0-9a-f]{6}))?(?: ?= ?(?P<name>.*))?")


@dataclass
class Answers:
    """One column. For a visual concept, `concept` is its neutral label, and the heading may name or reject it."""

    concept: str
    place: str  # of the column's first answer, for messages
    said: dict[str, bool] = field(default_factory=dict)  # by the photos' names
    visual: bool = False
    id: str | None = None  # of the pattern that the person saw
    name: str | None = None

    @property
    def rejected(self) -> bool:
        return (self.name or "").casefold() in (REJECT, "rejected")

    @property
    def heading(self) -> str:
        return self.concept + (f" #{self.id}" if self.id else "") + (f" = {self.name}" if self.name else "")


def classes_of(data: Data) -> dict[str, str]:
    return {" ".join(label.casefold().split()): label for sample in data for label in sample.labels}


def column_headed(heading: str, place: str, classes: Mapping[str, str], listed: Mapping[str, str]) -> Answers:
    """A heading such as "crack 2", "dark line (crack 2)" or "crack 2 = hairline" is a visual concept's."""
    if heading.casefold() in listed:
        return Answers(listed[heading.casefold()], place)
    match = _VISUAL.fullmatch(heading)
    assert match is not None
    # A class's name may hold any of the marks, so the heading is tried whole first.
    for shown, seen, name in ((heading, None, None), (match["shown"], match["id"], match["name"])):
        bracketed = [shown[at + 1 : -1] for at, mark in enumerate(shown) if mark == "(" and shown.endswith(")")]
        for owner, _, number in (label.rpartition(" ") for label in (shown, *bracketed)):
            if number.isdecimal() and owner.casefold() in classes:
                return Answers(f"{classes[owner.casefold()]} {number}", place, {}, True, seen, name or None)
    return Answers(heading, place)


class _Photos:
    """Finds a photo by its name, or by any end of its path that no other photo has."""

    def __init__(self, data: Data) -> None:
        self.data, self.exact = data, {name: s for s in data for name in (s.shown_name, s.name)}
        self.by_file = defaultdict[str, list[Sample]](list)
        for sample in data:
            file = PurePosixPath(self._parts(sample.name)[-1])
            for key in {file.name, file.stem}:
                self.by_file[key].append(sample)

    @staticmethod
    def _parts(name: str) -> list[str]:
        return [folded(part) for part in re.split(r"[/\\]+", name.strip()) if part != "."] or [""]

    def __call__(self, name: str, place: str) -> Sample:
        if name in self.exact:
            return self.exact[name]
        *folders, file = self._parts(name)
        fitting = [
            sample
            for sample in self.by_file.get(file, ())
            if all(a == b for a, b in zip(folders[::-1], self._parts(sample.name)[-2::-1], strict=False))
        ]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            raise InputError(
                f"{place}: '{name}' could be '{fitting[0].shown_name}' or '{fitting[1].shown_name}'. Add its folder."
            )
        raise InputError(
            f"{place}: '{self.data.name}' has no photo '{name}'. Name it as DATA does, such as "
            f"'{self.data[0].shown_name}', or remove the row."
        )


def _spelling(cell: Any) -> str:
    text = "" if is_blank(cell) else unicodedata.normalize("NFKC", str(cell)).strip().casefold().removesuffix("\ufe0f")
    return re.sub(r"^([01])([.,]0+)?(e\+0+)?$", r"\1", text)


def _tables(source: AnswersLike) -> tuple[str, list[Table]]:
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "to_dict"):
            raise InputError(f"answers must be a table's path or a DataFrame, not a {type(source).__name__}.")
        records = source.astype(object).where(source.notna(), None).to_dict("records")
        rows = [(f"The answers, row {number}", row) for number, row in enumerate(records, 1)]
        return "the answers", [Table(list(source.columns), rows)]
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file '{source}'. Give the answers.csv that `conceptlens review` starts.")
    check_readable(path)
    return f"'{path}'", tables_of(path, {})


def _cells(
    name: str, table: Table, photos: _Photos, listed: Mapping[str, str]
) -> Iterator[tuple[str, Sample, dict[str, str]]]:
    """Each row's place, photo and spellings by heading. DATA's other columns, such as the label, are no concepts."""
    roles = find_columns(table.header, {})
    if "image" not in roles:
        raise InputError(f"{name} has no image column. Keep the heading 'image' above the photos' names.")
    of_data = {"label", "split", *map(plain, photos.data[0].columns or ())} - set(map(plain, listed))
    others = {*roles["image"], *(each for found in roles.values() for each in found if plain(each) in of_data)}
    headings = [(heading, " ".join(filled(heading))) for heading in table.header if heading not in others]
    if twins := [text for _, text in headings if [t.casefold() for _, t in headings].count(text.casefold()) > 1]:
        raise InputError(f"{name} has two columns named '{twins[0]}'. Remove or rename one.")
    for place, row in table.rows:
        cells = {
            text: _spelling(row.get(heading)) for heading, text in headings if not plain(text).startswith("unnamed")
        }
        if named := filled(row.get(roles["image"][0])):
            raw = str(row[roles["image"][0]])
            yield place, photos(raw if raw in photos.exact else named[0], place), cells
        elif any(cells.values()):
            raise InputError(f"{place}: these answers have no photo. Name it under 'image', or remove the row.")


def _filled_in(column: Answers, cells: Sequence[tuple[str, Sample, str]]) -> Answers:
    spellings = {spelling for _, _, spelling in cells}
    for place, sample, spelling in cells:
        if spelling in _UNKNOWN:
            continue
        if spelling not in _YES | _NO:
            raise InputError(
                f"{place}: '{spelling}' under '{column.concept}' is neither yes nor no. Write 1, 0 or nothing."
            )
        if spelling == "x" and spellings & _YES != {"x"} and not spellings & _NO:
            raise InputError(f"{place}: 'x' under '{column.concept}' may be a tick or a cross. Write 1 or 0.")
        column.place = column.place if column.said else place
        if column.said.setdefault(sample.name, spelling in _YES) != (spelling in _YES):
            raise InputError(
                f"{place}: an earlier row says the opposite of '{column.concept}' in '{sample.shown_name}'. Keep one."
            )
    return column


def _check(name: str, columns: list[Answers], listed: Mapping[str, str]) -> None:
    words = [column for column in columns if column.said and not column.visual]
    for column in words:
        if listed and column.concept.casefold() not in listed:
            raise InputError(
                f"{column.place}: '{column.concept}' is not among --concepts, of which the nearest are "
                f"{difflib.get_close_matches(column.concept, listed.values(), 3, 0)}. Add it, or mend its heading."
            )
    problems = [
        f"{column.place}: '{column.concept}' has only {'yes' if any(column.said.values()) else 'no'} as an answer, "
        f"which teaches nothing. An empty cell is unknown: write {int(not any(column.said.values()))} for some photos."
        for column in words
        if len(set(column.said.values())) == 1
    ]
    if len(problems) == len(words) and not any(each.said or each.name for each in columns if each.visual):
        raise InputError(problems[0] if problems else f"There is no answer in {name}. Fill its cells with 1 or 0.")
    for problem in problems:
        logger.warning("%s", problem)


def _reviewed_ids(source: AnswersLike) -> dict[str, str]:
    path = Path(source).expanduser().with_name(REVIEWED) if isinstance(source, str | os.PathLike) else None
    return read_json(path) if path and path.is_file() else {}


def read_columns(source: AnswersLike, data: Data, concepts: Iterable[str] = ()) -> list[Answers]:
    """The columns as they stand, empty ones too. Those among `concepts` take their spelling."""
    (name, tables), photos, ids = _tables(source), _Photos(data), _reviewed_ids(source)
    classes = classes_of(data)
    listed, by_heading = {concept.casefold(): concept for concept in concepts}, defaultdict(list)
    for place, sample, cells in (row for table in tables for row in _cells(name, table, photos, listed)):
        for heading, spelling in cells.items():
            by_heading[heading].append((place, sample, spelling))
    columns: dict[str, Answers] = {}
    for heading, found in by_heading.items():
        spellings = {spelling for _, _, spelling in found} - _UNKNOWN
        if spellings and not spellings & (_YES | _NO) and heading.casefold() not in listed:
            logger.warning("The column '%s' of %s holds neither yes nor no, so it is left unread.", heading, name)
            continue
        column = _filled_in(column_headed(heading, name, classes, listed), found)
        column.id = column.id or (ids.get(column.concept) if column.visual else None)
        if columns.setdefault(column.concept, column) is not column:
            raise InputError(f"{name} has two columns for '{column.concept}'. Remove one.")
    return list(columns.values())


def read_answers(source: AnswersLike, data: Data, concepts: Sequence[str] = ()) -> list[Answers]:
    """`read_columns`, to learn from. If `concepts` are listed, a word that has answers must be among them."""
    columns = read_columns(source, data, concepts)
    name = f"'{source}'" if isinstance(source, str | os.PathLike) else "the answers"
    _check(name, columns, {concept.casefold(): concept for concept in concepts})
    return columns


def answers_table(columns: Sequence[Answers], samples: Iterable[Sample]) -> str:
    """As `read_answers` takes it, with a row for each of the samples."""
    cells = {True: "1", False: "0", None: ""}
    rows = ([sample.shown_name, *(cells[column.said.get(sample.name)] for column in columns)] for sample in samples)
    return table_text([["image", *(column.heading for column in columns)], *rows])
