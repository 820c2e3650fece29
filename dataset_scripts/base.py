"""What our `datasets` builders share: their options, their splits, and rows that do not depend on the workers."""

import io
import logging
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import datasets
import numpy as np
from PIL import Image

logger = logging.getLogger("conceptlens.datasets")
T = TypeVar("T")

_MOST_WORKERS = 256


class Builder(datasets.GeneratorBasedBuilder):
    """A builder whose `size` counts the rows of all splits together. Other keywords are those of `datasets`.

    A subclass lists each split's `items` once, then turns each item into a `row`, perhaps in another process.
    """

    DEFAULT_WRITER_BATCH_SIZE = 100  # also the parquet row group, which a streaming reader holds in memory
    TITLE: ClassVar[str]
    ABOUT: ClassVar[str]
    CREDITS: ClassVar[str]

    def __init__(
        self,
        *,
        config_name: str | None = None,
        source: str | Path | None = None,
        size: int | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        variants = self.variants()
        if config_name is not None and config_name not in variants:
            raise ValueError(f"{self.TITLE} has no variant '{config_name}'. Choose from: {', '.join(variants)}.")
        if size is not None and (not isinstance(size, int) or size < 1):
            raise ValueError(f"size must be a whole number of rows, 1 or more, not {size!r}.")
        if not isinstance(seed, int) or seed < 0:
            raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}.")
        self.source, self.size, self.seed = source, size, seed
        self.facts: dict[str, Any] = {"seed": seed}
        # The cache's key sees neither our options nor the source's content, so no two builders may share one.
        super().__init__(config_name=config_name or variants[0], hash=uuid.uuid4().hex, **options)

    @classmethod
    def variants(cls) -> list[str]:
        """The variants' names, the default first."""
        return [config.name for config in cls.BUILDER_CONFIGS]

    def features(self) -> datasets.Features:
        raise NotImplementedError

    def items(self) -> Mapping[str, Sequence[Any]]:
        raise NotImplementedError

    def row(self, split: str, item: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(description=self.ABOUT, citation=self.CREDITS, features=self.features())

    def _split_generators(self, dl_manager: datasets.DownloadManager) -> list[datasets.SplitGenerator]:
        splits = []
        for split, items in self.items().items():
            step = -(-len(items) // _MOST_WORKERS)
            if items:  # `datasets` deals a list out to its workers in order
                chunks = [(start, items[start : start + step]) for start in range(0, len(items), step)]
                splits.append(datasets.SplitGenerator(split, {"split": split, "chunks": chunks}))
        if not splits:
            raise ValueError(f"'{self.source}' gives no {self.TITLE} rows. Check that its images and labels are there.")
        return splits

    def _generate_examples(
        self, split: str, chunks: list[tuple[int, Sequence[Any]]]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        for start, items in chunks:
            for position, item in enumerate(items, start):
                yield position, self.row(split, item)


def split_sizes(total: int, weights: Mapping[str, float]) -> dict[str, int]:
    """Divide `total` rows in proportion, by largest remainder, leaving no split empty while there are enough."""
    exact = {split: total * weight / sum(weights.values()) for split, weight in weights.items() if weight}
    sizes = {split: int(share + 1e-9) for split, share in exact.items()}
    for split in sorted(exact, key=lambda split: sizes[split] - exact[split])[: total - sum(sizes.values())]:
        sizes[split] += 1
    for split in sizes:
        largest = max(sizes, key=sizes.__getitem__)
        if sizes[split] == 0 and sizes[largest] > 1:
            sizes[split], sizes[largest] = 1, sizes[largest] - 1
    return sizes


def subsample(splits: Mapping[str, Sequence[T]], size: int | None, seed: int) -> dict[str, Sequence[T]]:
    """A seeded choice of `size` items over all splits, in their original order."""
    counts = {split: len(items) for split, items in splits.items()}
    if size is None or size >= sum(counts.values()):
        if size is not None and size > sum(counts.values()) > 0:
            logger.warning("%d rows were asked for, but the source gives only %d.", size, sum(counts.values()))
        return dict(splits)
    rng = np.random.default_rng(seed)
    return {
        split: [splits[split][i] for i in np.sort(rng.choice(counts[split], count, replace=False))]
        for split, count in split_sizes(size, counts).items()
    }


def in_splits(items: Sequence[T], split_of: Callable[[T], str]) -> dict[str, list[T]]:
    """The items grouped by split, in the usual order of the splits."""
    splits: dict[str, list[T]] = {"train": [], "validation": [], "test": []}
    for item in items:
        splits[split_of(item)].append(item)
    return splits


def hashed_split(key: object) -> str:
    """For data with no split of its own: 80% train, 10% validation, 10% test, whatever else is in the source."""
    return {8: "validation", 9: "test"}.get(zlib.crc32(str(key).encode()) % 10, "train")


def png(pixels: np.ndarray) -> dict[str, Any]:
    """An RGB array or a boolean mask as the value of an `Image` column."""
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG")
    return {"bytes": encoded.getvalue(), "path": None}
