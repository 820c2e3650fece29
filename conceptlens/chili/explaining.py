"""What `explain` keeps of each batch, and the table and the cards that it makes of that."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from tqdm.auto import tqdm

from conceptlens.chili.selection import MAX_CONCEPTS, MAX_PHOTOS, Selection
from conceptlens.data import Sample
from conceptlens.data.pictures import Picture, thumbnail
from conceptlens.encoding import ConceptScores, KeptPass, Scorer
from conceptlens.encoding.identity import model_identity
from conceptlens.storage.journal import Chunk
from conceptlens.storage.keys import digest
from conceptlens.storage.tables import table_text
from modeling_chili.modeling_chili import PARTS, map_of
from modeling_chili.presence import verdict
from modeling_chili.sharpening import resized
from modeling_chili.views import TILED_FROM
from modeling_chili.wording import remark

_KEPT_SIDE = 224
_KINDS = (*PARTS, "probability", "present")
_CONCEPT_BLOCK = 1024  # maps exist for this many concepts at a time


def untiled(image: Image.Image) -> Image.Image:
    """Small enough for its sharp maps to be made in one view."""
    return thumbnail(image, TILED_FROM - 1) if max(image.size) >= TILED_FROM else image


class Explainer:
    """Keeps all of a batch's scores, and only the maps that the report may draw. Sharp ones are made at the end.

    A photo that ends among a concept's best was among the best so far in whichever process scored it.
    """

    def __init__(self, scorer: Scorer, names: list[str], method: str, work: KeptPass) -> None:
        self.scorer, self.names, self.method, self.work = scorer, names, method, work
        self.selection = Selection(len(names), len(work.samples))

    def run(self) -> None:
        model, samples = self.scorer.model, self.work.samples
        lists = [self.names[start : start + _CONCEPT_BLOCK] for start in range(0, len(self.names), _CONCEPT_BLOCK)]
        blocks = [(names, self.scorer.worded(names), Selection(len(names), len(samples))) for names in lists]

        def compute(places: list[int], pixels: torch.Tensor) -> tuple[None, dict[str, torch.Tensor]]:
            """No facts, but the `scores`, and `maps` for the (concept, photo) pairs where `drawn` is true."""
            images, values, drawn, maps = model.encode_images(pixels), [], [], []
            for names, concepts, selection in blocks:
                output = model.locate(images, concepts)
                scores = ConceptScores.of([samples[at] for at in places], names, {k: output[k] for k in _KINDS})
                values.append(scores.values)
                if self.method != "sharp":
                    drawn.append(selection.add(places, scores["probability"]).T)
                    maps.append(output[map_of(self.method)].transpose(0, 1)[drawn[-1].to(model.device)].cpu())
            kept = {"drawn": torch.cat(drawn), "maps": torch.cat(maps)} if maps else {}
            return None, {"scores": torch.cat(values, 1), **kept}

        self.work.run(model, compute, "Explaining", self.names, self.scorer.template, self.method)

    def _scores(self, places: list[int], chunk: Chunk) -> ConceptScores:
        return ConceptScores([self.work.samples[at] for at in places], self.names, _KINDS, chunk.tensors["scores"])

    def write_table(self, path: Path) -> None:
        """Write `scores.csv`, and choose what to draw. It has millions of rows, so each name is quoted only once."""

        def quoted(text: str) -> str:
            return table_text([[text, ""]]).removesuffix("\r\n")

        cells, line = list(map(quoted, self.names)), "%.8f," * (len(_KINDS) - 1) + "%s,%s\r\n"
        with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
            file.write(table_text([["image", "concept", *_KINDS, "verdict"]]))
            for places, chunk in self.work:
                scores = self._scores(places, chunk)
                self.selection.add(places, scores["probability"])
                columns = [*(scores[kind].tolist() for kind in _KINDS[:-1]), scores["present"].bool().tolist()]
                columns.append([list(map(verdict, row)) for row in columns[-2]])
                for photo, *rows in zip(scores.photos, *columns, strict=True):
                    image, pairs = quoted(photo.name), zip(cells, zip(*rows, strict=True), strict=True)
                    file.write("".join([image + cell + line % row for cell, row in pairs]))

    def present(self) -> Iterator[tuple[Sample, dict[int, float]]]:
        """Each readable photo, with the probabilities of the concepts that are present in it."""
        for places, chunk in self.work:
            scores = self._scores(places, chunk)
            for photo, chances, present in zip(scores.photos, scores["probability"], scores["present"], strict=True):
                yield photo, {at: float(chances[at]) for at in present.nonzero().flatten().tolist()}

    def _sharp_maps(self, sample: Sample, image: Image.Image, concepts: list[int], identity: str) -> list[torch.Tensor]:
        """From the cache where they were drawn before. Many large photos are not tiled, as a card is small."""
        scorer, many = self.scorer, self.selection.count > MAX_PHOTOS
        image = untiled(image) if many else image
        keys = [f"{sample.content_hash()} {self.names[concept]}" for concept in concepts]

        def compute(rows: list[int]) -> Iterator[torch.Tensor]:
            maps = scorer.model.sharp_maps(image, scorer.worded([self.names[concepts[row]] for row in rows]))
            return (resized(heat.flatten(), _KEPT_SIDE).view(_KEPT_SIDE, -1).half() for heat in maps)

        return list(scorer.encoder.remembered(f"sharp {digest(identity, scorer.template, many)}", keys, compute))

    def _cards(self, place: int, concepts: list[int], identity: str) -> dict[int, dict[str, Any]]:
        places, chunk = self.work.batch(place // self.work.photos.batch_size)
        model, row = self.scorer.model, places.index(place)
        image = (sample := self.work.samples[place]).open()
        small = thumbnail(image)
        if self.method == "sharp":
            drawings = model.draw_all(self._sharp_maps(sample, image, concepts, identity), small, self.method)
        elif (drawn := chunk.tensors["drawn"])[concepts, row].all():
            grids = (chunk.tensors["maps"][drawn[:at].sum() + drawn[at, :row].sum()] for at in concepts)
            drawings = (model.draw(grid, small, self.method) for grid in grids)
        else:  # it was outranked by a photo that changed before the run resumed
            drawings = self.scorer.drawings(image, [self.names[at] for at in concepts], self.method, onto=small)
        cards = {}
        for at, drawing in zip(concepts, drawings, strict=True):
            values = dict(zip(_KINDS, chunk.tensors["scores"][row, at].tolist(), strict=True))
            about = {"image": sample.name, "concept": self.names[at], "verdict": verdict(values["probability"])}
            cards[at] = {**about, "picture": Picture(small, *drawing), **values}
        return cards

    def findings(self) -> dict[str, object]:
        """After `write_table`: some photos with their best concepts, and the concepts with their best photos."""
        samples, chosen, model = self.work.samples, self.selection, self.scorer.model
        top_photos = chosen.top_photos() if chosen.count > 1 else {}
        wanted = defaultdict(set, {place: set(best) for place, best in chosen.photos.items()})
        for concept, place in ((concept, place) for concept, best in top_photos.items() for place in best):
            wanted[place].add(concept)
        identity = (
            digest(model_identity(model), model._loaded_guide().identity.fingerprint) if self.method == "sharp" else ""
        )
        progress = tqdm(wanted.items(), "Drawing", unit="image", delay=2, disable=None)
        cards = {place: self._cards(place, sorted(concepts), identity) for place, concepts in progress}
        rows = {place: [cards[place][concept] for concept in best] for place, best in chosen.photos.items()}
        concepts = [[cards[place][concept] for place in best] for concept, best in top_photos.items()]
        parts = [
            abs(card[part]) for row in (*concepts, *rows.values()) for card in row for part in ("object", "context")
        ]
        captions = {at: next((caption.text for caption in samples[at].captions), "") for at in rows}
        photos = [
            {
                "name": samples[at].name,
                "caption": captions[at],
                "picture": rows[at][0]["picture"].image,
                "cards": rows[at],
            }
            for at in rows
        ]
        counts: dict[str, object] = {"photo_count": chosen.count, "concept_count": len(self.names)}
        remarks = filter(None, (remark(name, model.config.presence_version > 1) for name in self.names))
        counts["remarks"] = list(islice(remarks, MAX_CONCEPTS))
        return {"photos": photos, "concepts": concepts, "scale": max(parts, default=0) or 1, **counts}
