"""Which of English's eleven basic colour names a pixel could be given."""

from collections.abc import Sequence

import torch
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from modeling_common.lexicon import BASIC_COLOURS

# Ranges of hue in degrees, of saturation and of value. They overlap, as people's use of the names does.
_RANGES = {
    "red": ((335, 18), (0.4, 1), (0.2, 1)),
    "orange": ((10, 45), (0.45, 1), (0.45, 1)),
    "yellow": ((38, 72), (0.3, 1), (0.45, 1)),
    "green": ((62, 180), (0.18, 1), (0.12, 1)),
    "blue": ((175, 255), (0.2, 1), (0.15, 1)),
    "purple": ((250, 325), (0.18, 1), (0.15, 1)),
    "pink": ((295, 12), (0.15, 0.8), (0.5, 1)),
    "brown": ((5, 50), (0.2, 0.9), (0.12, 0.8)),
    "black": (None, (0, 1), (0, 0.27)),
    "grey": (None, (0, 0.22), (0.2, 0.78)),
    "white": (None, (0, 0.22), (0.62, 1)),
    "magenta": ((295, 335), (0.8, 1), (0.5, 1)),  # no basic colour, but drawn for "pink"
}
_LEAST_CHROMA = 0.06  # below it, a hue is the noise of compression
_SIDE, _OFF_COLOUR = 112, 0.05  # a colour's map has this side, and keeps this share of its heat on other pixels


def colour_shares(rgb: torch.Tensor, grid: int, colours: Sequence[str] = BASIC_COLOURS) -> torch.Tensor:
    """The share of each patch that has each colour: (images, patches, colours), from (images, 3, rows, columns)."""
    rgb = adaptive_avg_pool2d(rgb.float(), 8 * grid).clamp(0, 1)
    red, green, blue = rgb.unbind(1)
    value = rgb.amax(1)
    chroma = value - rgb.amin(1)
    saturation = chroma / value.clamp(min=1e-6)
    hue = torch.atan2(3**0.5 * (green - blue), 2 * red - green - blue).rad2deg()
    named = []
    for hues, saturations, values in map(_RANGES.__getitem__, colours):
        inside = (saturation.clamp(*saturations) == saturation) & (value.clamp(*values) == value)
        if hues:
            inside &= (chroma > _LEAST_CHROMA) & ((hue - hues[0]) % 360 <= (hues[1] - hues[0]) % 360)
        named.append(inside)
    return adaptive_avg_pool2d(torch.stack(named, 1).float(), grid).flatten(2).mT


def kept_to_colours(heat: torch.Tensor, rgb: torch.Tensor, colours: Sequence[str]) -> torch.Tensor:
    """A square map, moved to the pixels that have any of the colours, if there are some. Its peak stays as high."""
    colours = [*colours, "magenta"] if "pink" in colours else colours
    fitting = colour_shares(rgb.cpu(), _SIDE, colours)[0].sum(1).clamp(max=1).view(_SIDE, _SIDE)
    if fitting.max() < 0.5:
        return heat
    heat = interpolate(heat[None, None], _SIDE, mode="bilinear", antialias=True)[0, 0]
    kept = (heat + heat.max() / 2) * (fitting + _OFF_COLOUR)
    return kept * heat.max() / kept.max().clamp(min=1e-12)
