"""`datasets` objects, what `load_dataset` opens, and DataFrames."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import datasets

from conceptlens.data.rows import Row, checked_columns, image_source, samples_from_rows
from conceptlens.data.samples import Sample, split_named

_EXTRAS = ("object", "human_captions")  # columns of our own data sets that `samples_from_rows` understands


def _picture(rows: datasets.Dataset, index: int, column: str, position: int | None = None) -> Any:
    cell = rows[index][column]
    return image_source(cell if position is None else cell[position], Path())


def _split_rows(rows: datasets.Dataset, split: str, columns: Mapping[str, str]) -> Iterator[Row]:
    """Plain cells are read now; pictures stay in the data set's file until they are opened."""
    pictures = {}
    for name in (columns[role] for role in ("image", "mask") if role in columns):
        feature = rows.features[name]
        listed = isinstance(getattr(feature, "feature", None), datasets.Image)
        if listed or isinstance(feature, datasets.Image):
            encoded = datasets.Image(decode=False)
            pictures[name] = rows.select_columns(name).cast_column(name, datasets.List(encoded) if listed else encoded)
    plain = [name for name in rows.column_names if name in (*columns.values(), *_EXTRAS) and name not in pictures]
    cells: Iterable[dict[str, Any]] = rows.select_columns(plain) if plain else ({} for _ in range(len(rows)))
    for index, row in enumerate(cells):
        for name in plain:
            feature = getattr(rows.features[name], "feature", rows.features[name])
            if isinstance(feature, datasets.ClassLabel) and row[name] is not None:
                values = row[name] if isinstance(row[name], list) else [row[name]]
                row[name] = [feature.names[value] for value in values if value >= 0]
        for name, column in pictures.items():
            row[name] = partial(_picture, column, index, name)
            if not isinstance(column.features[name], datasets.Image):
                row[name] = [partial(row[name], position) for position in range(len(column[index][name] or []))]
        name = f"{split}/{index}" if split else f"row {index + 1}"
        yield name, {**row, "__name__": name, "__split__": split_named(split)}


def _materialised(rows: Any) -> datasets.Dataset:
    """A stream is written to disk once, since most commands read the images more than once."""
    if isinstance(rows, datasets.IterableDataset):
        fresh = datasets.fingerprint.generate_random_fingerprint()
        rows = datasets.Dataset.from_generator(
            rows.__iter__, rows.features, fingerprint=fresh, split=rows.split or "all_rows"
        )
    return rows.with_format(None)


def read_dataset(source: Any, name: str, named: Mapping[str, str], folder: Path = Path()) -> list[Sample]:
    splits = dict(source) if isinstance(source, Mapping) else {"": source}
    splits = {str(split): _materialised(rows) for split, rows in splits.items()}
    columns = checked_columns(name, next(iter(splits.values())).column_names, named)
    rows = (row for split, split_rows in splits.items() for row in _split_rows(split_rows, split, columns))
    return samples_from_rows(rows, columns, folder)


def load_samples(source: str | Path, variant: str | None, named: Mapping[str, str]) -> list[Sample]:
    """A Hub id, a Parquet file, or a folder that `load_dataset` or `load_from_disk` opens."""
    path = Path(source)
    try:
        if path.is_file():
            loaded = datasets.Dataset.from_parquet(str(path))
        elif (path / "state.json").exists() or (path / "dataset_dict.json").exists():
            loaded = datasets.load_from_disk(str(path))
        else:
            loaded = datasets.load_dataset(str(path.resolve() if path.exists() else source), variant)
    except Exception as error:  # datasets raises a different class for every cause
        remedy = "Check the files and --variant" if path.exists() else "It is no file or folder here either. Check it"
        raise ValueError(f"Cannot open '{source}' as a data set: {error.__cause__ or error}. {remedy}.") from error
    return read_dataset(
        loaded, str(source), named, path.parent if path.is_file() else path if path.exists() else Path()
    )


def read_frame(frame: Any, named: Mapping[str, str]) -> list[Sample]:
    columns = checked_columns("the DataFrame", list(frame.columns), named)
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return samples_from_rows(((f"Row {index + 1}", row) for index, row in enumerate(records)), columns, Path())
