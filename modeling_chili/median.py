"""The 3×3 median filter, as a min/max network."""

import torch
from torch import maximum, minimum


def _middle(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


def _neighbours(maps: torch.Tensor, dim: int) -> list[torch.Tensor]:
    return [maps.narrow(dim, start, maps.shape[dim] - 2) for start in range(3)]


def median_filter(maps: torch.Tensor) -> torch.Tensor:
    """Filter (..., rows, columns, concepts) over rows and columns, with replicated edges.

    Each column of three is sorted once and shared by three windows. The median of nine is then the middle of the
    largest low, the middle middle and the smallest high. Concepts lie innermost so that every step is contiguous.
    """
    for dim in (-2, -3):
        size = maps.shape[dim]
        maps = maps.index_select(dim, torch.arange(-1, size + 1, device=maps.device).clamp(0, size - 1))
    above, centre, below = _neighbours(maps, -3)
    low, high = minimum(above, centre), maximum(above, centre)
    middle = maximum(low, minimum(high, below))
    lows, highs = _neighbours(minimum(low, below), -2), _neighbours(maximum(high, below), -2)
    largest_low = maximum(maximum(lows[0], lows[1]), lows[2])
    smallest_high = minimum(minimum(highs[0], highs[1]), highs[2])
    return _middle(largest_low, _middle(*_neighbours(middle, -2)), smallest_high)
