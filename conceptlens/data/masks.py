"""Masks from pictures and boxes, made when they are asked for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from conceptlens.messages import InputError
from dataset_scripts.coco import Box, CocoRegion
from dataset_scripts.voc import VOID
from modeling_common.images import UnreadableImageError, open_image, open_values
from modeling_common.limits import MAX_PIXELS


def open_mask(source: Any, place: str) -> Image.Image:
    try:
        return open_values(source)
    except (UnreadableImageError, ValueError) as error:
        raise InputError(f"{place}: cannot read the mask. {error}") from error


def check_size(width: int, height: int, place: str) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{place}: {width}×{height} is over the limit of {MAX_PIXELS:,} pixels. Mend it.")


def region_mask(region: CocoRegion, place: str) -> np.ndarray:
    check_size(region.width, region.height, place)
    try:
        return region.mask()
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{place}: cannot decode the mask ({error}). Export it again.") from error


def box_mask(photo: Any, boxes: list[Box], size: tuple[int, int] | None, place: str) -> np.ndarray:
    """The union of boxes drawn at `size`, or on the upright photo if that is unknown."""
    width, height = size or open_image(photo).size
    return region_mask(CocoRegion(height, width, boxes_without_outline=boxes), place)


def _foreground(image: Image.Image, layer: bool) -> np.ndarray:
    if "A" in image.getbands():
        painted = np.asarray(image.getchannel("A")) >= 128
        if layer or not painted.all():  # on a transparent layer, perhaps in black
            return painted
    values = np.asarray(image) if len(image.getbands()) == 1 else np.asarray(image.convert("RGB")).max(axis=2)
    if values.dtype != np.uint8:
        return values > 0
    between = values[(values > 0) & (values < VOID)]
    if not between.size:
        return values > 0
    if image.mode != "P" and values.max() > 200 and between.max() > 127:  # soft edges, or JPEG's noise
        return values > 127
    return (values > 0) & (values != VOID) if len(image.getbands()) == 1 else values > 0


def cell_mask(source: Any, place: str, layer: bool = False) -> np.ndarray:
    """A table's mask: a picture, an array, or COCO's RLE. A `layer` is known to be transparent outside it."""
    source = source() if callable(source) else source
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return source > 0.5
    if isinstance(source, Mapping) and len(size := source.get("size", ())) == 2:
        return region_mask(CocoRegion(int(size[0]), int(size[1]), [dict(source)]), place)
    return _foreground(open_mask(source, place), layer)


def union(masks: Sequence[Callable[[], np.ndarray]], place: str) -> np.ndarray:
    total = masks[0]()
    for mask in (make() for make in masks[1:]):
        if mask.shape != total.shape:
            raise InputError(f"{place}: the masks of one concept differ in size. Make them at the image's size.")
        total = total | mask
    return total
