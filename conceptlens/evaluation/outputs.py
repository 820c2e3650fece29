"""A CHILI model's outputs, computed in batches and handed to the experiments as scorers and localisers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from conceptlens.data import Sample
from conceptlens.encoding import PhotoPass, Scorer
from modeling_chili import ChiliOutput
from modeling_chili.decomposition import EncodedConcepts
from modeling_common.backbone import ImageTrace
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.localizer import ConceptLocalizer
from modeling_localizer.map_methods import Drawing, MapMethod, Maps

_LARGEST_DRAWING = 640  # maps are judged at 224 pixels, so larger photos would only cost time


@dataclass
class PhotoOutputs:
    """One photo's row of an output. The methods take `(image, concepts)` like a user's, and ignore `image`."""

    sample: Sample
    image: Image.Image
    localizer: ConceptLocalizer
    features: ImageFeatures
    concepts: EncodedConcepts
    output: ChiliOutput
    row: int
    columns: dict[str, int]
    head_scores: torch.Tensor  # (concepts, layers * heads)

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

    @torch.no_grad()
    def _maps(self, method: MapMethod, concepts: list[str]) -> Maps:
        return method.maps(self.image, self.features, self.concepts.select([self.columns[name] for name in concepts]))

    def grids(self, _image: Image.Image, concepts: list[str]) -> dict[str, np.ndarray]:
        methods = self.localizer.judged_methods(patch_level=True)
        return {method.name: torch.stack([*self._maps(method, concepts)]).cpu().numpy() for method in methods}

    def drawings(self, _image: Image.Image, concepts: list[str]) -> dict[str, list[Drawing]]:
        onto = self.image
        if max(onto.size) > _LARGEST_DRAWING:
            onto = ImageOps.contain(onto, (_LARGEST_DRAWING, _LARGEST_DRAWING))
        methods = self.localizer.judged_methods()
        return {method.name: list(method.draw(self._maps(method, concepts), onto)) for method in methods}


def _head_scores(trace: ImageTrace, concepts: EncodedConcepts) -> torch.Tensor:
    return torch.einsum("bgd,gdc->bcg", trace.messages.sum(2), concepts.directions)


@dataclass
class OutputReader:
    """Runs a model over photos."""

    scorer: Scorer
    images: PhotoPass = field(default_factory=PhotoPass)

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
    ) -> Iterator[PhotoOutputs]:
        model, concepts = self.scorer.model, self.scorer.encode_concepts(names)
        columns = {name: index for index, name in enumerate(names)}

        def read(sample: Sample) -> tuple[Image.Image, torch.Tensor]:
            image = sample.open()
            return image, model.config.preparation.pixels(crop(image) if crop else image)

        for batch in self.images.batches(samples, read, "Scoring"):
            encoded = model.encode_images(torch.stack([pixels for _, (_, pixels) in batch]))
            output, heads = model.score(encoded, concepts), _head_scores(encoded.trace, concepts)
            for row, (sample, (image, _)) in enumerate(batch):
                yield PhotoOutputs(
                    sample, image, model.localizer, encoded[row], concepts, output, row, columns, heads[row]
                )
