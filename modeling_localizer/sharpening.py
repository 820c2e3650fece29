"""Sharpening one view's refined maps along the patch encoder's affinities."""

from math import isqrt

import torch
from torch import nn
from torch.nn.functional import normalize, silu

from modeling_common.patch_grids import flush_subnormals, resized, squared_distances, standardised
from modeling_localizer.background_vocabulary import BackgroundVocabulary
from modeling_localizer.image_features import ImageFeatures

# Without fitted networks: the weights of `PatchAffinity.cues`, and a bias. From SigLIP on COCO's train split.
_DEFAULT_WEIGHTS, _DEFAULT_BIAS = (0.1, 0.1, 0.3, 1.8, 0.1, 0.3, 1.3, 0.3, 0.4, 0), -0.8
_REACH, _RIDGE = 0.2, 3.0


class PatchAffinity:
    """Which of one view's patches belong together, from the patch encoder's unit features (patches, dim)."""

    def __init__(self, features: torch.Tensor) -> None:
        self.features, self.grid = features, isqrt(len(features))
        self.distinct = distinct = normalize(features - features.mean(0), dim=-1)
        similarity = distinct @ distinct.T
        distances = squared_distances(self.grid, features.device) / self.grid**2
        self.near = flush_subnormals((10 * similarity - distances / (2 * _REACH**2)).softmax(-1))
        self.far = flush_subnormals((6 * similarity).softmax(-1))
        gram = distinct.T @ distinct + _RIDGE * torch.eye(features.shape[1], device=features.device)
        self.inverse = torch.linalg.inv(gram.cpu()).to(features.device)

    def cues(self, logits: torch.Tensor) -> list[torch.Tensor]:
        """What the affinities make of maps (concepts, patches), as cues of that shape."""
        features, distinct = self.features, self.distinct
        shares = normalize(logits.sigmoid(), torch.inf)
        area = shares.mean(1, keepdim=True)
        peak_weights = flush_subnormals((2 * standardised(logits)).softmax(-1))
        peak = normalize(peak_weights @ distinct, dim=-1)
        inside, outside = (normalize(weights @ features, dim=-1) for weights in (shares**2, 1 - shares))
        return [
            logits,
            shares,
            shares @ self.near.T,
            shares @ self.far.T,
            logits @ self.near.T,
            peak @ distinct.T,
            (inside - outside) @ features.T,
            (shares - area) @ distinct @ self.inverse @ distinct.T + area,  # a ridge fit of the map
            (area + 1e-6).log().expand_as(logits),
            logits.amax(1, keepdim=True).expand_as(logits),
        ]

    def competition(
        self, view: ImageFeatures, concepts: torch.Tensor, background: BackgroundVocabulary, neutral: torch.Tensor
    ) -> list[torch.Tensor]:
        """Cues from the backbone's patches, each pooled with those that belong with it."""
        pooled = normalize(resized(self.near, view.grid) @ view.patches[0], dim=-1)
        cues = background.competition(pooled, concepts, neutral)
        score = (concepts - neutral) @ view.embedding[0]
        return [*cues, score[:, None].expand_as(cues[0])]

    def sharpened(self, logits: torch.Tensor) -> torch.Tensor:
        """For a backbone that has no `Sharpener`."""
        return torch.stack(self.cues(logits), -1) @ logits.new_tensor(_DEFAULT_WEIGHTS) + _DEFAULT_BIAS


def network(cues: torch.Tensor, inner: torch.Tensor, outer: torch.Tensor) -> torch.Tensor:
    """Logits of cues (..., n). `inner` is (n + 1, 1 + hidden): its last row is biases, its first column is linear."""
    hidden = cues @ inner[:-1] + inner[-1]
    return hidden[..., 0] + silu(hidden[..., 1:]) @ outer


class Sharpener(nn.Module):
    """Small networks, each of which improves the map of the one before. None sees a word, so they suit any concept."""

    def __init__(self, inner: torch.Tensor, outer: torch.Tensor) -> None:
        super().__init__()
        self.inner = nn.Buffer(inner)  # (rounds, cues + 1, 1 + hidden)
        self.outer = nn.Buffer(outer)  # (rounds, hidden)

    def forward(self, logits: torch.Tensor, affinity: PatchAffinity, competition: list[torch.Tensor]) -> torch.Tensor:
        for inner, outer in zip(self.inner, self.outer, strict=True):
            logits = network(torch.stack([*competition, *affinity.cues(logits)], -1), inner, outer)
        return logits
