"""Photos edited with their masks, so that an object and its context come apart."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image, ImageOps

from conceptlens.data import Data, Sample
from modeling_common.images import UnreadableImageError

_SIDE = 336
_MARGIN = 13  # pixels removed around a mask, whose outline is seldom exact
_AREAS = (0.02, 0.4)  # a larger object leaves no context


@dataclass
class Edit:
    """Three variants of a photo that part an object from its context."""

    concept: str
    removed: Image.Image  # the context without the object
    swapped: Image.Image  # the object on another photo
    unrelated: Image.Image  # that other photo, with the same hole filled in


def _small(sample: Sample) -> tuple[Image.Image, tuple[int, int]]:
    image = sample.open()
    return ImageOps.contain(image, (_SIDE, _SIDE)), image.size


def _filled(image: Image.Image, mask: Image.Image) -> Image.Image:
    hole = cv2.dilate(np.asarray(mask), np.ones((_MARGIN, _MARGIN), np.uint8))
    return Image.fromarray(cv2.inpaint(np.asarray(image), hole, 3, cv2.INPAINT_TELEA))


def _edit(sample: Sample, others: list[Sample], random: np.random.Generator) -> Edit | None:
    image, size = _small(sample)
    for concept in map(str, random.permutation(sorted(sample.regions))):
        mask = sample.mask(concept, size)
        donors = [other for other in others if concept not in (*other.regions, *(other.concepts or ()))]
        if donors and _AREAS[0] <= mask.mean() <= _AREAS[1]:
            cut = Image.fromarray(mask).convert("L").resize(image.size, Image.Resampling.BOX)
            other = _small(donors[random.integers(len(donors))])[0].resize(image.size)
            return Edit(concept, _filled(image, cut), Image.composite(image, other, cut), _filled(other, cut))
    return None


def edits(data: Data) -> Iterator[Edit]:
    """At most one for each photo whose concepts are all known, in a fixed random order."""
    random, known = np.random.default_rng(0), [sample for sample in data if sample.concepts is not None]
    for index in random.permutation(len(known)):
        try:
            if edit := _edit(known[index], known, random):
                yield edit
        except UnreadableImageError:  # the pass over the unedited photos names it
            continue
