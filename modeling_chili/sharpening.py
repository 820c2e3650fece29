"""Sharpening one view's refined maps along the guide's likeness of patches."""

from dataclasses import dataclass
from functools import cache

import torch
from torch.nn.functional import interpolate, normalize, silu

from modeling_chili.everyday import Everyday
from modeling_chili.refinement import EncodedImages, squared_distances, standardised, without_dust

GRID, CROP_GRID = 25, 16  # the guide's patches a side, for a photo and for a second look at a small thing
# For a backbone without fitted networks: the weights of `Layout.cues`, then a bias. From SigLIP on COCO's train split.
_DEFAULT_WEIGHTS = (0.1, 0.1, 0.3, 1.8, 0.1, 0.3, 1.3, 0.3, 0.4, 0, -0.8)
_REACH, _RIDGE = 0.2, 3.0


@cache
def _shrinking(side: int, grid: int) -> torch.Tensor:
    """The (side, grid) weights of an antialiased resize. They come from the CPU, as torch 2.6 has none on MPS."""
    with torch.inference_mode(False):
        identity = torch.eye(side, device="cpu")[None, None]
        return interpolate(identity, (side, grid), mode="bilinear", antialias=True)[0, 0]


def resized(maps: torch.Tensor, grid: int) -> torch.Tensor:
    """Square maps (..., patches) on another grid."""
    side = round(maps.shape[-1] ** 0.5)
    squares = maps.reshape(-1, side, side)
    if grid < side:
        shrink = _shrinking(side, grid).to(maps)
        squares = shrink.T @ squares @ shrink
    else:
        squares = interpolate(squares[None], grid, mode="bilinear")
    return squares.reshape(*maps.shape[:-1], grid**2)


class Layout:
    """Which of one view's patches belong together, from the guide's unit features (patches, dim)."""

    def __init__(self, features: torch.Tensor) -> None:
        self.features, self.grid = features, round(len(features) ** 0.5)
        self.distinct = distinct = normalize(features - features.mean(0), dim=-1)
        likeness, apart = distinct @ distinct.T, squared_distances(self.grid, features.device) / self.grid**2
        self.near = without_dust((10 * likeness - apart / (2 * _REACH**2)).softmax(-1))
        self.far = without_dust((6 * likeness).softmax(-1))
        gram = distinct.T @ distinct + _RIDGE * torch.eye(features.shape[1], device=features.device)
        self.inverse = torch.linalg.inv(gram.cpu()).to(features.device)

    def cues(self, logits: torch.Tensor) -> list[torch.Tensor]:
        """What the layout makes of maps (concepts, patches), as cues of that shape."""
        features, distinct = self.features, self.distinct
        shares = normalize(logits.sigmoid(), torch.inf)
        area = shares.mean(1, keepdim=True)
        peak = normalize(without_dust((2 * standardised(logits)).softmax(-1)) @ distinct, dim=-1)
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

    def rivalry(self, images: EncodedImages, concepts: torch.Tensor, everyday: Everyday) -> list[torch.Tensor]:
        """Cues from the backbone's patches, each pooled with those that the guide puts with it."""
        pooling = resized(self.near, round(images.patches.shape[1] ** 0.5))
        cues = everyday.where(normalize(pooling @ images.patches[0], dim=-1), concepts)
        score = (concepts - everyday.neutral) @ images.trace.embedding[0]
        return [*cues, score[:, None].expand_as(cues[0])]


def network(cues: torch.Tensor, inner: torch.Tensor, outer: torch.Tensor) -> torch.Tensor:
    """Logits of cues (..., n). `inner` is (n + 1, 1 + hidden): its last row is biases, its first column is linear."""
    hidden = cues @ inner[:-1] + inner[-1]
    return hidden[..., 0] + silu(hidden[..., 1:]) @ outer


@dataclass
class Sharpener:
    """Small networks, each of which improves the map of the one before. None sees a word, so they suit any concept."""

    everyday: Everyday | None = None
    inner: torch.Tensor | None = None  # (rounds, cues + 1, 1 + hidden)
    outer: torch.Tensor | None = None  # (rounds, hidden)

    def __call__(
        self, layout: Layout, images: EncodedImages, concepts: torch.Tensor, refined: torch.Tensor
    ) -> torch.Tensor:
        """Logits (concepts, the guide's patches), from one view's refined maps (concepts, patches)."""
        logits = resized(refined.logit(1e-6), layout.grid)
        if self.everyday is None or self.inner is None or self.outer is None:
            weights = torch.tensor(_DEFAULT_WEIGHTS, device=logits.device).float()
            return torch.stack(layout.cues(logits), -1) @ weights[:-1] + weights[-1]
        rivalry = layout.rivalry(images, concepts, self.everyday)
        for inner, outer in zip(self.inner, self.outer, strict=True):
            logits = network(torch.stack([*rivalry, *layout.cues(logits)], -1), inner, outer)
        return logits
