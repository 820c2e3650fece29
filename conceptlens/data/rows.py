"""Rows with named columns, from a file or a data set, turned into samples."""

import ast
import io
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from conceptlens.data.samples import Caption, Sample, split_named

# The usual names of each column, best first. A group column has none: the user names it.
USUAL_NAMES = {
    "image": "image image_path file_name filename image_file image_name filepath file_path path file img photo",
    "caption": "caption captions text description descriptions sentence sentences report human_captions",
    "label": "label labels class class_name classes category target",
    "split": "split set subset partition",
    "concept": "concepts concept",
    "mask": "mask masks mask_path mask_file segmentation",
    "group": "",
}
Row = tuple[str, Mapping[str, Any]]  # where it stands, for messages, and its cells


def _plain(name: Any) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip(" \t\ufeff\xa0").lower())


def find_columns(header: Sequence[Any], named: Mapping[str, str]) -> dict[str, Any]:
    """The column that plays each role: the one the user named, or the first with a usual name."""
    by_name = {_plain(name): name for name in reversed(header)}
    taken = {_plain(name) for name in named.values()}
    found = {}
    for role, usual in USUAL_NAMES.items():
        wanted = [_plain(named[role])] if role in named else [name for name in usual.split() if name not in taken]
        if matches := [by_name[name] for name in wanted if name in by_name]:
            found[role] = matches[0]
    return found


def checked_columns(source: str, header: Sequence[Any], named: Mapping[str, str]) -> dict[str, Any]:
    columns = find_columns(header, named)
    listing = f"Its columns are {[str(name) for name in header][:20]}."
    if missing := [role for role in named if role not in columns]:
        raise ValueError(f"'{source}' has no column '{named[missing[0]]}'. {listing} Correct --{missing[0]}-column.")
    if not columns.keys() & {"image", "caption"}:
        raise ValueError(
            f"'{source}' has no image or caption column. {listing} Name one with --image-column or --caption-column."
        )
    for name in columns.values():
        if [_plain(other) for other in header].count(_plain(name)) > 1:
            raise ValueError(f"'{source}' has two columns named '{name}'. Rename one.")
    return columns


def _is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and np.isnan(cell))


def _text(cell: Any) -> str:
    if _is_blank(cell):
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _listed(cell: Any) -> Any:
    """A list that was written into a text cell, by JSON or by pandas, as a list."""
    if isinstance(cell, str) and re.fullmatch(r"\[\s*(['\"].*['\"]\s*)?\]", cell.strip(), re.DOTALL):
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(cell.strip())
            except (ValueError, SyntaxError):
                continue
    return cell


def _texts(cell: Any, separators: str = "") -> list[str]:
    cell = _listed(cell)
    if isinstance(cell, list | tuple | np.ndarray):
        return [_text(item) for item in cell]
    return [part.strip() for part in re.split(f"[{separators}]", _text(cell))] if separators else [_text(cell)]


def image_source(cell: Any, folder: Path) -> Any:
    """An image cell as something that `Sample` opens. Paths are relative to `folder`."""
    if isinstance(cell, Mapping):
        cell = cell.get("bytes") or cell.get("path")
    if _is_blank(cell):
        return None
    if not isinstance(cell, str | os.PathLike):
        return cell
    text = os.fspath(cell).strip()
    path = folder / text.replace("\\", "/")
    beside = folder / "images" / text
    return beside if not os.path.exists(path) and os.path.exists(beside) else path  # noqa: PTH110 (never raises)


def _read_mask(cell: Any, folder: Path, place: str) -> np.ndarray:
    source = image_source(cell() if callable(cell) else cell, folder)
    if isinstance(source, np.ndarray):
        return source > 0
    try:
        image = source if isinstance(source, Image.Image) else None
        image = ImageOps.exif_transpose(
            image or Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
        )
        values = np.asarray(image if len(image.getbands()) == 1 else image.convert("L"))
    except (OSError, AttributeError) as error:
        raise ValueError(f"{place}: cannot read the mask ({error}). Give the path of a PNG.") from error
    if image.mode == "P":
        return (values > 0) & (values != 255)  # 255 is "void" in palette masks
    return values > (127 if image.mode != "1" and values.max() > 200 else 0)


def _add_regions(sample: Sample, cell: Any, names: list[str], folder: Path, place: str) -> None:
    masks = [mask for mask in (cell if isinstance(cell, list) else [cell]) if not _is_blank(mask)]
    if len(masks) == len(names):
        for name, mask in zip(names, masks, strict=True):
            sample.regions[name] = partial(_read_mask, mask, folder, place)


def samples_from_rows(rows: Iterable[Row], columns: Mapping[str, Any], folder: Path) -> list[Sample]:
    """Rows that name the same image file become one sample."""
    samples: dict[Any, Sample] = {}
    label_separators = ";|" if _plain(columns.get("label")) in ("labels", "classes") else ""
    for index, (place, row) in enumerate(rows):
        cells = {role: row.get(name) for role, name in columns.items()}
        source = image_source(cells.get("image"), folder)
        key, name = index, row.get("__name__") or f"row {index + 1}"
        if isinstance(source, Path):
            key = os.path.normpath(source)  # type: ignore[assignment]
            name = (source.relative_to(folder) if source.is_relative_to(folder) else source).as_posix()
        sample = samples.setdefault(key, Sample(name, source))

        concepts = [text for text in _texts(cells["concept"], ",;|") if text] if "concept" in cells else None
        if concepts is not None:
            sample.concepts = list(dict.fromkeys([*(sample.concepts or []), *concepts]))
        if _is_blank(cells.get("caption")) and row.get("human_captions"):  # our CUB set, without attribute labels
            sample.captions += [Caption(text, None, index) for text in _texts(row["human_captions"])]
        elif "caption" in cells:
            sample.captions += [Caption(text, concepts, index) for text in _texts(cells["caption"])]
        labels = [text for text in _texts(cells.get("label"), label_separators) if text]
        sample.labels = list(dict.fromkeys([*sample.labels, *labels]))
        sample.group = _text(cells.get("group")) or sample.group
        if text := _text(cells.get("split")):
            if (split := split_named(text)) is None:
                raise ValueError(f"{place}: '{text}' is not a split. Write train, validation or test.")
            if sample.split not in (None, split):
                raise ValueError(f"{place}: '{name}' is in both {sample.split} and {split}. Keep it in one split.")
            sample.split = split
        sample.split = sample.split or row.get("__split__")
        mask = cells.get("mask")
        # One mask for several concepts, as in C-MNIST, outlines the row's object.
        one_each = concepts and (isinstance(mask, list) or len(concepts) == 1)
        names = concepts if one_each else [text for text in _texts(row.get("object")) if text] or labels
        _add_regions(sample, mask, names or [], folder, place)
    return list(samples.values())
