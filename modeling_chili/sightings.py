"""A classifier's answer for one photo, with what it takes to draw where its concepts are."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from modeling_chili.modeling_bottleneck import ChiliClassifier, Interventions
from modeling_chili.qualities import Qualities
from modeling_chili.refinement import EncodedImages
from modeling_common.errors import ResourceError


@dataclass
class Sighting:
    """`output` has the fields of `ChiliClassifierOutput` for this photo."""

    model: ChiliClassifier
    image: Image.Image
    output: Mapping[str, Any]
    encoded: EncodedImages | None = None

    @torch.no_grad()
    def heatmaps(self, columns: Sequence[int], onto: Image.Image | None = None) -> list[np.ndarray]:
        """Detectors' sharp maps, or the object maps that the head read, at the size of the photo or its thumbnail."""
        model, onto = self.model, onto or self.image
        if self.encoded is None or not columns:
            return [model.config.preparation.lay_over(self.output["object_map"][at], *onto.size)[0] for at in columns]
        locator = model._locator()
        concepts = locator.fold(model.concept_embeddings[list(columns)].float())
        qualities = Qualities(model, locator._finder(), self.encoded)
        concepts.wording = wording = qualities.borne(model._wording(columns))
        try:
            locator._guide = model._loaded_guide()
        except ResourceError as error:
            warnings.warn(f"The maps are refined ones, not sharp. {error}", stacklevel=2)
            grids, _ = qualities.finder.concepts(self.encoded, concepts)
            drawings = locator.draw_all(grids[0].unflatten(1, (model.backbone.grid, -1)), onto, "refined")
        else:
            maps = locator.sharp_maps(self.image, concepts, self.encoded)
            drawings = locator.draw_all(list(map(qualities.on_pixels, columns, wording.readings, maps)), onto, "sharp")
        return [heatmap for heatmap, _ in drawings]


@torch.no_grad()
def sightings(
    model: ChiliClassifier,
    images: Sequence[Image.Image],
    pixels: torch.Tensor | None = None,
    interventions: Interventions | None = None,
) -> list[Sighting]:
    """`pixels` spares preparing the images again."""
    pixels = torch.stack([model.config.preparation.pixels(image) for image in images]) if pixels is None else pixels
    output, encoded = model._answer(pixels, None, interventions)
    return [
        Sighting(model, image, {name: values[row] for name, values in output.items()}, encoded and encoded[row])
        for row, image in enumerate(images)
    ]
