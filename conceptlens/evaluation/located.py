"""A CHILI model's outputs, computed in batches and handed to the experiments as scorers and localisers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from conceptlens.data import Sample
from conceptlens.encoding import PhotoPass, Scorer
from modeling_chili import ChiliModel, ChiliOutput
from modeling_chili.decomposition import EncodedConcepts
from modeling_chili.modeling_chili import PATCH_METHODS, map_of
from modeling_chili.refinement import EncodedImages
from modeling_common.backbone import ImageTrace

_LARGEST_DRAWING = 640  # maps are judged at 224 pixels, so larger photos would only cost time


@dataclass
class Located:
    """One photo's row of an output. The methods take `(image, concepts)` like a user's, and ignore `image`."""

    sample: Sample
    image: Image.Image
    model: ChiliModel
    output: ChiliOutput
    row: int
    columns: dict[str, int]
    head_scores: torch.Tensor  # (concepts, layers * heads)
    sharp_maps: Callable[[Image.Image, list[str]], list[torch.Tensor]] | None

    def _of(self, name: str, concepts: list[str]) -> torch.Tensor:
        return self.output[name][self.row, [self.columns[concept] for concept in concepts]]

    def scores(self, _image: Image.Image, concepts: list[str], spurious: list[int] | None = None) -> dict[str, Any]:
        """With `spurious` heads, also locate-then-correct's score. Their mean is left out, as it changes no ranking."""
        scores = {"plain": self._of("score", concepts)}
        scores |= {name: self._of(name, concepts) for name in ("object", "context", "register")}
        if spurious is not None:
            ablated = self.head_scores[[self.columns[concept] for concept in concepts]][:, spurious]
            scores["locate_then_correct"] = scores["plain"] - ablated.sum(1)
        return {**scores, "probability": self._of("probability", concepts)}

    def grids(self, _image: Image.Image, concepts: list[str]) -> dict[str, np.ndarray]:
        return {method: self._of(map_of(method), concepts).cpu().numpy() for method in PATCH_METHODS}

    def drawings(self, _image: Image.Image, concepts: list[str]) -> dict[str, list[tuple[np.ndarray, np.ndarray]]]:
        image = self.image
        if max(image.size) > _LARGEST_DRAWING:
            image = ImageOps.contain(image, (_LARGEST_DRAWING, _LARGEST_DRAWING))
        maps: dict[str, Any] = {method: self._of(map_of(method), concepts) for method in PATCH_METHODS}
        if self.sharp_maps:
            maps["sharp"] = self.sharp_maps(self.image, concepts)
        return {method: list(self.model.draw_all(grids, image, method)) for method, grids in maps.items()}


def _head_scores(trace: ImageTrace, concepts: EncodedConcepts) -> torch.Tensor:
    return torch.einsum("bgd,gdc->bcg", trace.messages.sum(2), concepts.directions)


@dataclass
class Locator:
    """Runs a model over photos."""

    scorer: Scorer
    images: PhotoPass = field(default_factory=PhotoPass)
    sharp: bool = False  # whether drawings include the sharp maps

    @torch.no_grad()
    def head_scores(self, photos: list[Sample], names: list[str]) -> Iterator[tuple[Sample, np.ndarray, np.ndarray]]:
        """Each readable photo with its plain scores (concepts) and their parts (concepts, layers * heads)."""
        concepts, encoder = self.scorer.concepts(names), self.scorer.encoder
        for batch in self.images.loop(photos, lambda sample: encoder.pixels([sample]), "Finding spurious heads"):
            if batch.samples:
                trace = encoder.backbone.trace(torch.cat([pixels for _, pixels in batch]))
                scores = trace.embedding @ concepts.embeddings.T, _head_scores(trace, concepts)
                yield from zip(batch.samples, *(part.cpu().numpy() for part in scores), strict=True)

    @torch.no_grad()
    def photos(
        self, samples: Sequence[Sample], names: list[str], crop: Callable[[Image.Image], Image.Image] | None = None
    ) -> Iterator[Located]:
        model, concepts = self.scorer.model, self.scorer.worded(names)
        columns = {name: index for index, name in enumerate(names)}

        def read(sample: Sample) -> tuple[Image.Image, torch.Tensor]:
            image = sample.open()
            return image, model.config.preparation.pixels(crop(image) if crop else image)

        for batch in self.images.batches(samples, read, "Scoring"):
            encoded = model.encode_images(torch.stack([pixels for _, (_, pixels) in batch]))
            output, heads = model.locate(encoded, concepts), _head_scores(encoded.trace, concepts)
            for row, (sample, (image, _)) in enumerate(batch):
                sharp = partial(self._sharp_maps, encoded[row]) if self.sharp else None
                yield Located(sample, image, model, output, row, columns, heads[row], sharp)

    def _sharp_maps(self, encoded: EncodedImages, image: Image.Image, names: list[str]) -> list[torch.Tensor]:
        return self.scorer.model.sharp_maps(image, self.scorer.worded(names), encoded)
