"""The one pass over photos: batching, reading ahead, skipping, progress, resuming and sharing among processes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Generic, TypeVar

import torch
from tqdm.auto import tqdm

from conceptlens.data import Sample
from conceptlens.encoding.identity import model_identity
from conceptlens.messages import InputError, logger
from conceptlens.storage.journal import Chunk, Journal
from conceptlens.storage.processes import pick_device
from conceptlens.storage.turns import give_way
from modeling_common.images import ImagePreparation, UnreadableImageError
from modeling_common.modeling_base import ConceptModel

T = TypeVar("T")
_BATCH, _CUDA_BATCH = 8, 64

Results = tuple[object, Mapping[str, torch.Tensor]]  # JSON facts, and tensors
Compute = Callable[[list[int], torch.Tensor], Results]  # from the photos' places in the data, and their pixels


@dataclass
class Batch(Generic[T]):
    """By their places in the data: what was read of the readable photos, and why the others are not."""

    index: int
    samples: list[Sample] = field(default_factory=list)
    values: dict[int, T] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)

    def __iter__(self) -> Iterator[tuple[Sample, T]]:
        return zip(self.samples, self.values.values(), strict=True)


class PhotoPass:
    """Batches are fixed slices of the data, so the numbers depend on neither interruptions nor processes."""

    def __init__(self, batch_size: int = _BATCH, strict: bool = False) -> None:
        if batch_size < 1:
            raise InputError(f"The batch size must be 1 or more, not {batch_size}.")
        self.batch_size, self.strict = batch_size, strict
        self.skipped: dict[str, str] = {}

    @classmethod
    def on(cls, device: str | None, batch_size: int | None, strict: bool) -> "PhotoPass":
        """By default with batches that keep the device busy."""
        usual = _CUDA_BATCH if pick_device(device).type == "cuda" else _BATCH
        return cls(usual if batch_size is None else batch_size, strict)

    def places(self, samples: Sequence[Sample], index: int) -> range:
        return range(len(samples))[index * self.batch_size : (index + 1) * self.batch_size]

    def count(self, samples: Sequence[Sample]) -> int:
        return -(-len(samples) // self.batch_size)

    def loop(
        self, samples: Sequence[Sample], read: Callable[[Sample], T], task: str, only: Sequence[int] | None = None
    ) -> Iterator[Batch[T]]:
        """Every batch, or those in `only`, each read while the one before is in use."""
        indices = range(self.count(samples)) if only is None else only
        total = sum(len(self.places(samples, index)) for index in indices)
        with (
            ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool,
            tqdm(total=total, desc=task, unit="image", delay=2, disable=None) as progress,
        ):
            started = ({at: pool.submit(read, samples[at]) for at in self.places(samples, i)} for i in indices)
            last: dict[int, Future[T]] = {}
            for index, (futures, _) in zip(indices, pairwise(chain(started, [last])), strict=True):
                batch: Batch[T] = Batch(index)
                for place, future in futures.items():
                    try:
                        batch.values[place] = future.result()
                        batch.samples.append(samples[place])
                    except UnreadableImageError as error:
                        if self.strict or len(samples) == 1:
                            raise
                        batch.failures[place] = str(error)
                        self.skip(samples[place], str(error))
                give_way()
                yield batch
                progress.update(len(futures))

    def skip(self, sample: Sample, reason: str, quiet: bool = False) -> None:
        if not quiet and sample.name not in self.skipped:
            logger.warning("Skipped %s: %s", sample.name, reason)
        self.skipped.pop(sample.name, None)  # so that a pass in the data's order leaves them in that order
        self.skipped[sample.name] = reason

    def require_some(self, samples: Sequence[Sample]) -> None:
        if samples and all(sample.name in self.skipped for sample in samples):
            raise InputError(f"None of the {len(samples)} images could be read. {self.skipped[samples[0].name]}")

    def batches(self, samples: Sequence[Sample], read: Callable[[Sample], T], task: str) -> Iterator[Batch[T]]:
        """The batches that hold a readable photo, of which there must be one."""
        yield from (batch for batch in self.loop(samples, read, task) if batch.samples)
        self.require_some(samples)

    def pixels(
        self, samples: Sequence[Sample], preparation: ImagePreparation, task: str
    ) -> Iterator[tuple[list[Sample], torch.Tensor]]:
        for batch in self.batches(samples, lambda sample: sample.pixels(preparation), task):
            yield batch.samples, torch.stack([pixels for _, pixels in batch])


def _content(sample: Sample, was_unreadable: bool) -> str | None:
    """The content's hash, or None for an unreadable image. Only one that failed before is decoded."""
    try:
        if was_unreadable:
            sample.preview()
        return sample.content_hash()
    except UnreadableImageError:
        return None


