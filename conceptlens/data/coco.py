"""Finding COCO annotation files and their images."""

import mmap
import re
from collections import defaultdict
from pathlib import Path

from conceptlens.data.folders import is_clutter
from conceptlens.data.samples import Caption, Sample, split_named
from dataset_scripts.coco import read_coco

_OTHER_TASKS = ("person_keypoints", "panoptic", "stuff")


def is_coco(path: Path) -> bool:
    if path.suffix.lower() != ".json" or is_clutter(path.name) or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(re.search(rb'"%b"\s*:\s*\[' % key, content) for key in (b"images", b"annotations"))


def coco_files(root: Path) -> list[Path]:
    folders = [root, *(f for f in sorted(root.iterdir()) if f.name == "annotations" or split_named(f.name))]
    files = (file for folder in folders for file in sorted(folder.glob("*.json")))
    return [file for file in files if not file.name.startswith(_OTHER_TASKS) and is_coco(file)]


def _part(file: Path) -> str:
    """The word in a file's name or folder that says its split, such as "val2017"."""
    return next((word for word in (*re.split(r"[\W_]+", file.stem), file.parent.name) if split_named(word)), "")


def read_coco_samples(files: list[Path], root: Path) -> list[Sample]:
    parts = defaultdict(list)
    for file in files:
        parts[_part(file)].append(file)
    samples = []
    for part, part_files in parts.items():
        images = read_coco(part_files)
        names = [image.file_name.replace("\\", "/") for image in images]
        places = [root / part, root / "images" / part, root / part / "images", root / "images", root / "data", root]
        folder = max(places, key=lambda place: sum((place / name).is_file() for name in names[:50]))
        annotated = any(image.regions for image in images)
        for image, name in zip(images, names, strict=True):
            samples.append(
                Sample(
                    (folder.relative_to(root) / name).as_posix(),
                    folder / name,
                    [Caption(text) for text in image.captions],
                    split=split_named(part),
                    concepts=list(image.regions) if annotated else None,
                    regions={category: region.mask for category, region in image.regions.items()},
                )
            )
    return samples
