"""The compressed features of a set of photos, in blocks that are read from the cache without opening a photo."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate

import torch

from conceptlens.data import Sample
from conceptlens.encoding.compression import Compressor
from conceptlens.encoding.photos import PhotoPass, Results, ResumablePass
from conceptlens.encoding.scores import Scorer
from conceptlens.storage.journal import Journal
from conceptlens.storage.keys import digest
from modeling_common.images import UnreadableImageError
from modeling_localizer.compressed_features import CompressedFeatures
from modeling_localizer.concept_parser import ParsedConcepts
from modeling_localizer.judging import NO_REASON, unusualness

_BLOCK, _LENDERS = 256, 4  # photos; blocks
_AT_ONCE = 32  # photos, whose features stay in a processor's cache


class PhotoIndex:
    """Every process makes it, and they share the photos that need encoding. `samples` are the readable ones."""

    def __init__(self, scorer: Scorer, samples: Sequence[Sample], photos: PhotoPass, journal: Journal) -> None:
        self.scorer, self._photos, self._journal, self._compressor = scorer, photos, journal, Compressor(scorer)
        self._count, self.keeps = len(samples), scorer.encoder.has_room_for(len(samples))
        size = -(-_BLOCK // photos.batch_size) * photos.batch_size
        self._blocks = [list(samples[start : start + size]) for start in range(0, len(samples), size)]
        versions = [[sample.version() for sample in block] for block in self._blocks]
        self._keys = [f"{scorer.encoder.identity} {self._compressor.kind} block {digest(each)}" for each in versions]
        left_out = list(map(self._left_out, range(len(self._blocks))))
        by_block = zip(*journal.processes.gather(left_out), strict=True)
        lacking = [at for at, by_process in enumerate(by_block) if None in by_process]
        for at, failures in enumerate(left_out):
            if failures and at not in lacking:
                for place, reason in failures.items():
                    photos.skip(self._blocks[at][place], reason, quiet=not journal.processes.is_main)
                self._blocks[at] = [sample for place, sample in enumerate(self._blocks[at]) if place not in failures]

        self._work = ResumablePass(photos, [sample for at in lacking for sample in self._blocks[at]], journal.another())
        settings = scorer.encoder.identity, self._compressor.kind
        with scorer.encoder.cache.writing_behind():
            self._work.work(self._read, self._compress, "Encoding images", *settings)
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
                self._blocks[at][place].preview()
                return None
            except UnreadableImageError as error:
                failures[place] = str(error)
        return None if failures and self._photos.strict else failures

    def _read(self, sample: Sample) -> torch.Tensor | None:
        return self.scorer.encoder.unless_cached([self._compressor.kind], sample)

    def _compress(self, places: list[int], pixels: list[torch.Tensor | None]) -> Results:
        samples = [self._work.samples[at] for at in places]
        return None, {"rows": self._compressor.rows(samples, self.scorer.encoder.stacked(pixels), self.keeps)}

    def _from_journal(self, at: int) -> torch.Tensor:
        chunks = (self._work.batch(index)[1] for index in self._batches[at])
        return torch.cat([chunk.tensors["rows"] for chunk in chunks if chunk.tensors])

    def _keep(self, at: int) -> None:
        places = [place for index in self._batches[at] for place in self._work.checked(index)[0]]
        block, self._blocks[at] = self._blocks[at], [self._work.samples[place] for place in places]
        if places and self._journal.processes.is_main:
            encoder, rows, readable = self.scorer.encoder, self._from_journal(at), set(map(id, self._blocks[at]))
            # A photo's own entry only spares encoding it again when the set changes, so it yields to the block.
            if not encoder.has_room_for(self._count, 2 * rows[0].nbytes):
                encoder.forget(self._compressor.kind, self._blocks[at])
            encoder.cache.put(self._keys[at], rows)
            encoder.cache.put(f"{self._keys[at]} readable", torch.tensor([id(sample) in readable for sample in block]))

    def _block(self, at: int) -> torch.Tensor:
        if at in self._batches:
            return self._from_journal(at)
        if (kept := self.scorer.encoder.cache.get(self._keys[at])) is not None:
            return kept
        batches = self.scorer.encoder.batches(self._blocks[at], "Encoding images")  # the cache has lost it since
        made = torch.cat([self._compressor.rows(batch, None, self.keeps) for batch in batches])
        self.scorer.encoder.cache.put(self._keys[at], made)
        return made

    def _features(self, rows: Sequence[int] | None = None) -> Iterator[CompressedFeatures]:
        """Of all the `samples`, or of some that are given in order."""
        chosen, start = torch.tensor(range(len(self.samples)) if rows is None else rows), 0
        for at, block in enumerate(self._blocks):
            inside = chosen[(chosen >= start) & (chosen < start + len(block))] - start
            start += len(block)
            if len(inside):
                packed = self._block(at) if rows is None else self._block(at)[inside]
                yield from map(self.scorer.localizer.unpack, packed.split(_AT_ONCE))

    def embeddings(self, rows: Sequence[int] | None = None) -> torch.Tensor:
        """(photos, dim). Filled block by block, as small tensors that are kept would pin the memory between them."""
        count = len(self.samples if rows is None else rows)
        table, start = torch.empty(count, self.scorer.encoder.backbone.embedding_size), 0
        for features in self._features(rows):
            table[start : start + len(features.embedding)] = features.embedding
            start += len(features.embedding)
        return table

    def unusual(self, rows: Sequence[int] | None = None) -> torch.Tensor:
        """Which photos show nothing everyday."""
        return torch.cat([unusualness(features).cpu() > 0.5 for features in self._features(rows)])

    def presence(self, concepts: ParsedConcepts, rows: Sequence[int] | None = None) -> torch.Tensor:
        """The localizer's, (photos, concepts). Every process must ask."""
        return self.presence_and_prominence(concepts, rows)[0]

    def presence_and_prominence(
        self, concepts: ParsedConcepts, rows: Sequence[int] | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Both from one reading of the blocks. What was taught has no prominence."""
        localizer, needs_pixels = self.scorer.localizer, torch.tensor(concepts.needs_pixels)
        plain, taught = (concepts.select(mask.nonzero()[:, 0].tolist()) for mask in (~needs_pixels, needs_pixels))
        found = torch.zeros(2, len(self.samples if rows is None else rows), len(needs_pixels))
        if plain.names:
            asked = localizer.presence, localizer.prominence
            parts = [torch.stack([ask(features, plain) for ask in asked]).cpu() for features in self._features(rows)]
            found[..., ~needs_pixels] = torch.cat(parts, 1)
        if taught.names:
            samples = self.samples if rows is None else [self.samples[row] for row in rows]
            found[0][:, needs_pixels] = self._presence_from_pixels(samples, taught)
        return found[0], found[1]

    def doubts(self, concepts: ParsedConcepts) -> list[str]:
        """A sentence for each concept that cannot be judged in most of some evenly spaced photos."""
        plain = concepts.select([at for at, needs in enumerate(concepts.needs_pixels) if not needs])
        if not plain.names:
            return []
        # A block is read whole, so a few of them lend the photos.
        starts = [0, *accumulate(map(len, self._blocks))]
        lenders = range(0, len(self._blocks), -(-len(self._blocks) // _LENDERS))
        lent = [row for at in lenders for row in range(starts[at], starts[at + 1])] or range(len(self.samples))
        localizer, rows = self.scorer.localizer, lent[:: -(-len(lent) // _AT_ONCE)]
        reasons = torch.cat([localizer.judge(features, plain, False)[1].cpu() for features in self._features(rows)])
        usual = reasons.median(0).values.clamp(max=NO_REASON)  # a look-alike is no doubt of the word
        texts = (localizer.reason(number, "unsure") for number in usual.tolist())
        return [f"“{name}” is unsure: {text}" for name, text in zip(plain.names, texts, strict=True) if text]

    def _presence_from_pixels(self, photos: list[Sample], concepts: ParsedConcepts) -> torch.Tensor:
        encoder = self.scorer.encoder
        kind = f"presence {digest(self.scorer.model_identity, concepts.names)}"

        def compute(places: list[int], pixels: list[torch.Tensor | None]) -> Results:
            samples = [photos[at] for at in places]

            def exact(rows: list[int]) -> torch.Tensor:
                features = encoder.whole(samples, encoder.stacked(pixels), self.keeps)
                return self.scorer.localizer.presence(features, concepts)[rows].cpu()

            return None, {"presence": encoder.cached(kind, samples, exact)}

        work = ResumablePass(PhotoPass(self._photos.batch_size, strict=True), photos, self._journal.another())
        work.work(partial(encoder.unless_cached, [kind]), compute, "Finding taught concepts", kind)
        return torch.cat([chunk.tensors["presence"] for _, chunk in work])
