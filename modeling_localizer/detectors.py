"""Learnt concept detectors, and the out-of-distribution detector that says when a photo is unlike their training."""

from math import isqrt

import torch
from torch import nn
from torch.nn.functional import interpolate, normalize

from modeling_common.patch_grids import as_squares, resized
from modeling_localizer.image_features import ImageFeatures

_SUREST, _LEAST_PROBABILITY = 1e-3, 1e-12
_SHADES, _AMPLE, _GRID = 5, 0.01, 14  # of each channel; a colour's share from which it counts in full; patches a side
_COLOURS = _SHADES**3


def feature_sizes(embedding_size: int, patch_width: int) -> list[int]:
    """Of the parts of `photo_features`. Without a patch encoder the last two are empty."""
    return [embedding_size, _COLOURS + _GRID**2, patch_width, _COLOURS * bool(patch_width)]


def rarity(dense: torch.Tensor) -> torch.Tensor:
    """How unlike the rest of its photo each of the patch encoder's patches is, (images, patches)."""
    return (1 - (dense * normalize(dense.mean(1, keepdim=True), dim=-1)).sum(-1)).clamp(min=1e-6)


def _rare_weights(dense: torch.Tensor) -> torch.Tensor:
    return normalize(rarity(dense) ** 2, 1, -1)


def photo_features(features: ImageFeatures, dense: torch.Tensor | None) -> torch.Tensor:
    """The embedding; two things that it blurs, colours and layout; and the rare patches' features and colours.

    A specialist's subject, such as a cell or a flaw, is what differs from the rest of the photo.
    """
    levels = (255 * features.rgb.flatten(2)).round().clamp(0, 255).long()
    red, green, blue = (levels * _SHADES // 256).unbind(1)
    colours = ((red * _SHADES + green) * _SHADES + blue).to(features.plainness.device)
    counts = colours.new_zeros(len(colours), _COLOURS).scatter_add(1, colours, torch.ones_like(colours))
    histogram = (counts / (_AMPLE * colours.shape[1])).clamp(max=1)
    parts = [features.embedding, histogram, resized(features.plainness, _GRID)]
    if dense is not None:
        weights = _rare_weights(dense)
        by_pixel = normalize(interpolate(as_squares(weights)[:, None], isqrt(colours.shape[1])).flatten(1), 1, -1)
        rare_colours = torch.zeros_like(histogram).scatter_add(1, colours, by_pixel.detach())
        parts += [(weights[:, None] @ dense)[:, 0], rare_colours.sqrt()]
    return torch.cat(parts, 1)


def detector_heat(directions: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
    """What each patch adds to the detectors with these `directions`: (images, concepts, patches), with a peak of 1."""
    pulls = directions[:, -_COLOURS - dense.shape[-1] : -_COLOURS].float() @ dense.mT
    return normalize(_rare_weights(dense)[:, None] * (pulls - pulls.amin(-1, keepdim=True)), torch.inf, -1) ** 2


def log_evidence(probabilities: torch.Tensor) -> torch.Tensor:
    """The localizer's `evidence`, as detectors take it."""
    return probabilities.clamp(min=_LEAST_PROBABILITY).log()


def evidence(log_probabilities: torch.Tensor, granted: torch.Tensor) -> torch.Tensor:
    """Log odds, (images, concepts). A concept's subject counts as there from its `granted` probability on."""
    concept, subject = log_probabilities.float().unbind(-1)
    return (concept - torch.maximum(subject, granted.log())).exp().logit(_SUREST)


class Detectors(nn.Module):
    """Each concept's probability, from its presence, which is read where it is, and a direction of photo features.

    The direction holds the contrast with the concept's siblings, and what captions, annotations or answers taught.
    """

    def __init__(self, concepts: int, dim: int) -> None:
        super().__init__()
        self.granted = nn.Buffer(torch.ones(concepts))
        self.presence_weights = nn.Buffer(torch.zeros(concepts))
        self.directions = nn.Buffer(torch.zeros(concepts, dim))
        self.biases = nn.Buffer(torch.zeros(concepts))

    def forward(self, log_probabilities: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        located = evidence(log_probabilities, self.granted.float()) * self.presence_weights.float()
        return (located + features @ self.directions.float().T + self.biases.float()).sigmoid()


class OutOfDistributionDetector(nn.Module):
    """The principal components of the training photos. An unfamiliar photo lies far off all of them."""

    def __init__(self, rank: int, dim: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(dim))
        self.axes = nn.Buffer(torch.zeros(rank, dim))
        self.limit = nn.Buffer(torch.zeros(()))

    def distances(self, embeddings: torch.Tensor) -> torch.Tensor:
        offsets, axes = embeddings - self.centre.float(), self.axes.float()
        return (offsets - offsets @ axes.T @ axes).norm(dim=-1)

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        return self.distances(embeddings) > self.limit
