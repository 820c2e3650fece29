"""Arithmetic on maps that have one value for each patch, in their last dimension."""

from functools import cache
from math import isqrt

import torch
from torch.nn.functional import interpolate

TUNED_GRID = 14  # distances are in patches of this grid, and are scaled for others
TINY = 1e-12


def squared_distances(grid: int, device: torch.device) -> torch.Tensor:
    steps = torch.arange(grid, device=device, dtype=torch.float32)
    places = torch.cartesian_prod(steps, steps)
    return (places[:, None] - places).square().sum(-1)


def flush_subnormals(weights: torch.Tensor) -> torch.Tensor:
    """They slow a CPU's matrix product many times over."""
    return weights.masked_fill(weights < TINY, 0)


def blur(grid: int, sigma: float, device: torch.device) -> torch.Tensor:
    """A Gaussian filter as a (patches, patches) matrix. Noise is per patch, so it widens slowly with the grid."""
    logits = -squared_distances(grid, device) / (2 * sigma**2 * grid / TUNED_GRID)
    return flush_subnormals(logits.softmax(-1))


def deviation(centred: torch.Tensor) -> torch.Tensor:
    """`std(-1, keepdim=True)` of values whose mean is 0. On a CPU this is ten times as fast."""
    return centred.norm(dim=-1, keepdim=True) / (centred.shape[-1] - 1) ** 0.5


def standardised(maps: torch.Tensor) -> torch.Tensor:
    centred = maps - maps.mean(-1, keepdim=True)
    return centred / (deviation(centred) + TINY)


def as_squares(maps: torch.Tensor) -> torch.Tensor:
    return maps.unflatten(-1, (isqrt(maps.shape[-1]), -1))


@cache
def _shrinking(side: int, grid: int) -> torch.Tensor:
    """The (side, grid) weights of an antialiased resize. They come from the CPU, as torch 2.6 has none on MPS."""
    with torch.inference_mode(False):
        identity = torch.eye(side, device="cpu")[None, None]
        return interpolate(identity, (side, grid), mode="bilinear", antialias=True)[0, 0]


def resized(maps: torch.Tensor, grid: int) -> torch.Tensor:
    """The maps on another grid."""
    side = isqrt(maps.shape[-1])
    squares = maps.reshape(-1, side, side)
    if grid < side:
        shrink = _shrinking(side, grid).to(maps)
        squares = shrink.T @ squares @ shrink
    else:
        squares = interpolate(squares[None], grid, mode="bilinear")
    return squares.reshape(*maps.shape[:-1], grid**2)
