"""The examples by which a visual concept is shown: small squares of the training photos."""

from collections.abc import Sequence
from math import isqrt
from typing import NamedTuple

import torch
from PIL import Image

from modeling_common.images import ImagePreparation

_SHARE = 0.3  # of the photo's side
CROP_SIDE, _GAP = 112, 4


class Spot(NamedTuple):
    """The centre of a patch, as shares of the sides of what the backbone sees."""

    x: float
    y: float

    @classmethod
    def of_peak(cls, heat: torch.Tensor) -> "Spot":
        grid = isqrt(len(heat))
        row, column = divmod(int(heat.argmax()), grid)
        return cls((column + 0.5) / grid, (row + 0.5) / grid)


def crop_at(image: Image.Image, spot: Spot, preparation: ImagePreparation, side: int = CROP_SIDE) -> Image.Image:
    """The square around a spot, moved inside the photo."""
    image = preparation.visible(image)
    width, height = image.size
    length = min(_SHARE * (width * height) ** 0.5, width, height)
    left = min(max(spot.x * width - length / 2, 0), width - length)
    top = min(max(spot.y * height - length / 2, 0), height - length)
    box = left, top, min(left + length, width), min(top + length, height)
    return image.resize((side, side), Image.Resampling.BICUBIC, box)


def strip_of(crops: Sequence[Image.Image]) -> Image.Image:
    """Three to a row."""
    across, step = min(len(crops), 3), CROP_SIDE + _GAP
    strip = Image.new("RGB", (across * step - _GAP, -(-len(crops) // across) * step - _GAP), "white")
    for at, crop in enumerate(crops):
        strip.paste(crop, (at % across * step, at // across * step))
    return strip
