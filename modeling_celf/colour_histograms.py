"""Each patch's colours as histograms. Both encoders are trained to overlook much of them."""

import torch
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d

_HUES, _STEPS = 24, 12  # bins of hue; of saturation, and of value
COLOUR_BINS = _HUES + 2 * _STEPS
_SIDE = 8  # pixels of a patch
_SURE_CHROMA, _SURE_VALUE = 0.1, 0.15  # below them, a hue and a saturation are mostly noise


def _shares(distances: torch.Tensor, weights: torch.Tensor | float) -> torch.Tensor:
    """A pixel is split between its two nearest bins, so that no edge lies between near colours."""
    return avg_pool2d((1 - distances.abs()).clamp(min=0) * weights, _SIDE)


def colour_histograms(rgb: torch.Tensor, grid: int) -> torch.Tensor:
    """Of hue, saturation and value, (images, patches, bins), from (images, 3, rows, columns) between 0 and 1."""
    device = rgb.device
    rgb = adaptive_avg_pool2d(rgb.cpu() if rgb.is_mps else rgb, _SIDE * grid)  # MPS pools only by whole factors
    rgb = rgb.to(device).clamp(0, 1)
    red, green, blue = rgb.split(1, 1)
    value = rgb.amax(1, keepdim=True)
    chroma = value - rgb.amin(1, keepdim=True)
    saturation = chroma / value.clamp(min=1e-6)
    hue = torch.atan2(3**0.5 * (green - blue), 2 * red - green - blue) / (2 * torch.pi) * _HUES
    hues, steps = (torch.arange(count, device=device)[:, None, None] for count in (_HUES, _STEPS))
    histograms = [
        _shares((hue - hues + _HUES / 2) % _HUES - _HUES / 2, (chroma / _SURE_CHROMA).clamp(max=1)),
        _shares(saturation * (_STEPS - 1) - steps, (value / _SURE_VALUE).clamp(max=1)),
        _shares(value * (_STEPS - 1) - steps, 1.0),
    ]
    return torch.cat(histograms, 1).flatten(2).mT
