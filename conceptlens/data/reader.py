"""Recognising the form of DATA."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from conceptlens.data.columns import USUAL_NAMES, Named
from conceptlens.data.directories import read_directory
from conceptlens.data.files import IMAGE_SUFFIXES, FileResolver
from conceptlens.data.folders import image_sample
from conceptlens.data.formats import read_format
from conceptlens.data.grids import Table
from conceptlens.data.locating import ImageLocator
from conceptlens.data.masks import union
from conceptlens.data.records import records_table
from conceptlens.data.rows import samples_from_rows, unused_columns
from conceptlens.data.samples import Data, Sample
from conceptlens.data.shards import is_shard, read_shards
from conceptlens.data.short_names import shorten_names
from conceptlens.data.tables import TABLE_SUFFIXES, check_readable, read_table, refuse_columns, table_rows
from conceptlens.messages import InputError, MissingFileError, as_our_errors, logger
from dataset_scripts.text import reading
from modeling_common.images import is_tensor, printable
from modeling_common.limits import check_caption

DataLike: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | Iterable[Any]  # as `read_data` lists them
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def _read_file(path: Path, named: Named) -> list[Sample]:
    if is_shard(path):
        return read_shards([path], path.parent, named)
    if (samples := read_format(path, named)) is not None:
        return samples
    check_readable(path)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return read_table(path, named)
    refuse_columns(path, "no table", named)
    return [image_sample(path, path.name, FileResolver())]


def _read_path(path: Path, variant: str | None, named: Named) -> list[Sample]:
    if path.is_dir():
        return read_directory(path, variant, named)
    suffix = path.suffix.lower()
    if not path.exists():
        names_a_file = suffix in (*IMAGE_SUFFIXES, *TABLE_SUFFIXES, ".parquet", ".mat") or path.parent.exists()
        if names_a_file or not _HUB_ID.fullmatch(path.as_posix()):
            raise MissingFileError(f"'{path}' does not exist. Give an image, a folder, a table or a Hub data set's id.")
    elif suffix != ".parquet":
        return _read_file(path, named)
    from conceptlens.data.hub import load_samples  # importing `datasets` takes a second

    return load_samples(path if path.exists() else path.as_posix(), variant, named)


def _read_items(items: list[Any], named: Named) -> list[Sample]:
    if items and isinstance(items[0], Mapping):
        table = records_table((f"Item {number}", item) for number, item in enumerate(items, 1))
        return samples_from_rows(table_rows("the list", table, named), ImageLocator(Path()))
    resolver = FileResolver()
    return [
        image_sample(Path(item), str(item), resolver)
        if isinstance(item, str | os.PathLike)
        else Sample(f"image {i}", item)
        for i, item in enumerate(items)
    ]


def _read_frame(frame: Any, named: Named) -> list[Sample]:
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    header = list(frame.columns)
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    rows = ((f"Row {number}", dict(zip(header, row, strict=True))) for number, row in enumerate(cells, 1))
    return samples_from_rows(table_rows("the DataFrame", Table(header, rows), named), ImageLocator(Path()))


def _read_object(data: Any, named: Named) -> list[Sample]:
    if is_tensor(data):
        return _read_items([data] if data.ndim < 4 else list(data), named)
    if isinstance(data, Image.Image | bytes) or (isinstance(data, np.ndarray) and data.ndim in (2, 3)):
        return _read_items([data], named)
    if isinstance(data, list | tuple | np.ndarray | Iterator):
        return _read_items(list(data), named)
    import pandas as pd

    if isinstance(data, pd.DataFrame):
        return _read_frame(data, named)
    import datasets

    from conceptlens.data.hub import read_dataset

    if isinstance(
        data, datasets.Dataset | datasets.IterableDataset | datasets.DatasetDict | datasets.IterableDatasetDict
    ):
        return read_dataset(data, named)
    from conceptlens.data.torch_sets import Dataset, torch_records

    if isinstance(data, Dataset):
        return _read_items(list(torch_records(data, named)), named)
    raise InputError(f"Cannot read a {type(data).__name__} as data. Give a path, images, a Dataset or a DataFrame.")


def _respell_concepts(samples: list[Sample]) -> None:
    """Concepts that differ only in letter case are one, under its first spelling."""
    spelt: dict[str, str] = {}
    for sample in samples:
        if sample.concepts:
            sample.concepts = list(dict.fromkeys(spelt.setdefault(name.lower(), name) for name in sample.concepts))
        for name in [name for name in sample.regions if spelt.setdefault(name.lower(), name) != name]:
            masks = [sample.regions.pop(each) for each in (name, spelt[name.lower()]) if each in sample.regions]
            sample.regions[spelt[name.lower()]] = partial(union, masks, f"'{sample.name}'")


@lru_cache(maxsize=2**14)
def _spelling(label: str) -> str:
    """Without letter case, wide letters, unseen ones, closing marks, and what parts its words."""
    text = unicodedata.normalize("NFKC", label).casefold().strip(" \"'").rstrip(".,;:!。")
    return re.sub(r"[\u200b-\u200f\u00ad]|(?<=[^\W\d])[ _-]+(?=[^\W\d])", "", text)


def _check(data: Data, named: Named) -> None:
    if not data.samples:
        raise InputError(f"There are no images or rows in '{data.name}'. Check the path, and the files' endings.")
    if named.get("group", "none") != "none" and not any(sample.group for sample in data):
        raise InputError(f"'{data.name}' has no values in a column '{named['group']}'. Groups need a table.")
    spellings = defaultdict(set)
    for sample in data:
        for caption in sample.captions:
            check_caption(caption.text, f"A caption of '{sample.name}'")
        for label in sample.labels:
            spellings[_spelling(label)].add(label)
    if alike := [sorted(labels) for labels in spellings.values() if len(labels) > 1]:
        groups = "; ".join(map(str, alike[:5]))
        logger.warning("The labels %s differ only in spelling, and are separate classes. Spell them alike.", groups)
    if again := [sample.relabelled for sample in data if sample.relabelled]:
        logger.warning("%s. Photos that get several labels in this way: %d.", again[0], len(again))


def read_data(
    data: DataLike, *, variant: str | None = None, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Data:
    """Read any form of DATA, opening no image. Every function that takes `data` also takes the result.

    Args:
        data: An image, a folder, a table, a Hub data set's id, a list of images or dicts, a DataFrame, a tensor, or a
            `Dataset` of datasets or torch.
        variant: The configuration of a data set that has several.
        columns: Unusual column names by role, as in `{"caption": "notes"}`. "none" leaves a role without a column.
        encoding: That of text files which are not Unicode, such as "cp1251". The default is Windows-1252.

    >>> conceptlens.read_data("photos.csv", columns={"group": "patient"})
    """
    if isinstance(data, Data):
        return data
    named = dict(columns or {})
    if unknown := named.keys() - USUAL_NAMES.keys():
        raise InputError(f"columns has no role {sorted(unknown)}. The roles are {list(USUAL_NAMES)}.")
    with as_our_errors(), reading(encoding) as files, unused_columns() as unused:
        if not isinstance(data, str | os.PathLike):
            result = Data("data", _read_object(data, named), files, named)
        elif not os.fspath(data).strip():  # an unset shell variable would otherwise mean the current folder
            raise InputError("DATA is empty. Give an image, a folder, a table or a Hub data set's id.")
        else:
            path = Path(os.path.expanduser(data))  # noqa: PTH111 (Path.expanduser fails on a name like "~$book.xlsx")
            result = Data(printable(path.resolve().name), _read_path(path, variant, named), files, named)
            result.origin, result.variant = os.fspath(data), variant
    result.unused = list(unused)
    _respell_concepts(result.samples)
    shorten_names(result.samples)
    _check(result, named)
    return result
