"""The JSON of Create ML and of FiftyOne's classification sets."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from conceptlens.data.annotation_formats.exports import read_exports
from conceptlens.data.annotation_formats.shapes import Drawing, centred_box, corners, understood
from conceptlens.data.cells import filled
from conceptlens.data.locating import ImageLocator
from conceptlens.data.samples import Sample
from conceptlens.data.text import read_json


def _create_ml(path: Path, locate: ImageLocator, left_out: Counter[str]) -> Iterator[Sample]:
    for number, item in enumerate(read_json(path), 1):
        place = f"'{path}', image {number}"
        with understood(place):
            name, drawing = item.get("imagefilename") or item["image"], Drawing(place, left_out)
            for each in item["annotation" if "annotation" in item else "annotations"]:
                box = (float(each["coordinates"][key]) for key in ("x", "y", "width", "height"))
                drawing.outline(each["label"], centred_box(*box))
            sample = Sample(name, locate(name))
        yield drawing.onto(sample, complete=True)


def _fiftyone(path: Path, locate: ImageLocator, left_out: Counter[str]) -> Iterator[Sample]:
    """A photo has a class, a class's number, several, or detections whose boxes are shares of its sides."""
    document = read_json(path)
    if not isinstance(document.get("labels"), dict) or not (path.parent / "data").is_dir():
        return
    classes = document.get("classes")
    for key, said in document["labels"].items():
        place = f"'{path}', '{key}'"
        sample, drawing = Sample(key, locate(key)), Drawing(place, left_out)
        with understood(place):
            for each in said if isinstance(said, list) else [said]:
                name = each["label"] if isinstance(each, dict) else each
                if classes and name not in classes and re.fullmatch(r"\d+(\.0)?", str(name)):
                    name = classes[int(float(name))]
                if isinstance(each, dict) and "bounding_box" in each:
                    x, y, width, height = map(float, each["bounding_box"])
                    drawing.outline(name, corners(x, y, x + width, y + height), relative=True)
                else:
                    sample.labels += filled(name)
        yield drawing.onto(sample, complete=said == [])  # no classes, and no answer at all, are both null


read_create_ml = partial(read_exports, ".json", r'\A\s*\[(?=.*"annotations?")(?=.*"coordinates"\s*:\s*\{)', _create_ml)
read_fiftyone = partial(read_exports, ".json", r'\A\s*\{\s*"(?:classes|labels)"', _fiftyone)
