"""Parser of COCO annotation files: captions, polygons, both kinds of RLE, and boxes."""

import json
import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from dataset_scripts.text import file_text

logger = logging.getLogger("conceptlens.coco")

Box = tuple[float, float, float, float]


@dataclass
class CocoRegion:
    """Every instance of one category in one image. Masks stay encoded until asked for."""

    height: int
    width: int
    segmentations: list[Any] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)  # x, y, width, height, clipped to the image
    boxes_without_outline: list[Box] = field(default_factory=list)

    def mask(self) -> np.ndarray:
        """The union of the instances, (height, width) bool. An instance without an outline counts as its box."""
        mask = np.zeros((self.height, self.width), dtype=bool)
        for segmentation in self.segmentations:
            mask |= self._decode(segmentation)
        for x, y, width, height in self.boxes_without_outline:
            mask[math.floor(y) : math.ceil(y + height), math.floor(x) : math.ceil(x + width)] = True
        return mask

    def _decode(self, segmentation: Any) -> np.ndarray:
        if isinstance(segmentation, list):
            segmentation = coco_mask.merge(coco_mask.frPyObjects(segmentation, self.height, self.width))
        elif isinstance(segmentation["counts"], list):
            segmentation = coco_mask.frPyObjects(segmentation, self.height, self.width)
        return coco_mask.decode(segmentation).astype(bool)


@dataclass
class CocoImage:
    """One image's entries in a COCO file."""

    id: int | str
    file_name: str
    width: int
    height: int
    captions: list[str] = field(default_factory=list)
    regions: dict[str, CocoRegion] = field(default_factory=dict)


def same_shape(annotated: tuple[int, int], photo: tuple[int, int]) -> bool:
    """Whether two sizes differ in scale only, as when a copy's photos were shrunk after they were annotated."""
    return min(annotated) > 0 and abs(annotated[0] * photo[1] / (annotated[1] * photo[0]) - 1) < 0.02


def clipped(box: Iterable[float], image_width: float, image_height: float) -> Box | None:
    """The part of a box that lies inside its image, if any does."""
    x, y, width, height = (float(value) for value in box)
    left, top = max(x, 0.0), max(y, 0.0)
    right, bottom = min(x + width, image_width), min(y + height, image_height)
    return (left, top, right - left, bottom - top) if right > left and bottom > top else None


def _outline(segmentation: Any, image: CocoImage) -> Any:
    if isinstance(segmentation, dict):
        if list(segmentation["size"]) != [image.height, image.width]:
            raise ValueError(f"its mask is {segmentation['size']} but the image is {[image.height, image.width]}")
        if isinstance(segmentation["counts"], list) and sum(segmentation["counts"]) != image.height * image.width:
            raise ValueError("its run lengths do not add up to the image's size")
        return segmentation
    if segmentation and not isinstance(segmentation[0], list):  # some exporters leave the outer list out
        segmentation = [segmentation]
    # pycocotools would read a two-point polygon as a box.
    polygons = [[float(value) for value in polygon] for polygon in segmentation or [] if len(polygon) >= 6]
    reach = 100 * max(image.width, image.height)  # pycocotools walks every pixel of an edge
    if not all(sum(map(abs, polygon)) < reach * len(polygon) for polygon in polygons):
        raise ValueError("its polygon lies far outside the image")
    return polygons


def _add_instance(image: CocoImage, category: str, annotation: dict[str, Any]) -> bool:
    if min(image.width, image.height) <= 0:
        raise ValueError(f"its image '{image.file_name}' has no width and height")
    outline = _outline(annotation.get("segmentation"), image)
    box = clipped(annotation["bbox"], image.width, image.height) if annotation.get("bbox") else None
    if not outline and not box:
        return False
    region = image.regions.setdefault(category, CocoRegion(image.height, image.width))
    if outline:
        region.segmentations.append(outline)
    if box:
        region.boxes.append(box)
        if not outline:
            region.boxes_without_outline.append(box)
    return True


def _add_document(path: Path, document: Any, images: dict[str, CocoImage]) -> None:
    place = "the top level"
    dropped = 0
    try:
        # Ids as text, because some exporters quote them in one list and not in the other.
        categories = {str(category["id"]): category["name"] for category in document.get("categories") or []}
        by_id: dict[str, CocoImage] = {}
        for index, entry in enumerate(document["images"]):
            place = f"images[{index}]"
            if not (name := entry["file_name"]) or not isinstance(name, str):
                raise ValueError("its file_name is not a name")
            image = images.setdefault(name, CocoImage(entry["id"], name, 0, 0))
            if by_id.setdefault(str(entry["id"]), image) is not image:
                raise ValueError(f"two images have the id {entry['id']}")
            image.width, image.height = int(entry.get("width") or image.width), int(entry.get("height") or image.height)
        for index, annotation in enumerate(document.get("annotations", [])):
            place = f"annotations[{index}]"
            if (owner := by_id.get(str(annotation["image_id"]))) is None:
                raise ValueError(f"image_id {annotation['image_id']} is not among the images")
            if "caption" in annotation:
                owner.captions.append(str(annotation["caption"] or "").strip())
                if not categories or not (annotation.get("bbox") or annotation.get("segmentation")):
                    continue
            if (category := categories.get(str(annotation["category_id"]))) in (None, ""):
                raise ValueError(f"category_id {annotation['category_id']} is not among the categories, or has no name")
            dropped += not _add_instance(owner, str(category), annotation)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"'{path}' is not valid COCO at {place}: {cause}. Mend it or export it again.") from error
    if dropped:
        logger.warning("%s: dropped %d annotations with no area inside their image.", path, dropped)


def _load(path: Path) -> Any:
    try:
        return json.loads(file_text(path))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"'{path}' is not valid COCO: {error}. Mend it or export it again.") from error


def read_coco(json_paths: Iterable[str | Path], load: Callable[[Path], Any] = _load) -> list[CocoImage]:
    """Join the annotation files of one split, such as its captions and its instances, by image."""
    images: dict[str, CocoImage] = {}
    for path in map(Path, json_paths):
        _add_document(path, load(path), images)
    return list(images.values())
