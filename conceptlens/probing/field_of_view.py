"""The part of a photo that a classifier sees after its own crop. Every region and edit lies within it."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from conceptlens.models.classifiers import Classifier

Box = tuple[int, int, int, int]  # left, top, right, bottom
_STEPS = 127  # of a margin, which takes seven questions
_THIN = 0.02  # of a side


def field_of_view(classifier: Classifier, size: tuple[int, int]) -> Box:
    """Noise goes into the margins of a grey picture until the classifier notices. A crop is taken to be central.

    Where its pixels can be had they are compared, and it is not run.
    """
    width, height = size
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    # Each pixel's distance from the nearer edge, across and down.
    depths = [np.minimum(np.arange(side), np.arange(side)[::-1]) for side in size]
    depths = [depths[0][None, :, None], depths[1][:, None, None]]

    def response(noisy: np.ndarray) -> object:
        images = [Image.fromarray(np.where(noisy, noise, 128))]
        if classifier.prepare:
            return classifier.guarded(classifier.prepare, images).cpu().double().numpy().tobytes()
        return classifier(images)

    plain = response(np.array(False))

    def margin(depth: np.ndarray) -> int:
        deepest = int(depth.max())
        if response(depth >= deepest * (1 - _THIN)) == plain:  # as with bare labels: its silence would prove nothing
            return 0
        tried = np.unique(np.linspace(0, deepest, _STEPS).astype(int)).tolist()
        first = bisect_left(tried[:-1], True, key=lambda reach: response(depth <= reach) != plain)
        return tried[first]

    left, top = map(margin, depths)
    return left, top, width - left, height - top


@dataclass(frozen=True)
class Canvas:
    """A photo, and the `box` of it that is edited."""

    photo: Image.Image
    box: Box

    @cached_property
    def seen(self) -> Image.Image:
        return self.photo.crop(self.box)

    def within(self, pixels: np.ndarray) -> np.ndarray:
        """The seen part of a mask or a heatmap of the whole photo."""
        left, top, right, bottom = self.box
        return pixels[top:bottom, left:right]

    def framed(self, edited: Image.Image) -> Image.Image:
        """The whole photo around an edit of the seen part, so that the classifier crops it as it did before."""
        photo = self.photo.copy()
        photo.paste(edited, self.box)
        return photo


def scaled(box: Box, size: tuple[int, int], to: tuple[int, int]) -> Box:
    """The same box in the photo at another size. It keeps a pixel at least."""
    left, top, right, bottom = (round(edge * to[at % 2] / size[at % 2]) for at, edge in enumerate(box))
    left, top = min(left, to[0] - 1), min(top, to[1] - 1)
    return left, top, max(right, left + 1), max(bottom, top + 1)
