"""The `datasets` builder of CUB with concepts that a zero-shot detector boxes (CHILI, appendix B, after VLG-CBM)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from PIL import Image, ImageOps

from dataset_scripts.coco import Box, CocoRegion, clipped
from dataset_scripts.cub import read_cub
from dataset_scripts.cub_builder import URL
from dataset_scripts.regions import Annotated, RegionBuilder
from dataset_scripts.sources import native_folder

# From an upright photo, concepts and the least score to what was found: each a concept and (x, y, width, height).
Detector = Callable[[Image.Image, Sequence[str], float], Iterable[tuple[str, Box]]]


class CubBoxes(RegionBuilder):
    """A concept counts as present where the detector boxes it. The default `threshold` is VLG-CBM's."""

    TITLE = "CUB-200-2011 with detected concepts"
    ABOUT = (
        "Bird photos with their species. The concepts and their boxes are model-labelled, by a zero-shot detector, and "
        "nobody has checked them. Each mask is the union of a concept's boxes."
    )
    CREDITS = (
        "Photos and species: Wah, Branson, Welinder, Perona and Belongie, The Caltech-UCSD Birds-200-2011 Dataset. "
        "Human captions: collected by Reed, Akata, Lee and Schiele (2016). Each photo belongs to its owner, and the "
        "data set is for non-commercial research: check its terms before sharing."
    )

    def __init__(self, *, detector: Detector, concepts: Sequence[str], threshold: float = 0.15, **options: Any) -> None:
        if not 0 <= threshold < 1:
            raise ValueError(f"threshold must be from 0 to below 1, not {threshold}.")
        super().__init__(**options)
        self.detector, self.concepts, self.threshold = detector, list(concepts), threshold
        self.facts |= {"detector": getattr(detector, "__name__", type(detector).__name__), "threshold": threshold}

    def annotated(self) -> list[Annotated]:
        photos = read_cub(native_folder(self.source, URL), quick=True)
        return [Annotated(str(p.id), p.path, p.class_name, {}, p.split, p.captions) for p in photos]

    def row(self, split: str, item: Annotated) -> dict[str, Any]:
        """Detects here, so that only the photos that `size` keeps are looked at, and by all workers."""
        assert item.path is not None
        with Image.open(item.path) as stored:
            photo = ImageOps.exif_transpose(stored).convert("RGB")
        boxes: dict[str, list[Box]] = {concept: [] for concept in self.concepts}
        for concept, box in self.detector(photo, self.concepts, self.threshold):
            boxes[concept] += filter(None, [clipped(box, *photo.size)])
        regions = {name: CocoRegion(photo.height, photo.width, [], own, own) for name, own in boxes.items() if own}
        return super().row(split, replace(item, regions=regions))
