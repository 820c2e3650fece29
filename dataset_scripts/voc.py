"""Parser of Pascal VOC: XML boxes, palette masks and the lists in `ImageSets`."""

import logging
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from defusedxml import ElementTree

from dataset_scripts.coco import Box, clipped
from dataset_scripts.text import file_text

logger = logging.getLogger("conceptlens.datasets")

VOID = 255
CLASSES = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "dining table",
    "dog", "horse", "motorbike", "person", "potted plant", "sheep", "sofa", "train", "tv monitor",
)  # fmt: skip
_IN_WORDS = {name.replace(" ", ""): name for name in CLASSES}


@dataclass
class VocAnnotation:
    """`size` is (width, height), or None where the labelling tool left it out. `dropped` counts boxes with no area."""

    file_name: str
    size: tuple[int, int] | None
    boxes: dict[str, list[Box]] = field(default_factory=dict)
    dropped: int = 0


def in_words(name: str) -> str:
    """A class as a prompt needs it: "pottedplant" is "potted plant"."""
    return _IN_WORDS.get(name.strip(), name.strip())


def _number(element: Any, path: str) -> float:
    if not (text := (element.findtext(path) or "").strip()):
        raise ValueError(f"it has no {path}")
    return float(text.replace(",", "."))  # some tools write the locale's decimal comma


def _corners(element: Any) -> tuple[float, float, float, float]:
    xs, ys = (sorted(_number(element, f"bndbox/{axis}{end}") for end in ("min", "max")) for axis in "xy")
    return xs[0], ys[0], xs[1], ys[1]


def parse_annotation(content: str | bytes, path: Path) -> VocAnnotation | None:
    """The boxes in the content of the file at `path`, or None if it is XML of another kind."""
    place = ""
    try:
        root = ElementTree.fromstring(content.strip())
        if root.tag != "annotation":
            return None
        width, height = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
        size = (width, height) if min(width, height) > 0 else None
        annotation = VocAnnotation(root.findtext("filename") or "", size)
        for number, element in enumerate(root.findall("object"), 1):
            place = f", object {number}"
            if not (name := in_words(element.findtext("name") or "")):
                raise ValueError("it has no name")
            left, top, right, bottom = _corners(element)
            # VOC counts pixels from 1, and includes both ends.
            box = (left - 1, top - 1, right - left + 1, bottom - top + 1)
            if inside := clipped(box, *(size or (math.inf, math.inf))):
                annotation.boxes.setdefault(name, []).append(inside)
            else:
                annotation.dropped += 1
    except (ElementTree.ParseError, ValueError, OverflowError) as error:
        raise ValueError(f"'{path}'{place}: not a whole VOC annotation ({error}). Mend or remove it.") from error
    return annotation


def voc_folders(root: Path) -> list[Path]:
    """`root` if it is a year's folder, or the years in it or in its `VOCdevkit`."""
    places = [root, *sorted(root.glob("VOC*")), *sorted(root.glob("VOCdevkit/VOC*"))]
    annotated = ("Annotations", "SegmentationClass", "ImageSets")
    return [p for p in places if (p / "JPEGImages").is_dir() and any((p / name).is_dir() for name in annotated)]


def _lines(path: Path) -> list[str]:
    lines = file_text(path).splitlines() if path.is_file() else []
    return [kept for line in lines if (kept := line.strip()) and not kept.startswith("#")]


def read_splits(folder: Path) -> dict[str, str]:
    """Each listed photo's split. Segmentation's lists outrank Main's, and a held-out list outranks train."""
    splits: dict[str, str] = {}
    for task in ("Segmentation", "Main"):
        lists = {name: _lines(folder / "ImageSets" / task / f"{name}.txt") for name in ("test", "val", "train")}
        if twice := set(lists["train"]) & {*lists["val"], *lists["test"]}:
            logger.warning(
                "'%s': %d photos are listed for training and held out too; they are held out.", folder, len(twice)
            )
        lists["trainval"] = _lines(folder / "ImageSets" / task / "trainval.txt")
        splits = {stem: split for split, stems in reversed(lists.items()) for stem in stems} | splits
    return splits


def read_own_classes(folder: Path) -> list[tuple[str, tuple[int, ...] | None]]:
    """The masks' classes in order, with their colours if known: CVAT's `labelmap.txt`, or one name a line."""
    if not (lines := _lines(folder / "labelmap.txt")):
        names = _lines(folder / "class_names.txt") or _lines(folder / "classes.txt")
        return [(in_words(name), None) for name in names if name != "__ignore__"]
    try:
        rows = [[*line.split(":"), ""] for line in lines]
        return [(in_words(row[0]), tuple(map(int, row[1].split(","))) if row[1] else None) for row in rows]
    except ValueError as error:
        raise ValueError(f"'{folder / 'labelmap.txt'}': {error}. Write each line as name:R,G,B::.") from error
