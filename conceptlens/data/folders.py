"""Folders of images: sub-folders give splits and labels, and a `.txt` beside an image gives its captions."""

import os
from collections.abc import Iterator
from pathlib import Path

from conceptlens.data.samples import Caption, Sample, split_named
from conceptlens.data.text import read_text

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif", ".ppm"}
)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def image_files(root: Path) -> Iterator[Path]:
    """Every image below `root`, in a fixed order. Linked folders are followed, each once."""
    visited = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        visited.add(os.path.realpath(folder))
        subfolders[:] = sorted(
            name for name in subfolders if not is_clutter(name) and os.path.realpath(Path(folder, name)) not in visited
        )
        for name in sorted(files):
            if not is_clutter(name) and Path(name).suffix.lower() in IMAGE_SUFFIXES:
                yield Path(folder, name)


def image_sample(path: Path, name: str) -> Sample:
    sidecar = path.with_suffix(".txt")
    lines = read_text(sidecar).splitlines() if sidecar.is_file() else []
    return Sample(name, path, [Caption(line.strip()) for line in lines if line.strip()])


def read_folder(root: Path) -> list[Sample]:
    samples = []
    for path in image_files(root):
        relative = path.relative_to(root)
        sample = image_sample(path, relative.as_posix())
        folders = list(relative.parts[:-1])
        if folders and (split := split_named(folders[0])):
            sample.split, folders = split, folders[1:]
        sample.labels = folders[-1:]
        samples.append(sample)
    return samples
