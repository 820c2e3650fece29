"""Changing a region of a photo, in ways that leave no edge for a classifier to react to."""

import cv2
import numpy as np
from PIL import Image

_FILLED_AT, _SHIFTS = 64, 8
_MARGIN = 0.02  # of a photo's side: a mask seldom reaches the very edge of its object


def grown(mask: np.ndarray) -> np.ndarray:
    width = 2 * round(_MARGIN * max(mask.shape)) + 1
    return cv2.dilate(mask.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))) > 0


def swapped(image: Image.Image, region: np.ndarray, other: Image.Image) -> Image.Image:
    """With the region taken from another photo."""
    soft = cv2.GaussianBlur(255 * region.astype(np.uint8), (0, 0), max(_MARGIN * max(region.shape) / 4, 0.1))
    return Image.composite(other.resize(image.size, Image.Resampling.BICUBIC), image, Image.fromarray(soft))


def removed(image: Image.Image, region: np.ndarray) -> Image.Image:
    """With the colours around the region drawn into it."""
    size = _FILLED_AT, _FILLED_AT
    hole = cv2.resize(255 * region.astype(np.uint8), size, interpolation=cv2.INTER_AREA)
    filling = cv2.inpaint(np.array(image.resize(size)), hole, 3, cv2.INPAINT_TELEA)
    return swapped(image, region, Image.fromarray(np.full_like(filling, 128) if hole.all() else filling))


def blanked(image: Image.Image, region: np.ndarray) -> Image.Image:
    """With the photo's mean colour in the region."""
    return swapped(image, region, image.resize((1, 1), Image.Resampling.BOX))


def elsewhere(region: np.ndarray, spared: np.ndarray) -> np.ndarray:
    """The same region, shifted to where it covers least of itself, and then of what is to be `spared`."""
    height, width = region.shape
    steps = ((height * down // _SHIFTS, width * right // _SHIFTS) for down, right in np.ndindex(_SHIFTS, _SHIFTS))
    shifted = (np.roll(region, step, (0, 1)) for step in steps)
    return min(shifted, key=lambda each: 4 * np.count_nonzero(each & region) + np.count_nonzero(each & spared))
