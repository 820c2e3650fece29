"""Enlarging patch maps so that they follow the photo's edges."""

import torch
from torch.nn.functional import adaptive_avg_pool2d, interpolate, pad

_SIDE = 112
_STEPS = (2, 6)  # the distances, in pixels of `_SIDE`, to the neighbours in eight directions
_ROUNDS = 4
_COLOUR_TOLERANCE = 0.02
_UNSMOOTHED = 0.1  # keeps a peak where the patches put it


def _neighbours(values: torch.Tensor) -> list[torch.Tensor]:
    margin = max(_STEPS)
    padded = pad(values, (margin,) * 4, mode="replicate")
    shifts = [(step * down, step * across) for step in _STEPS for down in (-1, 0, 1) for across in (-1, 0, 1)]
    return [padded.narrow(1, margin + y, _SIDE).narrow(2, margin + x, _SIDE) for y, x in shifts if y or x]


def follow_edges(maps: torch.Tensor, colours: torch.Tensor) -> torch.Tensor:
    """Enlarge (maps, rows, columns), and average each pixel, round after round, with neighbours of like colour.

    `colours` is the square that the backbone saw, (3, size, size), between 0 and 1.
    """
    colours = adaptive_avg_pool2d(colours, _SIDE)
    gaps = torch.stack([(other - colours).square().sum(0).sqrt() for other in _neighbours(colours)])
    weights = (-gaps / _COLOUR_TOLERANCE).softmax(0)
    smoothed = plain = interpolate(maps[None], _SIDE, mode="bilinear")[0]
    for _ in range(_ROUNDS):
        others, smoothed = _neighbours(smoothed), torch.zeros_like(plain)
        for other, weight in zip(others, weights, strict=True):
            smoothed.addcmul_(other, weight)
    return smoothed.lerp(plain, _UNSMOOTHED)
