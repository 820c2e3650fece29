"""The segmentation protocol of Gandelsman et al.'s code: the top class's map against the image's foreground."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from transformers.utils import cached_file

from conceptlens.celf.lists import Concepts, read_concepts
from conceptlens.data import Sample
from conceptlens.data.class_lists import read_classes
from conceptlens.evaluation.annotations import NothingToJudgeError
from conceptlens.evaluation.answers import Method, as_map, as_scores, ask
from conceptlens.measures.pixels import SIDE, PixelTally, squared
from conceptlens.messages import InputError, ResourceError

IMAGENET_MODEL = "google/vit-base-patch16-224"  # only its config is fetched


def imagenet_classes() -> list[str]:
    """The first name of each of ImageNet's 1,000 classes."""
    try:
        labels = json.loads(Path(cached_file(IMAGENET_MODEL, "config.json")).read_bytes())["id2label"]
    except OSError as error:
        raise ResourceError(
            f"Cannot fetch ImageNet's class names from '{IMAGENET_MODEL}'. Check the connection, or give --classes."
        ) from error
    return [names.split(",")[0] for names in labels.values()]


def centre_crop(image: Image.Image) -> Image.Image:
    """The shorter side scaled to the protocol's size, then the middle square."""
    width, height = (int(SIDE * side / min(image.size)) for side in image.size)
    left, top = round((width - SIDE) / 2), round((height - SIDE) / 2)
    return image.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + SIDE, top + SIDE))


class GandelsmanSegmentation:
    """Images are cropped but masks are squashed, as in that code, so the two line up on square images only."""

    def __init__(self, classes: Concepts | None = None, subtract_mean: bool = True) -> None:
        self.classes = imagenet_classes() if classes is None else read_concepts(read_classes(classes).names)
        if subtract_mean and len(self.classes) < 2:
            raise InputError("The mean map of one class is its own map, so nothing would be left. Give more classes.")
        self.subtract_mean = subtract_mean
        self.images = 0
        self.tallies: dict[str, PixelTally] = defaultdict(PixelTally)

    def add(self, sample: Sample, image: Image.Image, localizer: Method, scorer: Method) -> None:
        foreground = np.any([sample.mask(name, image.size) for name in sample.regions], axis=0)
        truth = squared(foreground, Image.Resampling.NEAREST) > 0
        if not truth.any():
            return
        crop = centre_crop(image)
        scores = next(iter(ask(scorer, sample, crop, self.classes, ()).values()))
        top = int(as_scores(scores, sample).argmax())
        asked = self.classes if self.subtract_mean else [self.classes[top]]
        for method, answers in ask(localizer, sample, crop, asked, self.tallies).items():
            grid = as_map(answers[top if self.subtract_mean else 0], sample)[0]
            if self.subtract_mean:
                grid = grid - sum(as_map(answer, sample)[0] for answer in answers) / len(answers)
            heatmap = squared(grid, Image.Resampling.BILINEAR).clip(min=0)
            self.tallies[method].add(heatmap, heatmap > heatmap.mean(), truth, photo=self.images)
        self.images += 1

    def figures(self) -> dict[str, Any]:
        if not self.images:
            raise NothingToJudgeError("Every mask is empty. Check that the objects are not 0 in the mask files.")
        methods = {method: tally.figures() for method, tally in self.tallies.items()}
        return {"protocol": "gandelsman", "images": self.images, "classes": len(self.classes), "methods": methods}
