"""What a classifier's concepts look like, and what its photos do."""

import torch
from torch import nn

_SUREST = 1e-3


def evidence(log_chances: torch.Tensor, granted: torch.Tensor) -> torch.Tensor:
    """Log odds (images, concepts), from `Finder.log_chances`. A thing counts as there from its `granted` chance on."""
    concept, thing = log_chances.float().unbind(-1)
    return (concept - torch.maximum(thing, granted.log())).exp().logit(_SUREST)


class Detectors(nn.Module):
    """Each concept's probability: its presence, which is read where the concept is, and a direction of the embedding.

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

    def forward(self, log_chances: torch.Tensor, embeddings: torch.Tensor) -> torch.Tensor:
        located = evidence(log_chances, self.granted.float()) * self.presence_weights.float()
        return (located + embeddings @ self.directions.float().T + self.biases.float()).sigmoid()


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
