"""The small pictures of a report, each a photo with one concept's map."""

from collections.abc import Sequence

import torch
from PIL import Image

from conceptlens.data import Sample
from conceptlens.data.pictures import Picture, thumbnail
from conceptlens.encoding import Scorer
from conceptlens.storage.keys import digest
from conceptlens.storage.turns import give_way
from modeling_localizer.tiling import TILED_FROM


def untiled(image: Image.Image) -> Image.Image:
    """Small enough for its maps to be made in one view."""
    return thumbnail(image, TILED_FROM - 1) if max(image.size) >= TILED_FROM else image


class Cards:
    """Maps come from the cache where they were drawn before. Of `many` photos, large ones are not tiled."""

    def __init__(self, scorer: Scorer, method: str | None = None, many: bool = True) -> None:
        self.scorer, self.method, self.many = scorer, scorer.localizer.map_method(method), many
        self._kind = f"{self.method.name} {digest(scorer.model_identity, self.method.load(), many)}"

    @torch.no_grad()
    def pictures(self, sample: Sample, concepts: Sequence[str]) -> list[Picture]:
        give_way()
        scorer, image = self.scorer, sample.preview(TILED_FROM // 2) if self.many else sample.open()

        def compute(rows: list[int]) -> list[torch.Tensor]:
            parsed, features = scorer.parsed([concepts[row] for row in rows]), scorer.encoder.whole([sample])
            maps = self.method.maps(untiled(image) if self.many else image, features, parsed)
            return list(map(self.method.compact, maps))

        maps = scorer.encoder.cached(self._kind, [f"{sample.content_hash()} {name}" for name in concepts], compute)
        small = thumbnail(image)
        return [Picture(small, *drawing) for drawing in self.method.draw(maps, small)]
