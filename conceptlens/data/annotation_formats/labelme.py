"""LabelMe's JSON file beside a photo."""

import base64
import math
from collections import Counter
from functools import partial
from pathlib import Path

from conceptlens.data.annotation_formats.shapes import Drawing, corners, ellipse, understood
from conceptlens.data.cells import filled
from conceptlens.data.files import opening
from conceptlens.data.masks import cell_mask
from conceptlens.data.samples import Sample
from conceptlens.data.text import read_json


def is_labelme(path: Path) -> bool:
    return '"shapes"' in opening(path)


def add_labelme(sample: Sample, path: Path, left_out: Counter[str]) -> None:
    document = read_json(path)
    place = f"'{path}'"
    with understood(place):
        size = document.get("imageWidth"), document.get("imageHeight")
        drawing = Drawing(place, left_out, (int(size[0]), int(size[1])) if all(size) else None)
        for shape in document["shapes"]:
            name, kind, points = shape["label"], shape.get("shape_type") or "polygon", shape["points"]
            if kind == "rectangle" and len(points) == 2:
                drawing.outline(name, corners(*points[0], *points[1]))
            elif kind == "circle":
                radius = math.dist(*points)
                drawing.outline(name, ellipse(points[0][0], points[0][1], radius, radius))
            elif kind in ("polygon", "rectangle", "rotation", "oriented_rectangle"):
                drawing.outline(name, points)
            elif kind == "mask":
                drawing.bitmap(name, partial(cell_mask, base64.b64decode(shape["mask"]), place), *map(int, points[0]))
            elif kind in ("point", "points"):
                for x, y in points:
                    drawing.point(name, x, y)
            else:
                left_out[kind] += 1
        sample.labels = sample.labels or filled([name for name, on in (document.get("flags") or {}).items() if on])
    drawing.onto(sample)
