"""Rows, from a file or a data set, turned into samples."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from conceptlens.data.cells import filled, is_blank, items, texts
from conceptlens.data.files import Locator
from conceptlens.data.marks import Mark
from conceptlens.data.masks import cell_mask, union
from conceptlens.data.samples import Caption, Sample, split_named
from conceptlens.messages import InputError, logger
from modeling_common.limits import check_caption


class Row(NamedTuple):
    place: str  # where it stands, for messages
    cells: Mapping[str, Any]  # by role
    split: str | None = None  # that of its sheet or file
    name: str | None = None  # for an image that has no path


def image_source(cell: Any, locate: Locator) -> Any:
    """An image or mask cell as something that can be opened."""
    if isinstance(cell, Mapping) and "counts" not in cell:
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.dtype == object):
        if len(cell) > 1:
            raise InputError("its image cell holds a list. Give each image a row of its own.")
        return image_source(next(iter(cell), None), locate)
    if is_blank(cell):
        return None
    if isinstance(cell, int | float | np.number):  # an id, which names a file without its ending
        cell = texts(cell)[0]
    if not isinstance(cell, str | os.PathLike):
        return cell
    text = re.sub("[\ud800-\udc7f\udd00-\udfff]", "?", os.fspath(cell).strip())
    if len(text) > 2 and text[0] == text[-1] == '"':  # Windows' "Copy as path"
        text = text[1:-1]
    return text if re.match(r"(?:https?|s3|gs)://", text) else locate(text)


class _Collector:
    """Rows that name the same image file become one sample."""

    def __init__(self, locate: Locator) -> None:
        self.locate = locate
        self.samples: dict[Any, Sample] = {}
        self.masks: dict[tuple[Any, str], list[Callable[[], np.ndarray]]] = defaultdict(list)
        self.unmatched: list[str] = []

    def add(self, index: int, row: Row) -> None:
        cells = row.cells
        source = image_source(cells.get("image"), self.locate)
        key: Any = index
        name = row.name or f"row {index + 1}"
        if isinstance(source, Path | str):
            key = os.path.normpath(source)
            name = self.locate.name_of(source) if isinstance(source, Path) else source
        sample = self.samples.setdefault(key, Sample(name, source))

        # An empty cell says nothing, while an empty list says that all are absent.
        concepts = None if is_blank(cells.get("concept")) else filled(cells["concept"], ",;|\n")
        captions = [Caption(text, concepts, index) for text in texts(cells["caption"])] if "caption" in cells else []
        if not any(caption.text for caption in captions) and (human := filled(cells.get("human_captions"))):
            captions, concepts = [Caption(text, None, index) for text in human], concepts or None  # our CUB set
        if concepts is not None:
            sample.concepts = list(dict.fromkeys([*(sample.concepts or []), *concepts]))
        for caption in captions:
            check_caption(caption.text, "its caption")
        sample.captions += captions
        labels = filled(cells.get("label"))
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
        _split_joined_labels(self.samples.values())
        return list(self.samples.values())


def _split_joined_labels(samples: Collection[Sample]) -> None:
    """A cell such as "cat, dog" is two labels where both also stand alone; "tench, Tinca tinca" is one."""
    known = {label for sample in samples for label in sample.labels}
    joined = {label: parts for label in known if len(parts := filled(label, ",;|\n")) > 1 and known.issuperset(parts)}
    for sample in samples if joined else ():
        sample.labels = list(dict.fromkeys(part for label in sample.labels for part in joined.get(label, [label])))


def samples_from_rows(rows: Iterable[Row], locate: Locator) -> list[Sample]:
    collector = _Collector(locate)
    for index, row in enumerate(rows):
        try:
            collector.add(index, row)
        except ValueError as error:
            raise InputError(f"{row.place}: {error}") from error
    return collector.finished()
