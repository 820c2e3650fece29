"""The sketches of a set of photos, in blocks that are read from the cache without opening a photo."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import torch

from conceptlens.data import Sample
from conceptlens.encoding.photos import KeptPass, PhotoPass, Results
from conceptlens.encoding.scores import Scorer
from conceptlens.encoding.sketches import Sketcher
from conceptlens.storage.journal import Journal
from conceptlens.storage.keys import digest
from modeling_common.images import UnreadableImageError

_BLOCK = 256  # photos


class PhotoIndex:
    """Every process makes it, and they share the photos that need encoding. `samples` are the readable ones."""

    def __init__(self, scorer: Scorer, samples: Sequence[Sample], photos: PhotoPass, journal: Journal) -> None:
        self.scorer, self._photos, self._journal, self._sketcher = scorer, photos, journal, Sketcher(scorer)
        self.keeps = scorer.encoder.has_room_for(len(samples))
        size = -(-_BLOCK // photos.batch_size) * photos.batch_size
        self._blocks = [list(samples[start : start + size]) for start in range(0, len(samples), size)]
        versions = [[sample.version() for sample in block] for block in self._blocks]
        self._keys = [f"{scorer.encoder.identity} {self._sketcher.kind} block {digest(each)}" for each in versions]
        left_out = list(map(self._left_out, range(len(self._blocks))))
        lacking = sorted(
            {at for theirs in journal.processes.gather(left_out) for at, why in enumerate(theirs) if why is None}
        )
        for at, failures in enumerate(left_out):
            if failures and at not in lacking:
                for place, reason in failures.items():
                    photos.skip(self._blocks[at][place], reason, quiet=not journal.processes.is_main)
                self._blocks[at] = [sample for place, sample in enumerate(self._blocks[at]) if place not in failures]

        self._work = KeptPass(photos, [sample for at in lacking for sample in self._blocks[at]], journal.another())
        self._work.work(self._read, self._sketch, "Encoding images", scorer.encoder.identity, self._sketcher.kind)
        self._batches, count = dict[int, range](), size // photos.batch_size
        for number, at in enumerate(lacking):
            self._batches[at] = range(photos.count(self._work.samples))[number * count : (number + 1) * count]
            self._keep(at)
        photos.require_some(samples)
        self.samples = [sample for block in self._blocks for sample in block]

    def _left_out(self, at: int) -> dict[int, str] | None:
        """Why a cached block lacks some of its photos, which are tried again. None if it has to be made."""
        cache, failures = self.scorer.encoder.cache, {}
        if self._keys[at] not in cache or (readable := cache.get(f"{self._keys[at]} readable")) is None:
            return None
        for place in (~readable).nonzero().flatten().tolist():
            try:
                self._blocks[at][place].open()
                return None
            except UnreadableImageError as error:
                failures[place] = str(error)
        return None if failures and self._photos.strict else failures

    def _read(self, sample: Sample) -> torch.Tensor | None:
        return self.scorer.encoder.unless_cached(self._sketcher.kind, sample)

    def _sketch(self, places: list[int], pixels: list[torch.Tensor | None]) -> Results:
        samples = [self._work.samples[at] for at in places]
        return None, {"sketches": self._sketcher.sketches(samples, self.scorer.encoder.stacked(pixels), self.keeps)}

    def _from_journal(self, at: int) -> torch.Tensor:
        chunks = (self._work.batch(index)[1] for index in self._batches[at])
        return torch.cat([chunk.tensors["sketches"] for chunk in chunks if chunk.tensors])

    def _keep(self, at: int) -> None:
        places = [place for index in self._batches[at] for place in self._work.checked(index)[0]]
        block, self._blocks[at] = self._blocks[at], [self._work.samples[place] for place in places]
        if places and self._journal.processes.is_main:
            cache, readable = self.scorer.encoder.cache, set(map(id, self._blocks[at]))
            cache.put(self._keys[at], self._from_journal(at))
            cache.put(f"{self._keys[at]} readable", torch.tensor([id(sample) in readable for sample in block]))

    def _sketches(self, at: int) -> torch.Tensor:
        if at in self._batches:
            return self._from_journal(at)
        if (kept := self.scorer.encoder.cache.get(self._keys[at])) is not None:
            return kept
        batches = self.scorer.encoder.batches(self._blocks[at], "Encoding images")  # the cache has lost it since
        made = torch.cat([self._sketcher.sketches(batch, None, self.keeps) for batch in batches])
        self.scorer.encoder.cache.put(self._keys[at], made)
        return made

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (self._sketches(at) for at, block in enumerate(self._blocks) if block)

    def matches(self, texts: torch.Tensor, rows: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
        """Of some of the `samples`, given in order: the probabilities of texts taken whole, and their embeddings."""
        chosen, start, found = torch.tensor(rows), 0, []
        for at, block in enumerate(self._blocks):
            if len(inside := chosen[(chosen >= start) & (chosen < start + len(block))] - start):
                sketches = self._sketches(at)[inside]
                found.append((self._sketcher.chances(sketches, texts), self._sketcher.embeddings(sketches)))
            start += len(block)
        return torch.cat([chances for chances, _ in found]), torch.cat([embeddings for _, embeddings in found])

    def embeddings(self) -> Iterator[torch.Tensor]:
        return chain.from_iterable(map(self._sketcher.embeddings, self))

    def chances(self, concepts: Sequence[str], ranking: bool = False) -> torch.Tensor:
        """(samples, concepts): the probability that each is present. Every process must ask."""
        wording, finder = self.scorer.wording(concepts), self._sketcher.finder
        if not finder._columns([claim.thing for reading in wording.readings for claim in reading.claims]):
            return torch.cat([self._sketcher.chances(sketches, wording, ranking) for sketches in self])

        # What was taught is found by the guide, in pixels that no sketch holds.
        encoder = self.scorer.encoder
        kind = f"chances {digest(self.scorer.model_identity, list(concepts))}"

        def compute(places: list[int], pixels: list[torch.Tensor | None]) -> Results:
            samples, prepared = [self.samples[at] for at in places], encoder.stacked(pixels)

            def exact(rows: list[int]) -> torch.Tensor:
                images = encoder.whole(samples, prepared, self.keeps)
                return finder.log_chances(images, wording)[rows, :, 0].exp()

            return None, {"chances": encoder.remembered(kind, samples, exact)}

        work = KeptPass(PhotoPass(self._photos.batch_size, strict=True), self.samples, self._journal.another())
        work.work(partial(encoder.unless_cached, kind), compute, "Finding taught concepts", kind)
        return torch.cat([chunk.tensors["chances"] for _, chunk in work])
