"""What a classifier's concepts look like, and what its photos do."""

import torch
from torch import nn

from modeling_chili.refinement import EncodedImages
from modeling_chili.sharpening import resized

_SUREST = 1e-3
_SHADES, _AMPLE, _GRID = 5, 0.01, 14  # of each channel; a colour's share from which it counts in full; patches a side
EXTRA_FEATURES = _SHADES**3 + _GRID**2


def photo_features(images: EncodedImages) -> torch.Tensor:
    """The embedding, then two things that it blurs: which colours the photo has, and where its plain parts lie."""
    assert images.rgb is not None
    red, green, blue = ((255 * images.rgb.flatten(2)).round().clamp(0, 255).long() * _SHADES // 256).unbind(1)
    colours = ((red * _SHADES + green) * _SHADES + blue).to(images.plainness.device)
    counts = colours.new_zeros(len(colours), _SHADES**3).scatter_add(1, colours, torch.ones_like(colours))
    palette = (counts / (_AMPLE * colours.shape[1])).clamp(max=1)
    return torch.cat([images.trace.embedding, palette, resized(images.plainness, _GRID)], 1)


def evidence(log_chances: torch.Tensor, granted: torch.Tensor) -> torch.Tensor:
    """Log odds (images, concepts), from `Finder.log_chances`. A thing counts as there from its `granted` chance on."""
    concept, thing = log_chances.float().unbind(-1)
    return (concept - torch.maximum(thing, granted.log())).exp().logit(_SUREST)


class Detectors(nn.Module):
    """Each concept's probability, from its presence, which is read where it is, and a direction of `photo_features`.

    The direction holds the contrast with the concept's rivals, and what the captions taught.
    """

    granted: torch.Tensor
    presence_weights: torch.Tensor
    directions: torch.Tensor
    biases: torch.Tensor

    def __init__(self, concepts: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("granted", torch.ones(concepts))
        self.register_buffer("presence_weights", torch.zeros(concepts))
        self.register_buffer("directions", torch.zeros(concepts, dim))
        self.register_buffer("biases", torch.zeros(concepts))

    def forward(self, log_chances: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        located = evidence(log_chances, self.granted.float()) * self.presence_weights.float()
        return (located + features @ self.directions.float().T + self.biases.float()).sigmoid()


class Familiarity(nn.Module):
    """The few directions in which the training photos differ. An unfamiliar photo lies far off all of them."""

    centre: torch.Tensor
    axes: torch.Tensor
    limit: torch.Tensor

    def __init__(self, rank: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(dim))
        self.register_buffer("axes", torch.zeros(rank, dim))
        self.register_buffer("limit", torch.zeros(()))

    def distances(self, embeddings: torch.Tensor) -> torch.Tensor:
        offsets, axes = embeddings - self.centre.float(), self.axes.float()
        return (offsets - offsets @ axes.T @ axes).norm(dim=-1)

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        return self.distances(embeddings) > self.limit
