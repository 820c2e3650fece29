"""What `explain` keeps of each batch, and the table and the cards that it makes of that."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from conceptlens.chili.selection import Selection
from conceptlens.data.pictures import Picture, thumbnail
from conceptlens.encoding import ConceptScores, KeptPass, Scorer
from conceptlens.storage.journal import Chunk
from conceptlens.storage.tables import table_text
from modeling_chili.modeling_chili import PARTS, map_of

_KINDS = (*PARTS, "probability", "present")
_CONCEPT_BLOCK = 1024  # maps exist for this many concepts at a time


class Explainer:
    """Keeps all of a batch's scores, and only the maps that the report may draw.

    A photo that ends among a concept's best was among the best so far in whichever process scored it.
    """

    def __init__(self, scorer: Scorer, names: list[str], method: str, work: KeptPass) -> None:
        self.scorer, self.names, self.method, self.work = scorer, names, method, work
        self.selection = Selection(len(names), len(work.samples))

    def run(self) -> None:
        model, samples = self.scorer.model, self.work.samples
        lists = [self.names[start : start + _CONCEPT_BLOCK] for start in range(0, len(self.names), _CONCEPT_BLOCK)]
        blocks = [(names, self.scorer.concepts(names), Selection(len(names), len(samples))) for names in lists]

        def compute(places: list[int], pixels: torch.Tensor) -> tuple[None, dict[str, torch.Tensor]]:
            """No facts, but the `scores`, and `maps` for the (concept, photo) pairs where `drawn` is true."""
            images, values, drawn, maps = model.encode_images(pixels), [], [], []
            for names, concepts, selection in blocks:
                output = model.locate(images, concepts)
                scores = ConceptScores.of([samples[at] for at in places], names, {k: output[k] for k in _KINDS})
                values.append(scores.values)
                drawn.append(selection.add(places, scores["probability"]).T)
                maps.append(output[map_of(self.method)].transpose(0, 1)[drawn[-1].to(model.device)].cpu())
            return None, {"scores": torch.cat(values, 1), "drawn": torch.cat(drawn), "maps": torch.cat(maps)}

        self.work.run(model, compute, "Explaining", self.names, self.scorer.template, self.method)

    def _scores(self, places: list[int], chunk: Chunk) -> ConceptScores:
        return ConceptScores([self.work.samples[at] for at in places], self.names, _KINDS, chunk.tensors["scores"])

    def write_table(self, path: Path) -> None:
        """Write `scores.csv`, and choose what to draw. It has millions of rows, so each name is quoted only once."""

        def quoted(text: str) -> str:
            return table_text([[text, ""]]).removesuffix("\r\n")

        cells, line = list(map(quoted, self.names)), "%.8f," * (len(_KINDS) - 1) + "%s\r\n"
        with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
            file.write(table_text([["image", "concept", *_KINDS]]))
            for places, chunk in self.work:
                scores = self._scores(places, chunk)
                self.selection.add(places, scores["probability"])
                columns = [*(scores[kind].tolist() for kind in _KINDS[:-1]), scores["present"].bool().tolist()]
                for photo, *rows in zip(scores.photos, *columns, strict=True):
                    image, pairs = quoted(photo.name), zip(cells, zip(*rows, strict=True), strict=True)
                    file.write("".join([image + cell + line % row for cell, row in pairs]))

    def _card(self, place: int, concept: int, image: Image.Image) -> dict[str, Any]:
        places, chunk = self.work.batch(place // self.work.photos.batch_size)
        model, row, drawn = self.scorer.model, places.index(place), chunk.tensors["drawn"]
        sample, name = self.work.samples[place], self.names[concept]
        if drawn[concept, row]:
            grid = chunk.tensors["maps"][drawn[:concept].sum() + drawn[concept, :row].sum()]
        else:  # it was outranked by a photo that changed before the run resumed
            output = model(self.scorer.encoder.pixels([sample]), concepts=self.scorer.concepts([name]))
            grid = output[map_of(self.method)][0, 0]
        values = dict(zip(_KINDS, chunk.tensors["scores"][row, concept].tolist(), strict=True))
        picture = Picture(image, *model.draw(grid, image, self.method))
        return {"image": sample.name, "concept": name, "picture": picture, **values}

    def findings(self) -> dict[str, object]:
        """After `write_table`: some photos with their best concepts, and the concepts with their best photos."""
        samples, chosen = self.work.samples, self.selection
        small = cache(lambda place: thumbnail(samples[place].open()))
        rows = {place: [self._card(place, c, small(place)) for c in best] for place, best in chosen.photos.items()}
        top_photos = chosen.top_photos() if chosen.count > 1 else {}
        concepts = [[self._card(place, c, small(place)) for place in best] for c, best in top_photos.items()]
        parts = [
            abs(card[part]) for row in (*concepts, *rows.values()) for card in row for part in ("object", "context")
        ]
        captions = {at: next((caption.text for caption in samples[at].captions), "") for at in rows}
        photos = [
            {"name": samples[at].name, "caption": captions[at], "picture": small(at), "cards": rows[at]} for at in rows
        ]
        counts = {"photo_count": chosen.count, "concept_count": len(self.names)}
        return {"photos": photos, "concepts": concepts, "scale": max(parts, default=0) or 1, **counts}
