"""The image side of presence and of every map, computed once for any number of concept lists."""

from dataclasses import dataclass, field
from functools import cached_property
from math import isqrt

import torch
from torch.nn.functional import layer_norm, normalize

from modeling_common.backbone import Backbone, ImageTrace
from modeling_common.patch_grids import blur, standardised
from modeling_localizer.colours import colour_shares


@dataclass
class ImageFeatures:
    """A batch of encoded photos."""

    trace: ImageTrace
    patches: torch.Tensor  # (images, patches, dim): each patch in the text's space
    regions: torch.Tensor  # (images, patches, dim): the unit embedding of each patch's surroundings
    affinity: torch.Tensor  # (images, patches, patches): how alike two patches look; 0 for a patch and itself
    plainness: torch.Tensor  # (images, patches): how much a patch looks like all the others
    rgb: torch.Tensor  # (images, 3, size, size): the pixels, from 0 to 1
    # A patch encoder's features, (images, patches, dim), by its fingerprint and their grid. Added on first use.
    dense: dict[tuple[str, int], torch.Tensor] = field(default_factory=dict, repr=False)
    activations: torch.Tensor | None = field(default=None, repr=False)  # of a fresh pass, for tuning to start from

    def __getitem__(self, row: int) -> "ImageFeatures":
        """A batch of one of the images."""
        one = slice(row, row + 1)
        trace = ImageTrace(self.embedding[one], self.trace.messages[one])
        views = self.patches, self.regions, self.affinity, self.plainness, self.rgb
        patches, regions, affinity, plainness, rgb = (view[one] for view in views)
        dense = {key: features[one] for key, features in self.dense.items()}
        return ImageFeatures(trace, patches, regions, affinity, plainness, rgb, dense)

    @property
    def embedding(self) -> torch.Tensor:
        return self.trace.embedding

    @property
    def grid(self) -> int:
        return isqrt(self.patches.shape[1])

    @cached_property
    def colours(self) -> torch.Tensor:
        # MPS pools only to sizes that divide the input's.
        return colour_shares(self.rgb.cpu() if self.rgb.is_mps else self.rgb, self.grid).to(self.rgb.device)

    def pooled(self, weights: torch.Tensor) -> torch.Tensor:
        """The unit embeddings of some weighted patches' surroundings."""
        return normalize(weights @ self.regions, dim=-1)

    def matches(self, texts: torch.Tensor) -> torch.Tensor:
        """Of texts with the unit patches, (images, texts, patches)."""
        return texts @ normalize(self.patches, dim=-1).mT


def encode_images(backbone: Backbone, pixel_values: torch.Tensor) -> ImageFeatures:
    pixel_values = pixel_values.to(backbone.device)
    trace, views = backbone.trace_patches(pixel_values, blur(backbone.grid, 0.8, backbone.device))
    appearance = normalize(layer_norm(views.appearance, views.appearance.shape[-1:]), dim=-1)
    usual = appearance.mean(1, keepdim=True)
    distinct = normalize(appearance - usual, dim=-1)
    affinity = distinct @ distinct.mT * (1 - torch.eye(distinct.shape[1], device=distinct.device))
    plainness = standardised((appearance * usual).sum(-1))
    regions, rgb = normalize(views.regions, dim=-1), backbone.rgb(pixel_values)
    return ImageFeatures(trace, views.patches, regions, affinity, plainness, rgb, activations=views.activations)
