"""Rows, from a file or a data set, turned into samples."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from conceptlens.data.cells import filled, is_blank, items, texts
from conceptlens.data.columns import Columns
from conceptlens.data.files import is_image_name
from conceptlens.data.locating import STUDIO_PATH, ImageLocator
from conceptlens.data.marks import Mark
from conceptlens.data.masks import cell_mask, union
from conceptlens.data.samples import Caption, Sample, split_named
from conceptlens.data.several_labels import Vectors, label_by_columns, split_joined
from conceptlens.messages import InputError, logger
from modeling_common.limits import check_caption

_TELLING_ROWS = 100
_unused: ContextVar[dict[Any, None] | None] = ContextVar("unused", default=None)


class Row(NamedTuple):
    """One row of a table, on its way to a sample."""

    place: str  # where it stands, for messages
    cells: Mapping[str, Any]  # by role
    split: str | None = None  # that of its sheet or file
    name: str | None = None  # for an image that has no path


def image_source(cell: Any, locate: ImageLocator, folder: Any = None) -> Any:
    """An image or mask cell as something that can be opened."""
    if isinstance(cell, Mapping) and "counts" not in cell:
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.dtype == object):
        if len(cell) > 1:
            raise InputError("its image cell holds a list. Give each image a row of its own.")
        return image_source(next(iter(cell), None), locate, folder)
    if is_blank(cell):
        return None
    if isinstance(cell, int | float | np.number):  # an id, which names a file without its ending
        cell = texts(cell)[0]
    if not isinstance(cell, str | os.PathLike):
        return cell
    text = re.sub("[\ud800-\udc7f\udd00-\udfff]", "?", os.fspath(cell).strip())
    if len(text) > 2 and text[0] == text[-1] == '"':  # Windows' "Copy as path"
        text = text[1:-1]
    if re.match(r"(?:https?|s3|gs)://", text) and not STUDIO_PATH.fullmatch(text):
        return text
    return locate.within(folder if isinstance(folder, str) else "", text)


def _concepts(cells: Mapping[str, Any]) -> list[str]:
    """A row's one point, box or mask shows one concept, whatever its name holds: "wing, left"."""
    masks = [mask for mask in items(cells.get("mask"), ";|") if not is_blank(mask)]
    is_drawn = bool(cells.get("mark")) or (len(masks) == 1 and is_blank(cells.get("object")))
    is_one = is_drawn and not cells["columns"].several_concepts
    return filled(cells["concept"], "" if is_one else ",;|\n")


