"""Finding COCO annotation files and their images."""

import mmap
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from conceptlens.data.files import FileResolver, subfolders, visible
from conceptlens.data.locating import ImageLocator
from conceptlens.data.masks import region_mask
from conceptlens.data.samples import Caption, Sample, split_named
from conceptlens.data.text import read_json, tidy
from dataset_scripts.coco import read_coco

_OTHER_TASKS = ("person_keypoints", "panoptic", "stuff")


def _is_coco(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        content = mapped[:].replace(b"\0", b"") if b"\0" in mapped[:8] else mapped  # PowerShell writes UTF-16
        is_object = re.match(rb"[^\[{]*\{", content)
        return bool(is_object) and all(
            re.search(rb'"%b"\s*:\s*\[' % key, content) for key in (b"images", b"annotations")
        )


def _annotations(path: Path) -> tuple[list[Path], Path]:
    """The annotation files that a file or a folder stands for, and the folder from which their images are found."""
    if not path.is_dir():
        folder = path.absolute().parent
        return [path] if _is_coco(path) else [], folder.parent if folder.name.lower() == "annotations" else folder
    usual = [folder for folder in subfolders(path) if folder.name.lower() == "annotations" or split_named(folder.name)]
    files = (file for place in (path, *usual) for file in visible(place, ".json"))
    return [file for file in files if not file.name.startswith(_OTHER_TASKS) and _is_coco(file)], path


def _part(file: Path) -> str:
    """The word in a file's name or folder that says its split, such as "val2017"."""
    return next((word for word in (*re.split(r"[\W_]+", file.stem), file.parent.name) if split_named(word)), "")


def _image_folder(root: Path, part: str, names: list[str]) -> Path:
    part = part or "default"  # CVAT's name for no split
    resolver = FileResolver()
    places = [root / part, root / "images" / part, root / part / "images", root / "images", root / "data", root]
    probes = [name.replace("\\", "/").split("/") for name in names[:50]]
    return max(places, key=lambda place: (sum(bool(resolver.find(place, *probe)) for probe in probes), place.is_dir()))


def read_coco_samples(source: Path) -> list[Sample] | None:
    files, root = _annotations(source)
    parts = defaultdict(list)
    for file in files:
        parts[_part(file)].append(file)
    samples, name_of = [], ImageLocator(root).name_of
    for part, part_files in parts.items():
        images = read_coco(part_files, read_json)
        locate = ImageLocator(_image_folder(root, part, [image.file_name for image in images]))
        annotated = any(image.regions for image in images)
        for image in images:
            path = locate(tidy(image.file_name))
            name = name_of(path)
            regions = {tidy(key): partial(region_mask, region, f"'{name}'") for key, region in image.regions.items()}
            sample = Sample(name, path, [Caption(tidy(text)) for text in image.captions], split=split_named(part))
            sample.regions.update(regions)
            sample.concepts = list(regions) if annotated else None
            samples.append(sample)
    return samples if files else None
