"""torch data sets, whose items are images, (image, label) pairs or dictionaries."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import torch
from torch.utils.data import Dataset, IterableDataset

from conceptlens.data.columns import Named, find_columns


def _record(item: Any, classes: Sequence[str]) -> dict[Any, Any]:
    if not isinstance(item, Mapping):
        image, *rest = item if isinstance(item, tuple | list) else [item]
        item = {"image": image}
        label = (
            rest[0].item()
            if rest and isinstance(rest[0], torch.Tensor) and not rest[0].ndim
            else next(iter(rest), None)
        )
        if isinstance(label, str | Integral):
            item["label"] = (
                classes[int(label)] if isinstance(label, Integral) and 0 <= int(label) < len(classes) else label
            )
    return {
        name: cell.tolist() if isinstance(cell, torch.Tensor) and cell.ndim < 2 else cell for name, cell in item.items()
    }


def _cell(dataset: Dataset, index: int, column: Any) -> Any:
    return _record(dataset[index], ())[column]


def torch_records(dataset: Any, named: Named) -> Iterator[dict[Any, Any]]:
    """An indexed data set's pictures are fetched again when they are needed, so that they never fill the memory."""
    classes = getattr(dataset, "classes", ())
    if isinstance(dataset, IterableDataset):
        yield from (_record(item, classes) for item in dataset)
        return
    for index in range(len(dataset)):
        record = _record(dataset[index], classes)
        for column in find_columns(list(record), named).get("image", ()):
            if not isinstance(record[column], str) and not hasattr(record[column], "__fspath__"):
                record[column] = partial(_cell, dataset, index, column)
        yield record
