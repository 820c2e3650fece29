"""Concepts that were taught by example: few-shot linear probes on the patch encoder's features."""

import torch
from torch import nn

from modeling_common.patch_grids import blur
from modeling_localizer.detectors import photo_features
from modeling_localizer.image_features import ImageFeatures

LOCATION_GRID = 32  # the patch encoder's patches a side
LIFT = 0.5  # of a map's logits: a probe fitted to few photos is timid at the edges of a part in a new one
LEEWAY = 3.0  # by so much a detector may exceed its best patch, in log odds: it knows no unrelated photo, and they do


def with_neighbours(features: torch.Tensor) -> torch.Tensor:
    """What the location probes read: each of the features (..., patches, dim) mixed with those beside it."""
    return blur(LOCATION_GRID, 0.5, features.device) @ features


def probe_logits(features: torch.Tensor, probes: torch.Tensor, exclusions: torch.Tensor | None = None) -> torch.Tensor:
    """(..., patches, concepts). The last row of `probes` is biases."""
    logits = features @ probes[:-1] + probes[-1]
    return logits if exclusions is None else logits - (logits.clamp(max=30).exp() @ exclusions).log1p()


class FewShotProbes(nn.Module):
    """A column for each taught name, in the order of the config's `taught`."""

    detectors: torch.Tensor | None  # (1 + features + 1, concepts): weights of the best patch and the photo, and biases

    def __init__(
        self,
        location: torch.Tensor,
        exclusions: torch.Tensor,
        presence: torch.Tensor,
        detectors: torch.Tensor | None = None,
    ) -> None:
        super().__init__()
        self.location = nn.Buffer(location)  # (dim + 1, concepts)
        self.exclusions = nn.Buffer(exclusions)  # (concepts, concepts): 1 for pairs that never share a pixel
        self.presence = nn.Buffer(presence)  # (dim + 1, concepts): the highest of its logits is that of presence
        self.register_buffer("detectors", detectors)

    def presence_logits(self, features: ImageFeatures, dense: torch.Tensor) -> torch.Tensor:
        """(images, concepts, patches). Where a detector was learnt, the highest is moved to its answer."""
        patches = probe_logits(dense, self.presence).mT
        if self.detectors is None:
            return patches
        peaks = patches.amax(-1)
        learnt = peaks * self.detectors[0] + probe_logits(photo_features(features, dense), self.detectors[1:])
        return patches + (learnt - peaks).clamp(max=LEEWAY)[..., None]