class _Collector:
    """Rows that name the same image file become one sample."""

    def __init__(self, locate: ImageLocator) -> None:
        self.locate = locate
        self.samples: dict[Any, Sample] = {}
        self.masks: dict[tuple[Any, str], list[Callable[[], np.ndarray]]] = defaultdict(list)
        self.unmatched: list[str] = []
        self.tables: dict[Columns, None] = {}
        self.vectors = Vectors()

    def add(self, index: int, row: Row) -> None:
        cells = row.cells
        self.tables[cells["columns"]] = None
        source = image_source(cells.get("image"), self.locate, cells["folder"])
        key: Any = index
        name = row.name or f"row {index + 1}"
        if isinstance(source, Path | str):
            key = os.path.normpath(source)
            name = self.locate.name_of(source) if isinstance(source, Path) else source
        sample = self.samples.setdefault(key, Sample(name, source))

        # An empty cell says nothing, while an empty list says that all are absent.
        concepts = None if is_blank(cells.get("concept")) else _concepts(cells)
        captions = [Caption(text, concepts, index) for text in texts(cells["caption"])] if "caption" in cells else []
        if not any(caption.text for caption in captions) and (human := filled(cells.get("human_captions"))):
            captions, concepts = [Caption(text, None, index) for text in human], concepts or None  # our CUB set
        if concepts is not None:
            sample.concepts = list(dict.fromkeys([*(sample.concepts or []), *concepts]))
        for caption in captions:
            check_caption(caption.text, "its caption")
        sample.captions += captions
        labels = filled(cells.get("label"))
        if labels:
            self.vectors.add(sample, cells["label"], row.place)
        if len(sample.labels) == len(labels) == 1 and sample.labels != labels:
            sample.relabelled = f"{row.place}: '{name}' is labelled '{labels[0]}', and earlier '{sample.labels[0]}'"
        sample.labels = list(dict.fromkeys([*sample.labels, *labels]))
        if (group := ", ".join(filled(cells.get("group")))) and sample.group not in (None, group):
            raise InputError(f"'{name}' is in both the groups '{sample.group}' and '{group}'. Keep it in one.")
        sample.group = group or sample.group
        self._add_split(sample, ", ".join(filled(cells.get("split"))), row.split)
        self._add_masks(key, row, concepts or [], labels)
        if mark := cells.get("mark"):
            names = (concepts if "concept" in cells else labels) or [""]
            sample.marks = [*sample.marks, *(Mark(name, (*mark,), (*mark.values(),), row.place) for name in names)]
        for heading, cell in cells.get("kept", {}).items():
            sample.columns = sample.columns or {}
            sample.columns.setdefault(heading, []).extend([] if is_blank(cell) else [cell])

    @staticmethod
    def _add_split(sample: Sample, text: str, default: str | None) -> None:
        if (split := split_named(text) if text else default) is None:
            if text:
                raise InputError(
                    f"'{text}' is not a split. Write train, validation or test, or pass --split-column none."
                )
        elif sample.split in (None, split):
            sample.split = split
        else:
            raise InputError(f"'{sample.name}' is in both {sample.split} and {split}. Keep it in one split.")

    def _add_masks(self, key: Any, row: Row, concepts: list[str], labels: list[str]) -> None:
        masks = items(row.cells.get("mask"), ";|")
        if all(map(is_blank, masks)):
            return
        # One mask for several concepts, as in C-MNIST, outlines the row's object.
        candidates = (concepts, filled(row.cells.get("object")), labels, [] if concepts or labels else ["object"])
        polygons = any(isinstance(mask, list | float | int) and not is_blank(mask) for mask in masks)
        names = next((names for names in candidates if len(names) == len(masks)), None)
        if names is None or polygons:
            self.unmatched.append(row.place)
            return
        for name, mask in zip(names, masks, strict=True):
            if (source := image_source(mask, self.locate)) is not None:
                self.masks[key, name].append(partial(cell_mask, source, row.place))

    def finished(self) -> list[Sample]:
        for (key, name), masks in self.masks.items():
            sample = self.samples[key]
            sample.regions[name] = masks[0] if len(masks) == 1 else partial(union, masks, f"'{sample.name}'")
        if self.unmatched:
            logger.warning(
                "Left out the masks of %d rows, first at %s: give one picture or RLE for each concept.",
                len(self.unmatched),
                self.unmatched[0],
            )
        samples = list(self.samples.values())
        self.vectors.label()
        split_joined(samples, any(table.several_labels for table in self.tables))
        unused = dict.fromkeys(heading for table in self.tables for heading in table.unused)
        # Beside captions or marks, such columns are more often remarks, as "blurry" is.
        is_bare = all(
            table.names.keys() <= {"image", "split", "group"} and "label" not in table.named for table in self.tables
        )
        classes = label_by_columns(samples, unused) if is_bare and not any(sample.marks for sample in samples) else []
        if (noted := _unused.get()) is not None:
            noted |= {heading: None for heading in unused if heading not in classes}
        return samples


@contextmanager
def unused_columns() -> Iterator[dict[Any, None]]:
    """Gathers the headings to which the tables that are read within the block give no role."""
    found: dict[Any, None] = {}
    token = _unused.set(found)
    try:
        yield found
    finally:
        _unused.reset(token)


def _names_no_photos(top: list[Row], locate: ImageLocator) -> bool:
    """Whether a captioned table's image column holds something else: a description, or the ids of absent photos."""
    if not top or "image" in (columns := top[0].cells["columns"]).named or "caption" not in columns.names:
        return False
    cells = [cell for row in top if not is_blank(cell := row.cells.get("image"))]
    if not cells or not all(isinstance(cell, str | int | float) for cell in cells):
        return False
    if any(is_image_name(str(cell).strip(' "')) or os.path.isfile(image_source(cell, locate)) for cell in cells):  # noqa: PTH113
        return False
    if is_text := any(" " in str(cell).strip() for cell in cells):
        logger.warning("The column '%s' names no file, so each row stands alone.", columns.names["image"][0])
    return is_text or "image" in columns.doubtful


def samples_from_rows(rows: Iterable[Row], locate: ImageLocator) -> list[Sample]:
    rows = iter(rows)
    top = list(islice(rows, _TELLING_ROWS))
    rows = chain(top, rows)
    if _names_no_photos(top, locate):
        rows = (row._replace(cells={**row.cells, "image": None}) for row in rows)
    collector = _Collector(locate)
    for index, row in enumerate(rows):
        try:
            collector.add(index, row)
        except ValueError as error:
            raise InputError(f"{row.place}: {error}") from error
    return collector.finished()
