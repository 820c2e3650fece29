"""A data set's rows in Arrow files, of which only the part in use takes memory.

Mapped pages count as a process's memory until it gives them back, which `datasets` never does. So it finds and
downloads the files, and we map them.
"""

import hashlib
import json
import mmap
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from datasets.arrow_writer import ArrowWriter

from conceptlens.data.files import walk
from dataset_scripts.text import note_read

ROWS_AT_ONCE = 100
_READS_BETWEEN_RELEASES = 8  # one read can map megabytes around it


class Store:
    """One split. Slicing it gives an Arrow table."""

    def __init__(self, rows: Any, features: datasets.Features | None = None) -> None:
        self.rows, self._features, self._reads = rows, features, 0
        self._maps: list[mmap.mmap] = []

    @classmethod
    def mapped(cls, files: Iterable[IO[bytes]], features: datasets.Features | None = None) -> "Store":
        store, tables = cls(None, features), []
        for file in files:
            with file:
                file.flush()
                store._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            reader = pa.ipc.open_stream(pa.py_buffer(store._maps[-1]))
            tables.append(pa.Table.from_batches([store._counted(batch) for batch in reader], reader.schema))
        store.rows = pa.concat_tables(tables)
        return store

    def _counted(self, result: Any) -> Any:
        self._reads += 1
        if self._reads % _READS_BETWEEN_RELEASES == 0 and hasattr(mmap, "MADV_DONTNEED"):
            for mapping in self._maps:
                mapping.madvise(mmap.MADV_DONTNEED)  # the pages come back from the file when they are read
        return result

    @property
    def features(self) -> datasets.Features:
        return self._features or datasets.Features.from_arrow_schema(self.rows.schema)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> pa.Table:
        return self._counted(self.rows[rows])


def _scratch_file() -> IO[bytes]:
    """It has no name, so even a killed run leaves nothing. It avoids /tmp, which may lie in memory."""
    try:
        Path(datasets.config.HF_DATASETS_CACHE).mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=datasets.config.HF_DATASETS_CACHE)
    except OSError:
        return tempfile.TemporaryFile()


def _batches(path: str | Path) -> Iterator[pa.RecordBatch]:
    note_read(path)
    # Buffered, because pandas writes a whole file as one row group.
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        yield from file.iter_batches(ROWS_AT_ONCE, use_threads=False)


def parquet_store(paths: list[Any], features: datasets.Features | None = None) -> Store:
    """Parquet cannot be read row by row, so it is copied."""
    schema = pa.unify_schemas([pq.read_schema(path) for path in paths], promote_options="permissive")
    file = _scratch_file()
    with pa.ipc.new_stream(file, schema) as writer:
        for batch in (batch for path in paths for batch in _batches(path)):
            writer.write_table(pa.Table.from_batches([batch]).select(schema.names).cast(schema))
    pa.default_memory_pool().release_unused()
    return Store.mapped([file], features if features and list(features) == schema.names else None)


def object_store(rows: datasets.Dataset | datasets.IterableDataset) -> Store:
    """A stream is written to disk once, since most commands read the images more than once."""
    if isinstance(rows, datasets.Dataset):
        return Store(rows.with_format("arrow"), rows.features)
    rows, file = rows.with_format(None), _scratch_file()
    features = rows.features
    writer = ArrowWriter(features=features, stream=file, writer_batch_size=ROWS_AT_ONCE)
    for row in rows.decode(False) if features else rows:
        writer.write(features.encode_example(row) if features else row)  # undecoded, so no JPEG is compressed again
    writer.finalize(close_stream=False)
    return Store.mapped([file], features)


def _saved_stores(folder: Path) -> dict[str, Store]:
    """What `save_to_disk` wrote."""
    if (folder / "dataset_dict.json").exists():
        splits = json.loads((folder / "dataset_dict.json").read_bytes())["splits"]
        return {split: store for split in splits for store in _saved_stores(folder / split).values()}
    shards = json.loads((folder / "state.json").read_bytes())["_data_files"]
    features = datasets.DatasetInfo.from_directory(str(folder)).features
    return {"": Store.mapped(((folder / shard["filename"]).open("rb") for shard in shards), features)} if shards else {}


def _signature(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in (place / name for place, names in walk(folder) for name in names):
        if path.exists():
            status = path.stat()
            digest.update(ascii((path, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def loaded_stores(source: str | Path, variant: str | None) -> dict[str, Store]:
    """The splits of a Parquet file, a Hub id, or a folder that `load_dataset` or `load_from_disk` opens."""
    path = Path(source).resolve()
    if path.is_file():
        return {"": parquet_store([path])}
    if (path / "state.json").exists() or (path / "dataset_dict.json").exists():
        return _saved_stores(path)
    if path.is_dir():
        # `datasets` knows a folder by its files' names, and would answer with the rows of files since replaced.
        builder = datasets.load_dataset_builder(str(path), variant, description=_signature(path))
        for file in (file for files in (builder.config.data_files or {}).values() for file in files):
            note_read(file)
        if builder.name == "parquet":
            return {
                str(s): parquet_store(files, builder.info.features) for s, files in builder.config.data_files.items()
            }
    else:
        builder = datasets.load_dataset_builder(str(source), variant)
    builder.download_and_prepare()
    files, stores = sorted(Path(builder.cache_dir).glob("*.arrow")), {}
    for split in (split for split, info in builder.info.splits.items() if info.num_examples):
        shard = re.compile(re.escape(f"{builder.dataset_name}-{split}") + r"(-\d+-of-\d+)?")
        stores[split] = Store.mapped((f.open("rb") for f in files if shard.fullmatch(f.stem)), builder.info.features)
    return stores