@dataclass
class ResumablePass:
    """A pass whose results go into a journal. A chunk's inputs are each photo's name, hash and failure."""

    photos: PhotoPass
    samples: Sequence[Sample]
    journal: Journal

    def _is_done(self, index: int) -> bool:
        chunk, samples = self.journal.get(index), [self.samples[at] for at in self.photos.places(self.samples, index)]
        if chunk is None or [name for name, _, _ in chunk.inputs] != [sample.name for sample in samples]:
            return False
        recorded = [content for _, content, _ in chunk.inputs]
        if self.photos.strict and None in recorded:
            return False
        return all(_content(sample, then is None) == then for sample, then in zip(samples, recorded, strict=True))

    def run(self, model: ConceptModel, compute: Compute, task: str, *settings: object) -> None:
        """Compute this process's missing batches, and wait for the others'. `settings` are all that `compute` uses."""

        def read(sample: Sample) -> torch.Tensor:
            return sample.pixels(model.config.preparation)

        self.work(read, lambda at, pixels: compute(at, torch.stack(pixels)), task, model_identity(model), settings)

    def work(
        self,
        read: Callable[[Sample], T],
        compute: Callable[[list[int], list[T]], Results],
        task: str,
        *settings: object,
    ) -> None:
        """`run`, on whatever is `read` of each photo. Here `settings` name the model too."""

        def hashed(sample: Sample) -> tuple[str, T]:
            return sample.content_hash(), read(sample)

        photos, samples = self.photos, self.samples
        share = self.journal.begin(photos.count(samples), task, photos.batch_size, settings)
        checked = tqdm(share, desc="Checking finished work", unit="batch", delay=2, disable=None)
        for batch in photos.loop(samples, hashed, task, [index for index in checked if not self._is_done(index)]):
            hashes, places = {at: value[0] for at, value in batch.values.items()}, photos.places(samples, batch.index)
            chunk = Chunk([[samples[at].name, hashes.get(at), batch.failures.get(at)] for at in places])
            if hashes:
                chunk.facts, chunk.tensors = compute(list(hashes), [value for _, (_, value) in batch])
            self.journal.put(batch.index, chunk)
        self.journal.join()

    def batch(self, index: int) -> tuple[list[int], Chunk]:
        """A batch's readable places, and its results."""
        chunk, places = self.journal.read(index), self.photos.places(self.samples, index)
        return [at for at, (_, content, _) in zip(places, chunk.inputs, strict=True) if content], chunk

    def checked(self, index: int) -> tuple[list[int], Chunk]:
        """`batch`, which also completes `skipped` with what other runs and processes met."""
        readable, chunk = self.batch(index)
        for place, (_, content, reason) in zip(self.photos.places(self.samples, index), chunk.inputs, strict=True):
            if content is None:
                self.photos.skip(self.samples[place], reason, quiet=not self.journal.processes.is_main)
        return readable, chunk

    def __iter__(self) -> Iterator[tuple[list[int], Chunk]]:
        """Every `checked` batch that has results."""
        batches = map(self.checked, range(self.photos.count(self.samples)))
        yield from ((readable, chunk) for readable, chunk in batches if readable)
        self.photos.require_some(self.samples)
