"""A photo as a page shows it."""

from typing import NamedTuple

import numpy as np
from PIL import Image


class Picture(NamedTuple):
    """A small photo, perhaps with a heatmap and a mask of its size."""

    image: Image.Image
    heatmap: np.ndarray | None = None
    mask: np.ndarray | None = None


def thumbnail(image: Image.Image, side: int = 288) -> Image.Image:
    size = [max(round(length * (side / max(image.size))), 1) for length in image.size]
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
