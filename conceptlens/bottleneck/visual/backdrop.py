"""The empty backdrop that a whole set may share, such as a scan's black or a product photo's white.

The encoders store facts about the whole photo in such patches. Those tell the classes apart, and show a person nothing.
"""

import torch
from torch.nn.functional import adaptive_max_pool2d

_TOLERANCE = 4 / 255
_LEAST_SHARE = 0.1  # of the usual photo's patches


def flat_colours(rgb: torch.Tensor, grid: int) -> torch.Tensor:
    """(photos, patches, 3): the colour of each patch that has only one, and NaN for the others."""
    highest, lowest = (sign * adaptive_max_pool2d(sign * rgb.cpu(), grid).flatten(2).mT for sign in (1, -1))
    return lowest.where((highest - lowest).amax(-1, keepdim=True) <= _TOLERANCE, torch.nan)


def is_backdrop(colours: torch.Tensor) -> torch.Tensor:
    """(photos, patches), from `flat_colours`. The usual flat colour counts only if most photos have much of it."""
    usual = colours.flatten(0, 1).nanmedian(0).values
    empty = (colours - usual).abs().amax(-1) <= _TOLERANCE
    is_shared = empty.float().mean(1).median() >= _LEAST_SHARE
    return empty & is_shared & ~empty.all(1, keepdim=True)
