"""The small pictures of a report, each a photo with one concept's map."""

from collections.abc import Iterator, Sequence

import torch
from PIL import Image

from conceptlens.data import Sample
from conceptlens.data.pictures import Picture, thumbnail
from conceptlens.encoding import Scorer
from conceptlens.storage.keys import digest
from modeling_chili.modeling_chili import map_of
from modeling_chili.sharpening import resized
from modeling_chili.views import TILED_FROM

_KEPT_SIDE = 224


def untiled(image: Image.Image) -> Image.Image:
    """Small enough for its sharp maps to be made in one view."""
    return thumbnail(image, TILED_FROM - 1) if max(image.size) >= TILED_FROM else image


class Cards:
    """Maps come from the cache where they were drawn before. Of `many` photos, large ones are not tiled."""

    def __init__(self, scorer: Scorer, method: str, many: bool = True) -> None:
        self.scorer, self.method, self.many = scorer, method, many
        guide = scorer.model._loaded_guide().identity.fingerprint if method == "sharp" else ""
        self._kind = f"{method} {digest(scorer.model_identity, guide, many)}"

    @torch.no_grad()
    def pictures(self, sample: Sample, concepts: Sequence[str]) -> list[Picture]:
        scorer, model, image = self.scorer, self.scorer.model, sample.open()

        def compute(rows: list[int]) -> Iterator[torch.Tensor]:
            worded, encoded = scorer.worded([concepts[row] for row in rows]), scorer.encoder.whole([sample])
            if self.method != "sharp":
                return iter(model.locate(encoded, worded)[map_of(self.method)][0].cpu().clone())
            maps = model.sharp_maps(untiled(image) if self.many else image, worded, encoded)
            return (resized(heat.flatten(), _KEPT_SIDE).view(_KEPT_SIDE, -1).half() for heat in maps)

        maps = scorer.encoder.remembered(self._kind, [f"{sample.content_hash()} {name}" for name in concepts], compute)
        small = thumbnail(image)
        return [Picture(small, *drawing) for drawing in model.draw_all(list(maps), small, self.method)]
