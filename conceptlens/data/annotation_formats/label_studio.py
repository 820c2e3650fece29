"""Label Studio's JSON. Its values are in per cent of the photo's sides, which a result need not state."""

import base64
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from conceptlens.data.annotation_formats.exports import read_exports
from conceptlens.data.annotation_formats.shapes import Drawing, Size, corners, ellipse, turned, understood
from conceptlens.data.cells import filled
from conceptlens.data.files import is_image_name
from conceptlens.data.locating import ImageLocator
from conceptlens.data.masks import cell_mask
from conceptlens.data.samples import Caption, Sample
from conceptlens.data.text import read_json

_GEOMETRY = {"x", "points", "rle", "vertices", "imageDataURL"}  # a region's value has one of these
_CURVE_STEPS = np.linspace(0, 1, 16, endpoint=False)[:, None]


def _shares(value: dict[str, Any], across: str = "x", down: str = "y") -> np.ndarray:
    return np.array([float(value[across]), float(value[down])]) / 100


def _turned_outline(shares: np.ndarray, degrees: float, about: np.ndarray, size: Size) -> np.ndarray:
    """In pixels, as a turn depends on the photo's shape."""
    return turned(shares * size, degrees, about * size)


def _vector_outline(vertices: list[dict[str, Any]]) -> np.ndarray:
    """Of a closed path. A Bézier vertex has a control point on the way in, and one on the way out."""
    t, pieces = _CURVE_STEPS, []
    for start, end in pairwise([*vertices, vertices[0]]):
        leaving = start["controlPoint2"] if start.get("isBezier") else start
        arriving = end["controlPoint1"] if end.get("isBezier") else end
        a, b, c, d = map(_shares, (start, leaving, arriving, end))
        is_straight = leaving is start and arriving is end
        pieces.append([a] if is_straight else (1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t**3 * d)
    return np.concatenate(pieces)


def _draw(drawing: Drawing, kind: str, value: dict[str, Any], name: str) -> None:
    if kind in ("rectangle", "ellipse"):
        start = _shares(value)  # a box's first corner or an ellipse's centre, about which it turns
        if kind == "rectangle":
            outline = corners(*start, *start + _shares(value, "width", "height"))
        else:
            outline = ellipse(*start, *_shares(value, "radiusX", "radiusY"))
        drawing.sized_outline(name, partial(_turned_outline, outline, float(value.get("rotation") or 0), start))
    elif kind == "polygon":
        drawing.outline(name, np.array(value["points"], float) / 100, relative=True)
    elif kind == "vector" and value.get("closed"):
        drawing.outline(name, _vector_outline(value["vertices"]), relative=True)
    elif kind == "bitmask":
        picture = base64.b64decode(value["imageDataURL"].rpartition(",")[2])
        drawing.bitmap(name, partial(cell_mask, picture, drawing.place, layer=True), 0, 0)
    elif kind == "keypoint":
        x, y = _shares(value)
        drawing.point(name, x, y, relative=True)
    else:
        drawing.left_out["open vector" if kind == "vector" else kind] += 1


def _add_results(sample: Sample, drawing: Drawing, results: list[dict[str, Any]]) -> None:
    # Where a tool and its labels are separate tags, they share an id.
    named = {each.get("id"): each["value"]["labels"] for each in results if each["type"] == "labels"}
    for result in results:
        kind, value = result["type"], result.get("value", {})
        if result.get("original_width"):
            drawing.size = int(result["original_width"]), int(result["original_height"])
        if not _GEOMETRY.isdisjoint(value):
            is_remark = kind in ("labels", "choices", "taxonomy", "textarea", "rating", "number")  # on another's region
            for name in [] if is_remark else value.get(kind) or named.get(result.get("id")) or ["object"]:
                _draw(drawing, kind.removesuffix("labels"), value, name)
        elif kind in ("choices", "taxonomy"):
            sample.labels += filled([each[-1] if isinstance(each, list) else each for each in value[kind]])
        elif kind == "textarea":
            sample.captions += map(Caption, filled(value["text"]))
        else:
            drawing.left_out[kind] += 1


def _samples(path: Path, locate: ImageLocator, left_out: Counter[str]) -> Iterator[Sample]:
    for number, task in enumerate(read_json(path), 1):
        place = f"'{path}', task {number}"
        with understood(place):
            paths = (cell for cell in task["data"].values() if isinstance(cell, str) and is_image_name(cell))
            name = next(paths, None) or task["data"]["image"]
            sample, drawing = Sample(name, locate(name)), Drawing(place, left_out)
            done = [each for each in task.get("annotations", ()) if not each.get("was_cancelled")]
            if done:  # several people's work would count twice
                counted = max(reversed(done), key=lambda each: bool(each.get("ground_truth")))
                _add_results(sample, drawing, counted["result"])
        yield drawing.onto(sample)


read_label_studio = partial(read_exports, ".json", r'\A\s*\[(?=.*"annotations")(?=.*"from_name")', _samples)
