"""A classifier's answer for one photo, with what it takes to draw where its concepts are."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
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

    def heatmaps(self, columns: Sequence[int], onto: Image.Image | None = None) -> list[np.ndarray]:
        """Detectors' sharp maps, or the object maps that the head read, at the size of the photo or its thumbnail."""
        return [heatmap for heatmap, _ in self._drawings(columns, onto or self.image)]

    @torch.no_grad()
    def _drawings(self, columns: Sequence[int], onto: Image.Image) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each heatmap with its mask."""
        model = self.model
        if self.encoded is None or not columns:
            yield from (model.config.preparation.lay_over(self.output["object_map"][at], *onto.size) for at in columns)
            return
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
        yield from drawings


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
