"""Learnt concept detectors, and the out-of-distribution detector that says when a photo is unlike their training."""

import torch
from torch import nn

from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.patch_grids import resized

_SUREST, _LEAST_PROBABILITY = 1e-3, 1e-12
_SHADES, _AMPLE, _GRID = 5, 0.01, 14  # of each channel; a colour's share from which it counts in full; patches a side
EXTRA_FEATURES = _SHADES**3 + _GRID**2


def detector_inputs(features: ImageFeatures, presence: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The log of the localizer's `evidence`; and the embedding with two things that it blurs, colours and layout."""
    levels = (255 * features.rgb.flatten(2)).round().clamp(0, 255).long()
    red, green, blue = (levels * _SHADES // 256).unbind(1)
    colours = ((red * _SHADES + green) * _SHADES + blue).to(features.plainness.device)
    counts = colours.new_zeros(len(colours), _SHADES**3).scatter_add(1, colours, torch.ones_like(colours))
    histogram = (counts / (_AMPLE * colours.shape[1])).clamp(max=1)
    photo_features = torch.cat([features.embedding, histogram, resized(features.plainness, _GRID)], 1)
    return presence.clamp(min=_LEAST_PROBABILITY).log(), photo_features


def evidence(log_probabilities: torch.Tensor, granted: torch.Tensor) -> torch.Tensor:
    """Log odds, (images, concepts). A concept's subject counts as there from its `granted` probability on."""
    concept, subject = log_probabilities.float().unbind(-1)
    return (concept - torch.maximum(subject, granted.log())).exp().logit(_SUREST)


class Detectors(nn.Module):
    """Each concept's probability, from its presence, which is read where it is, and a direction of photo features.

    The direction holds the contrast with the concept's siblings, and what the captions taught.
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
