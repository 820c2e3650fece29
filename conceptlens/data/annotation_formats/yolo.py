"""YOLO's text files of boxes and polygons, with the class names of `data.yaml` or `classes.txt`."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from conceptlens.data.annotation_formats.shapes import Drawing, centred_box, report_left_out, understood
from conceptlens.data.files import FileResolver, is_image_name, metadata_file, opening, visible, walk
from conceptlens.data.locating import ImageLocator
from conceptlens.data.samples import Sample, split_named
from conceptlens.data.text import filled_lines, read_lines, read_text
from conceptlens.messages import InputError

YOLO_LINE = re.compile(r"\d+(\s+[\d.e-]+){4,}")
_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_SLACK = 0.5  # tools let a box reach a little past the photo


class Classes(NamedTuple):
    """The names of a YOLO set's class numbers."""

    names: dict[int, Any]
    poses: bool = False  # whether key points follow each box


def listed_classes(folders: list[Path], resolver: FileResolver) -> Classes | None:
    lists = (resolver.find(place, *name.split("/")) for place in folders for name in (*_LISTS, "labels/classes.txt"))
    return next((Classes(dict(enumerate(read_lines(path)))) for path in lists if path), None)


def label_file(photo: Path, resolver: FileResolver) -> Path | None:
    """In `labels` for the last `images` of the photo's path, or else beside it."""
    folders, name = photo.absolute().parent.parts, f"{photo.stem}.txt"
    at = max((at for at, part in enumerate(folders) if part.lower() == "images"), default=0)
    return (resolver.find(Path(*folders[:at]), "labels", *folders[at + 1 :], name) if at else None) or resolver.find(
        photo.parent, name
    )


def add_yolo(sample: Sample, path: Path, classes: Classes, left_out: Counter[str]) -> None:
    drawing = Drawing(f"'{path}'", left_out)
    for number, line in filled_lines(read_text(path)):
        place = f"'{path}', line {number}"
        with understood(place):
            kind, *values = map(float, line.split())
            if kind not in classes.names:
                raise InputError(f"{place}: class {kind:g} has no name. Add it to the list of classes.")
            values = values[:4] if classes.poses else values[: len(values) // 2 * 2]  # a confidence may follow
            if len(values) < 4:
                raise InputError(f"{place}: not a whole annotation. Give a class, then a box or a polygon's corners.")
            if not all(-_SLACK <= value <= 1 + _SLACK for value in values):
                raise InputError(f"{place}: these are not shares of the photo's sides. Divide pixels by its size.")
            drawing.outline(classes.names[int(kind)], values if len(values) > 4 else centred_box(*values), True)
    drawing.onto(sample, complete=True)


def _listed_photo(line: str, locate: ImageLocator) -> Path:
    """CVAT starts each line with a `data/` that is not in its archive, and Darknet's users with their own folders."""
    parts = line.replace("\\", "/").split("/")
    written = locate(line)
    shorter = (locate.folder.joinpath(*parts[start:]) for start in range(1, len(parts) - 1))
    return next((path for path in chain([written], shorter) if path.is_file()), written)


def _photos(file: Path, base: str, entry: str) -> Iterator[Path]:
    """An entry names a folder or a list of photos. Exports often start it from a folder that is not here."""
    entry = entry.replace("\\", "/")
    parts, folder = entry.split("/"), file.parent
    places = [folder / base / entry, *(folder.joinpath(*parts[start:]) for start in range(len(parts)))]
    if (place := next((place for place in places if place.exists()), None)) is None:
        return
    if place.is_dir():
        yield from (folder / name for folder, names in walk(place) for name in names if is_image_name(name))
    else:
        locate = ImageLocator(place.parent, searches=True)
        yield from (_listed_photo(line, locate) for line in read_lines(place))


def read_yolo(path: Path) -> list[Sample] | None:
    endings = (".yaml", ".yml")
    files = [path] if not path.is_dir() else [] if metadata_file(path) else visible(path, *endings)
    files = [file for file in files if file.suffix.lower() in endings and re.search(r"^\W?names:", opening(file), re.M)]
    if not files:
        return None
    file = min(files, key=lambda file: not file.stem.startswith("data"))
    resolver, left_out = FileResolver(), Counter[str]()
    try:
        document = yaml.load(read_text(file), yaml.BaseLoader)  # so that a class named "no" stays text
    except yaml.YAMLError as error:
        raise InputError(f"'{file}' is not valid YAML. Mend it: {error}") from error
    samples: dict[Path, Sample] = {}
    with understood(f"'{file}'"):
        names, name_of = document["names"], ImageLocator(file.parent.resolve()).name_of
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        classes = Classes({int(number): name for number, name in pairs}, "kpt_shape" in document)
        for key in (key for key in document if split_named(key) and document[key]):
            entries = document[key] if isinstance(document[key], list) else [document[key]]
            photos = [photo for entry in entries for photo in _photos(file, document.get("path", ""), entry)]
            labels = {photo: label_file(photo, resolver) for photo in photos}
            annotated = any(labels.values())  # then a photo without a file is background
            for photo, label in labels.items():
                if (real := photo.resolve()) in samples:
                    continue
                name = name_of(photo.parent.resolve() / photo.name)
                sample = samples[real] = Sample(name, photo, split=split_named(key), concepts=[] if annotated else None)
                if label:
                    add_yolo(sample, label, classes, left_out)
    report_left_out(left_out)
    if not samples and not path.is_dir():
        raise InputError(f"The folders that '{file}' names hold no photos here. Correct its path, train and val.")
    return list(samples.values()) or None
