"""Visual concepts: patterns of patches that are known by example, as the prototypes of a ProtoPNet are."""

from math import isqrt

import torch
from torch import nn
from torch.nn.functional import normalize

from modeling_common.patch_grids import resized
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.map_methods import HEAT_SHARE

RANK = 128  # of each of the two encoders' features
BEST_PATCHES = 3  # a photo matches a pattern as well as these do
STEEPNESS = 20.0  # log odds for each unit of cosine
_OWN_MEAN = 0.5  # so much of a photo's mean is taken from its patches, which all carry its lighting and its subject
# A region reaches this far below the best cosine, or this share of the way down to the threshold, as a texture needs.
_LEAST_DEPTH, _DEPTH = 0.13, 0.6


def patch_sources(features: ImageFeatures, dense: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """What patterns are read from, each (images, patches, dim): the patch encoder's features, and the backbone's."""
    patches = normalize(features.patches, dim=-1)
    return dense - _OWN_MEAN * dense.mean(1, keepdim=True), patches - _OWN_MEAN * patches.mean(1, keepdim=True)


def best_match(matches: torch.Tensor) -> torch.Tensor:
    return matches.topk(BEST_PATCHES, sorted=False).values.mean(-1)


def match_heat(matches: torch.Tensor, thresholds: torch.Tensor) -> torch.Tensor:
    """Maps that are 1 at the best patch, and `HEAT_SHARE` at the edge of the region."""
    peaks = matches.amax(-1, keepdim=True)
    depths = (_DEPTH * (peaks - thresholds.float()[:, None])).clamp(min=_LEAST_DEPTH)
    return HEAT_SHARE ** ((peaks - matches) / depths)


class PatchPatterns(nn.Module):
    """Each pattern is a direction in a space that joins both encoders' patches, with a threshold on the cosine."""

    def __init__(self, count: int, patch_width: int, embedding_size: int) -> None:
        super().__init__()
        self.dense_axes = nn.Buffer(torch.zeros(patch_width, RANK))
        self.backbone_axes = nn.Buffer(torch.zeros(embedding_size, RANK))
        self.centre = nn.Buffer(torch.zeros(2 * RANK))
        self.directions = nn.Buffer(torch.zeros(count, 2 * RANK))
        self.thresholds = nn.Buffer(torch.zeros(count))

    def embed(self, features: ImageFeatures, dense: torch.Tensor) -> torch.Tensor:
        """Unit vectors, (images, the patch encoder's patches, 2 × RANK)."""
        dense, patches = patch_sources(features, dense)
        on_one_grid = resized((patches @ self.backbone_axes.float()).mT, isqrt(dense.shape[1])).mT
        joined = torch.cat([dense @ self.dense_axes.float(), on_one_grid], -1)
        return normalize(joined - self.centre.float(), dim=-1)

    def matches(self, embedded: torch.Tensor) -> torch.Tensor:
        """Cosines, (images, patterns, patches)."""
        return self.directions.float() @ embedded.mT

    def forward(self, matches: torch.Tensor) -> torch.Tensor:
        """The probability that each photo shows each pattern."""
        return (STEEPNESS * (best_match(matches) - self.thresholds.float())).sigmoid()
