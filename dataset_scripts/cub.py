"""Parser of CUB-200-2011 in its native layout, with the captions of Reed et al. where `text/` lies beside it."""

import io
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from PIL import Image

from dataset_scripts.coco import clipped
from dataset_scripts.text import file_text

logger = logging.getLogger("conceptlens.datasets")
T = TypeVar("T")

_UNBOUNDED = (math.inf, math.inf)
_CERTAINTIES = {1: "not visible", 2: "guessing", 3: "probably", 4: "definitely"}


class CubAttribute(NamedTuple):
    """An attribute marked as present: `has_wing_color::blue`, its phrase "blue wing", and how sure the worker was."""

    name: str
    phrase: str
    certainty: str


@dataclass
class CubImage:
    """One photo. `box` is (x, y, width, height) clipped to it; `parts` holds the (x, y) of visible parts only."""

    id: int
    path: Path
    class_name: str
    split: str | None = None
    box: tuple[float, float, float, float] | None = None
    parts: dict[str, tuple[float, float]] = field(default_factory=dict)
    attributes: list[CubAttribute] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)


def is_cub(root: str | Path) -> bool:
    """Whether `root` is the `CUB_200_2011` folder or the one above it."""
    return _index_folder(Path(root)) is not None


def read_cub(root: str | Path, *, quick: bool = False) -> list[CubImage]:
    """Every photo of `images.txt`, in its order. Only that file, the classes and the class labels must exist.

    `quick` skips the 3.7 million attribute rows and opens no photo, so a box may pass the right or lower edge.
    """
    folder = _index_folder(Path(root))
    if folder is None:
        raise ValueError(
            f"'{root}' is not CUB-200-2011: it has no images.txt, classes.txt and image_class_labels.txt. "
            "Name the unpacked CUB_200_2011 folder or the folder above it."
        )
    classes = {i: name.split(".", 1)[-1].replace("_", " ") for i, name in _names(folder / "classes.txt").items()}
    labels = dict(_rows(folder / "image_class_labels.txt", lambda f: (int(f[0]), classes[int(f[1])])))
    images = {}
    for i, name in _names(folder / "images.txt").items():
        if i not in labels:
            raise ValueError(f"'{folder / 'image_class_labels.txt'}' has no row for image {i}. Add its class.")
        images[i] = CubImage(i, folder / "images" / name, labels[i])

    for i, split in _rows(folder / "train_test_split.txt", lambda f: (int(f[0]), {"0": "test", "1": "train"}[f[1]])):
        if i in images:
            images[i].split = split
    _add_boxes(folder, images, quick)
    parts = _names(folder / "parts" / "parts.txt")
    for i, part, point, visible in _rows(
        folder / "parts" / "part_locs.txt",
        lambda f: (int(f[0]), parts[int(f[1])], (float(f[2]), float(f[3])), float(f[4])),
    ):
        if visible and i in images:
            images[i].parts[part] = point
    if not quick:
        _add_attributes(folder, images)
    _add_captions(folder, images)
    return list(images.values())


def attribute_names(root: str | Path) -> dict[int, str]:
    """The attributes by id, from wherever this copy of the data set keeps `attributes.txt`."""
    folder = _index_folder(Path(root)) or Path(root)
    places = (folder / "attributes", folder, folder.resolve().parent)
    return next((names for place in places if (names := _names(place / "attributes.txt"))), {})


def attribute_phrase(name: str) -> str:
    """An attribute in plain words: `has_wing_color::blue` is "blue wing"."""
    subject, _, value = name.removeprefix("has_").replace("_", " ").partition("::")
    part, _, aspect = subject.rpartition(" ")
    value = value.split(" (")[0]
    if aspect == "length":
        return f"{part} {value.replace('the same as', 'as long as')}"
    if aspect == "shape" and part in ("wing", "tail"):
        return value.replace("-wings", " wings")
    if aspect == "pattern":
        return f"{value.removesuffix(' pattern')} {subject}"
    return f"{value} {subject if part in ('', 'primary') else part}".strip()


def _index_folder(root: Path) -> Path | None:
    needed = ("images.txt", "classes.txt", "image_class_labels.txt")
    return next((f for f in (root, root / "CUB_200_2011") if all((f / name).is_file() for name in needed)), None)


def _rows(path: Path, parse: Callable[[list[str]], T]) -> Iterator[T]:
    if not path.is_file():
        return
    with io.StringIO(file_text(path)) as lines:
        for number, line in enumerate(lines, 1):
            if fields := line.split():
                try:
                    yield parse(fields)
                except (ValueError, LookupError) as error:
                    raise ValueError(
                        f"'{path}', line {number}: '{line.strip()[:80]}' has a missing field, a bad number or an "
                        "unknown id. Mend the line or unpack the data set again."
                    ) from error


def _names(path: Path) -> dict[int, str]:
    return dict(_rows(path, lambda f: (int(f[0]), " ".join([f[1], *f[2:]]))))


def _photo_size(path: Path) -> tuple[float, float]:
    try:
        with Image.open(path) as photo:
            return photo.size
    except OSError:  # whoever opens the photo reports it
        return _UNBOUNDED


def _add_boxes(folder: Path, images: dict[int, CubImage], quick: bool) -> None:
    dropped = 0
    for i, box in _rows(folder / "bounding_boxes.txt", lambda f: (int(f[0]), [float(f[k]) for k in range(1, 5)])):
        if image := images.get(i):
            image.box = clipped(box, *(_UNBOUNDED if quick else _photo_size(image.path)))
            dropped += image.box is None
    if dropped:
        logger.warning("Dropped %d CUB boxes that are empty or lie outside their photo.", dropped)


def _add_attributes(folder: Path, images: dict[int, CubImage]) -> None:
    path = folder / "attributes" / "image_attribute_labels.txt"
    names = attribute_names(folder)
    if path.is_file() and not names:
        logger.warning("'%s' is left unread: attributes.txt, which belongs beside CUB_200_2011, is missing.", path)
        return
    certainties = _names(folder / "attributes" / "certainties.txt") or _CERTAINTIES
    known = {
        (i, level): CubAttribute(name, attribute_phrase(name), certainty)
        for i, name in names.items()
        for level, certainty in certainties.items()
    }
    # Some official rows have a stray sixth field; the first four are sound in all of them.
    for i, present, attribute in _rows(path, lambda f: (int(f[0]), int(f[2]), known[int(f[1]), int(f[3])])):
        if present and i in images:
            images[i].attributes.append(attribute)


def _add_captions(folder: Path, images: dict[int, CubImage]) -> None:
    places = [base / name for base in (folder, folder.resolve().parent) for name in ("text", "text_c10")]
    text = next((place for place in places if place.is_dir()), None)
    for image in images.values() if text else ():
        path = Path(str(text), image.path.parent.name, f"{image.path.stem}.txt")
        if path.is_file():
            lines = file_text(path).splitlines()
            image.captions = [line.strip() for line in lines if line.strip()]
