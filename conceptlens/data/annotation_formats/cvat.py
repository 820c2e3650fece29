"""CVAT for images 1.1."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree

from conceptlens.data.annotation_formats.exports import read_exports
from conceptlens.data.annotation_formats.shapes import Drawing, corners, ellipse, turned, understood
from conceptlens.data.cells import filled
from conceptlens.data.locating import ImageLocator
from conceptlens.data.samples import Sample, split_named
from conceptlens.data.text import read_text
from conceptlens.messages import InputError


def _numbers(element: Element, names: str) -> list[float]:
    return [float(element.attrib[name]) for name in names.split()]


def _points(element: Element) -> np.ndarray:
    return np.array([pair.split(",") for pair in element.attrib["points"].split(";")], float)


def _unpacked(runs: list[int], width: int, height: int, place: str) -> np.ndarray:
    """Row by row, starting with a run of background."""
    if sum(runs) != width * height:
        raise InputError(f"{place}: a mask's runs do not fill its box. Export it again.")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)


def _draw(drawing: Drawing, shape: Element) -> None:
    name = shape.attrib["label"]
    if shape.get("outside") == "1":
        return
    if shape.tag in ("box", "ellipse"):
        form, names = (corners, "xtl ytl xbr ybr") if shape.tag == "box" else (ellipse, "cx cy rx ry")
        path = form(*_numbers(shape, names))
        drawing.outline(name, turned(path, float(shape.get("rotation", 0)), path.mean(0)))
    elif shape.tag == "polygon":
        drawing.outline(name, _points(shape))
    elif shape.tag == "mask":
        left, top, width, height = map(int, _numbers(shape, "left top width height"))
        drawing.bitmap(
            name,
            partial(_unpacked, list(map(int, shape.attrib["rle"].split(","))), width, height, drawing.place),
            left,
            top,
        )
    elif shape.tag == "points":
        for x, y in _points(shape):
            drawing.point(name, x, y)
    elif shape.tag == "skeleton":
        for joint in shape.findall("points"):
            _draw(drawing, joint)
    elif shape.tag != "tag":
        drawing.left_out[shape.tag] += 1


def _samples(path: Path, locate: ImageLocator, left_out: Counter[str]) -> Iterator[Sample]:
    try:
        root = ElementTree.fromstring(read_text(path).strip())
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"'{path}' is not whole XML ({error}). Export it again.") from error
    if root.find("track") is not None:
        raise InputError(f"'{path}' holds a video's tracks. Export it as CVAT for images 1.1.")
    has_areas = any(root.find(f"image/{tag}") is not None for tag in ("box", "polygon", "ellipse", "mask"))
    for number, image in enumerate(root.findall("image"), 1):
        place = f"'{path}', image {number}"
        with understood(place):
            width, height = map(int, _numbers(image, "width height"))
            drawing, subset, name = (
                Drawing(place, left_out, (width, height)),
                image.get("subset", ""),
                image.attrib["name"],
            )
            for shape in image:
                _draw(drawing, shape)
            labels = filled([tag.attrib["label"] for tag in image.findall("tag")])
        sample = Sample(name, locate.within(subset, name), labels=labels, split=split_named(subset))
        yield drawing.onto(sample, has_areas)


read_cvat = partial(read_exports, ".xml", r"<annotations>\s*<version>", _samples)
