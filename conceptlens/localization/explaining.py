"""What `explain` keeps of each batch, and the table and the cards that it makes of that."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from itertools import compress, islice
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from conceptlens.data import Sample
from conceptlens.encoding import ConceptScores, ResumablePass, Scorer
from conceptlens.encoding.compression import Compressor
from conceptlens.encoding.photos import Results
from conceptlens.localization.cards import Cards
from conceptlens.localization.selection import MAX_CONCEPTS, MAX_NAMED, MAX_PHOTOS, ConceptPhotos, Selection
from conceptlens.storage.journal import Chunk
from conceptlens.storage.keys import digest
from conceptlens.storage.tables import table_text
from modeling_chili.modeling_chili import PARTS
from modeling_localizer.concept_grammar import remark
from modeling_localizer.footing import footings
from modeling_localizer.presence import Features, verdict

_NUMBERS = (*PARTS, "probability")
_KINDS = (*_NUMBERS, "present", "reason")
_LARGE_FROM = 1000  # photos, whose whole features would take a later question many seconds to read
_CONCEPT_BLOCK = 1024  # maps exist for this many concepts at a time


class Explainer:
    """Keeps each batch's scores and embeddings. The few maps that the report draws are made at the end."""

    def __init__(self, scorer: Scorer, names: list[str], method: str, work: ResumablePass) -> None:
        self.scorer, self.names, self.method, self.work = scorer, names, method, work
        self.selection = Selection(len(names), len(work.samples))
        self._holding, self._present = torch.zeros(len(names), dtype=torch.long), dict[int, list[str]]()
        self.footings: list[dict[str, Any]] = []
        self.keeps = scorer.encoder.has_room_for(len(work.samples))

    def run(self) -> None:
        scorer, model, encoder = self.scorer, self.scorer.model, self.scorer.encoder
        starts, compressor = range(0, len(self.names), _CONCEPT_BLOCK), Compressor(scorer)
        blocks = [scorer.encode_concepts(self.names[start : start + _CONCEPT_BLOCK]) for start in starts]
        self.footings = [each for block in blocks for each in footings(block, model.config)]
        kind = f"explained {digest(scorer.model_identity, self.names)}"
        needs_pixels = any(any(block.needs_pixels) for block in blocks)
        is_large = not self.keeps or len(self.work.samples) >= _LARGE_FROM
        slim = is_large and not needs_pixels and compressor.has_room_for_scoring(len(self.work.samples), self.keeps)

        def features(samples: list[Sample], pixels: torch.Tensor | None) -> Features:
            if slim:
                return compressor.for_scoring(samples, pixels, self.keeps)
            images = encoder.whole(samples, pixels, self.keeps)
            if not self.keeps:  # else they can be made when they are needed
                compressor.keep(samples, images)
            return images

        def compute(places: list[int], pixels: list[torch.Tensor | None]) -> Results:
            samples = [self.work.samples[at] for at in places]

            def scored(rows: list[int]) -> torch.Tensor:
                images = features(samples, encoder.stacked(pixels))
                outputs = (model.score(images, concepts) for concepts in blocks)
                scores = [torch.stack([output[name].float() for name in _KINDS], -1).flatten(1) for output in outputs]
                return torch.cat([*scores, images.embedding], 1)[rows].cpu()

            table = encoder.cached(kind, samples, scored)
            scores, embeddings = table.tensor_split([len(self.names) * len(_KINDS)], 1)
            return None, {"scores": scores.unflatten(1, (-1, len(_KINDS))).clone(), "embeddings": embeddings.half()}

        read = partial(encoder.unless_cached, [kind, compressor.fine_kind] if slim else [kind])
        with encoder.cache.writing_behind():
            self.work.work(read, compute, "Explaining", kind, self.method)

    def _scores(self, places: list[int], chunk: Chunk) -> ConceptScores:
        return ConceptScores([self.work.samples[at] for at in places], self.names, _KINDS, chunk.tensors["scores"])

    def _count(self, places: list[int], present: torch.Tensor) -> None:
        self._holding += present.sum(0)
        for place, row in zip(places, present, strict=True):
            if place in self.selection.photos:
                self._present[place] = list(compress(self.names, row.tolist()))

    def write_table(self, path: Path) -> None:
        """Write `scores.csv`, and choose what to draw. It has millions of rows, so each name is quoted only once."""

        def quoted(text: str) -> str:
            return table_text([[text, ""]]).removesuffix("\r\n")

        @cache
        def ending(said: str, reason: float, ground: tuple[str, float | None]) -> str:
            found = str(said == "present"), said, self.scorer.localizer.reason(reason, said)
            return table_text([[*found, ground[0], "" if ground[1] is None else ground[1]]])

        cells, line = list(map(quoted, self.names)), "%.8f," * len(_NUMBERS) + "%s"
        grounds = [tuple(each.values()) for each in self.footings]
        with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
            file.write(table_text([["image", "concept", *_NUMBERS, "present", "verdict", "reason", *self.footings[0]]]))
            for places, chunk in self.work:
                scores = self._scores(places, chunk)
                self.selection.add(places, scores["probability"])
                self._count(places, scores["present"].bool())
                columns = [scores[kind].tolist() for kind in _NUMBERS]
                answers = zip(columns[-1], scores["reason"].tolist(), strict=True)
                columns.append([list(map(ending, map(verdict, row), reasons, grounds)) for row, reasons in answers])
                for photo, *rows in zip(scores.photos, *columns, strict=True):
                    image, pairs = quoted(photo.name), zip(cells, zip(*rows, strict=True), strict=True)
                    file.write("".join([image + cell + line % row for cell, row in pairs]))

    def photos(self) -> Iterator[tuple[Sample, torch.Tensor, torch.Tensor, torch.Tensor]]:
        """Each readable photo with its concepts' probabilities, which of them are present, and its embedding."""
        for places, chunk in self.work:
            scores, embeddings = self._scores(places, chunk), chunk.tensors["embeddings"]
            yield from zip(scores.photos, scores["probability"], scores["present"].bool(), embeddings, strict=True)

    def _cards(self, place: int, concepts: list[int], drawn: Cards) -> dict[int, dict[str, Any]]:
        places, chunk = self.work.batch(place // self.work.photos.batch_size)
        sample, cards = self.work.samples[place], {}
        for at, picture in zip(concepts, drawn.pictures(sample, [self.names[at] for at in concepts]), strict=True):
            values = dict(zip(_KINDS, chunk.tensors["scores"][places.index(place), at].tolist(), strict=True))
            about = self.scorer.localizer.finding(values["probability"], values["reason"]) | self.footings[at]
            cards[at] = {"image": sample.shown_name, "concept": self.names[at], "picture": picture, **values, **about}
        return cards

    def _photos_by_concept(self) -> dict[int, ConceptPhotos]:
        drawn, column = self.selection.concepts(), _KINDS.index("probability")
        batches = [(torch.tensor(places), chunk.tensors["scores"][:, drawn, column]) for places, chunk in self.work]
        places, probabilities = map(torch.cat, zip(*batches, strict=True))
        return {at: ConceptPhotos.of(places, each) for at, each in zip(drawn, probabilities.T, strict=True)}

    def findings(self) -> dict[str, object]:
        """After `write_table`: some photos with their best concepts, and the concepts with their own photos."""
        samples, chosen = self.work.samples, self.selection
        by_concept = self._photos_by_concept() if chosen.count > 1 else {}
        wanted = defaultdict(set, {place: set(best) for place, best in chosen.photos.items()})
        for concept, own in by_concept.items():
            for place in own.surest + own.doubtful:
                wanted[place].add(concept)
        drawn = Cards(self.scorer, self.method, many=chosen.count > MAX_PHOTOS)
        progress = tqdm(wanted.items(), "Drawing", unit="image", delay=2, disable=None)
        cards = {place: self._cards(place, sorted(concepts), drawn) for place, concepts in progress}
        rows = {place: [cards[place][concept] for concept in best] for place, best in chosen.photos.items()}
        concepts = [
            {
                "name": self.names[at],
                "surest": [cards[place][at] for place in own.surest],
                "doubtful": [cards[place][at] for place in own.doubtful],
                "holding": [(samples[place].shown_name, probability) for place, probability in own.holding],
            }
            for at, own in by_concept.items()
        ]
        parts = [abs(card[part]) for own in cards.values() for card in own.values() for part in ("object", "context")]
        captions = {at: next((caption.text for caption in samples[at].captions), "") for at in rows}
        photos = [
            {
                "name": samples[at].shown_name,
                "caption": captions[at],
                "picture": rows[at][0]["picture"].image,
                "cards": rows[at],
                "present": self._present[at],
            }
            for at in rows
        ]
        counts: dict[str, object] = {"photo_count": chosen.count, "concept_count": len(self.names)}
        counts["most_named"] = MAX_NAMED
        counts["holding"] = dict(zip(self.names, self._holding.tolist(), strict=True))
        remarks = filter(None, map(remark, self.names))
        counts["remarks"] = list(islice(remarks, MAX_CONCEPTS))
        return {"photos": photos, "concepts": concepts, "scale": max(parts, default=0) or 1, **counts}
