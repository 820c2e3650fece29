"""Whether two photos show the same scene: their fine detail must match, once they are shifted and scaled."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

_SIDE, _COLOURS_SIDE = 64, 8
_MARGIN = 10  # what lies within it in one miniature is looked for in the other
_SCALES = (1, 0.95, 1.05, 0.9, 1.11, 0.84, 1.19)
_COARSE, _FINE = 3.0, 0.8  # the blurs between which detail lies, in pixels
_FAINT = 1.0  # in grey levels
_TEXTURED = 0.6  # the share of pixels with any detail, below which a picture is a shape on a plain ground
_SAME_COLOUR, _SAME_SHAPE = 10, 0.95


class Miniature(NamedTuple):
    """A few thousand bytes of a photo."""

    grey: np.ndarray
    colours: np.ndarray

    @classmethod
    def of(cls, image: Image.Image) -> "Miniature":
        small = image.resize((_SIDE, _SIDE), Image.Resampling.BOX)
        return cls(np.array(small.convert("L")), np.array(small.reduce(_SIDE // _COLOURS_SIDE)))

    @classmethod
    def blank(cls, count: int) -> "Miniature":
        """Room for so many."""
        shapes = (count, _SIDE, _SIDE), (count, _COLOURS_SIDE, _COLOURS_SIDE, 3)
        return cls(*(np.empty(shape, np.uint8) for shape in shapes))

    def mirrored(self) -> "Miniature":
        return Miniature(self.grey[:, ::-1], self.colours[:, ::-1])

    def detail(self) -> np.ndarray:
        """Faint detail counts nearly as much as strong: one dark blob in the middle would match any other."""
        values = self.grey.astype(np.float32)
        return np.tanh((cv2.GaussianBlur(values, (0, 0), _FINE) - cv2.GaussianBlur(values, (0, 0), _COARSE)) / _FAINT)


def _best_correlation(whole: np.ndarray, part: np.ndarray) -> float:
    return float(cv2.matchTemplate(whole, part, cv2.TM_CCOEFF_NORMED).max()) if part.std() > 0.01 else 0.0


def overlaps(one: Miniature, other: Miniature, needed: float) -> bool:
    """Whether the detail correlates so much. Plain shapes would match any like them, so those must be the same."""
    own, whole = one.detail(), other.detail()
    if min((np.abs(each) > 0.05).mean() for each in (own, whole)) < _TEXTURED:
        is_coloured_alike = np.abs(one.colours.astype(int) - other.colours).max() <= _SAME_COLOUR
        return bool(is_coloured_alike) and _best_correlation(whole, own) >= _SAME_SHAPE
    centre = own[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    return any(_best_correlation(whole, cv2.resize(centre, None, fx=scale, fy=scale)) >= needed for scale in _SCALES)
