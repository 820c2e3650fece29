"""Parser of COCO annotation files: captions, polygons, both kinds of RLE, and boxes."""

import json
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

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
    id: int | str
    file_name: str
    width: int
    height: int
    captions: list[str] = field(default_factory=list)
    regions: dict[str, CocoRegion] = field(default_factory=dict)


def _clipped(box: Iterable[float], image: CocoImage) -> Box | None:
    x, y, width, height = (float(value) for value in box)
    left, top = max(x, 0.0), max(y, 0.0)
    right, bottom = min(x + width, image.width), min(y + height, image.height)
    return (left, top, right - left, bottom - top) if right > left and bottom > top else None


def _outline(segmentation: Any, image: CocoImage) -> Any:
    if isinstance(segmentation, dict):
        if list(segmentation["size"]) != [image.height, image.width]:
            raise ValueError(f"its mask is {segmentation['size']} but the image is {[image.height, image.width]}")
        if isinstance(segmentation["counts"], list) and sum(segmentation["counts"]) != image.height * image.width:
            raise ValueError("its run lengths do not add up to the image's size")
        return segmentation
    # pycocotools would read a two-point polygon as a box.
    return [[float(value) for value in polygon] for polygon in segmentation or [] if len(polygon) >= 6]


def _add_instance(image: CocoImage, category: str, annotation: dict[str, Any]) -> bool:
    outline = _outline(annotation.get("segmentation"), image)
    box = _clipped(annotation["bbox"], image) if annotation.get("bbox") else None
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


def _read_file(path: Path, images: dict[str, CocoImage]) -> None:
    place = "the top level"
    dropped = 0
    try:
        document = json.loads(path.read_bytes())
        categories = {category["id"]: str(category["name"]) for category in document.get("categories", [])}
        by_id = {}
        for index, entry in enumerate(document["images"]):
            place = f"images[{index}]"
            image = CocoImage(entry["id"], entry["file_name"], int(entry.get("width", 0)), int(entry.get("height", 0)))
            image = by_id[image.id] = images.setdefault(image.file_name, image)
            image.width, image.height = int(entry.get("width", image.width)), int(entry.get("height", image.height))
        for index, annotation in enumerate(document.get("annotations", [])):
            place = f"annotations[{index}]"
            if annotation["image_id"] not in by_id:
                raise ValueError(f"image_id {annotation['image_id']} is not among the images")
            image = by_id[annotation["image_id"]]
            if "caption" in annotation:
                image.captions.append(str(annotation["caption"] or "").strip())
            elif annotation["category_id"] not in categories:
                raise ValueError(f"category_id {annotation['category_id']} is not among the categories")
            else:
                dropped += not _add_instance(image, categories[annotation["category_id"]], annotation)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"'{path}' is not valid COCO at {place}: {cause}. Mend it or export it again.") from error
    if dropped:
        logger.warning("%s: dropped %d annotations with no area inside their image.", path, dropped)


def read_coco(json_paths: Iterable[str | Path]) -> list[CocoImage]:
    """Join the annotation files of one split, such as its captions and its instances, by image."""
    images: dict[str, CocoImage] = {}
    for path in json_paths:
        _read_file(Path(path), images)
    return list(images.values())
