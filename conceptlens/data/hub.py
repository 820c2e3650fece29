"""`datasets` objects, and what `load_dataset` opens. Pictures stay in the data set's files until they are opened."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa

from conceptlens.data.columns import Columns, Named, find_columns
from conceptlens.data.locating import ImageLocator
from conceptlens.data.rows import Row, image_source, samples_from_rows
from conceptlens.data.samples import Embedded, Sample, split_named
from conceptlens.data.stores import ROWS_AT_ONCE, Store, loaded_stores, object_store
from conceptlens.messages import InputError


class _Picture(Embedded):
    """An image in a data set's column, read when it is needed."""

    __slots__ = ("column", "index", "locate", "position", "store")

    def __init__(
        self, store: Store, locate: ImageLocator, column: str, index: int, position: int | None = None
    ) -> None:
        self.store, self.locate, self.column, self.index, self.position = store, locate, column, index, position

    def __call__(self) -> Any:
        cell = self.store[self.index : self.index + 1].column(self.column)[0]
        return image_source((cell if self.position is None else cell[self.position]).as_py(), self.locate)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _holds_pictures(kind: pa.DataType) -> bool:
    if _is_list(kind):
        return _holds_pictures(kind.value_type)
    encoded = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return encoded or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _columns(source: str, features: datasets.Features, named: Named) -> Columns:
    """Where names do not tell, a data set's one `Image` column is its image, and its one `ClassLabel` its label."""
    header, found = list(features), find_columns(list(features), named)
    for role, kind in (("image", datasets.Image), ("label", datasets.ClassLabel)):
        others = {name for other, names in found.items() if other != role for name in names}
        typed = [name for name in header if isinstance(features[name], kind) and name not in others]
        if role not in named and len(typed) == 1 and (role == "image" or role not in found):
            named = {**named, role: typed[0]}
    if "label" in found and isinstance(features[found["label"][0]], datasets.Image):  # a segmentation set's class map
        named = {"label": "none", **named}
    return Columns(source, header, named)


def _plain_cells(column: pa.ChunkedArray, feature: Any) -> list[Any]:
    cells, inner = column.to_pylist(), getattr(feature, "feature", feature)
    if not isinstance(inner, datasets.ClassLabel):
        return cells
    numbers = ([] if cell is None else cell if isinstance(cell, list) else [cell] for cell in cells)
    return [[inner.names[number] for number in row if number is not None and number >= 0] for row in numbers]


def _picture_cells(column: pa.ChunkedArray, start: int, picture: Callable[..., _Picture]) -> list[Any]:
    def cell(index: int, value: pa.Scalar) -> Any:
        if not _is_list(column.type):
            return picture(index)
        return [picture(index, position) if item.is_valid else None for position, item in enumerate(value)]

    return [cell(index, value) if value.is_valid else None for index, value in enumerate(column, start)]


def _split_rows(source: str, store: Store, split: str, named: Named, locate: ImageLocator) -> Iterator[Row]:
    features = store.features
    columns = _columns(source, features, named)
    pictured = [name for role in ("image", "mask") for name in columns.names.get(role, ())]
    simple = [name for name in columns.kept if isinstance(features[name], datasets.Value | datasets.ClassLabel)]
    wanted = dict.fromkeys([*columns.used, *(name for name in simple if not _holds_pictures(features[name].pa_type))])
    for start in range(0, len(store), ROWS_AT_ONCE):
        table = store[start : start + ROWS_AT_ONCE]
        cells = {
            name: _picture_cells(table[name], start, partial(_Picture, store, locate, name))
            if name in pictured and _holds_pictures(table[name].type)
            else _plain_cells(table[name], features[name])
            for name in wanted
        }
        for index, row in enumerate(zip(*cells.values(), strict=True), start):
            name = f"{split}/{index}" if split else f"row {index + 1}"
            yield Row(f"'{source}', {name}", columns(dict(zip(cells, row, strict=True))), split_named(split), name)


def _samples(source: str, stores: Mapping[str, Store], named: Named, folder: Path) -> list[Sample]:
    locate = ImageLocator(folder, searches=folder != Path())
    rows = (row for split, store in stores.items() for row in _split_rows(source, store, split, named, locate))
    return samples_from_rows(rows, locate)


def read_dataset(source: Any, named: Named) -> list[Sample]:
    splits = source if isinstance(source, Mapping) else {"": source}
    return _samples("the data set", {str(split): object_store(rows) for split, rows in splits.items()}, named, Path())


def load_samples(source: str | Path, variant: str | None, named: Named) -> list[Sample]:
    path = Path(source)
    try:
        stores = loaded_stores(source, variant)
    except Exception as error:  # datasets raises a different class for every cause
        remedy = "Check the files and --variant" if path.exists() else "It is no file or folder here either. Check it"
        raise InputError(f"Cannot open '{source}' as a data set: {error.__cause__ or error}. {remedy}.") from error
    return _samples(str(source), stores, named, path.parent if path.is_file() else path if path.exists() else Path())
