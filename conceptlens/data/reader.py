"""Recognising the form of DATA."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from conceptlens.data.coco import coco_files, is_coco, read_coco_samples
from conceptlens.data.folders import image_sample, read_folder
from conceptlens.data.samples import Data, Sample


def _read_path(path: Path) -> list[Sample]:
    if path.is_dir():
        files = coco_files(path)
        return read_coco_samples(files, path) if files else read_folder(path)
    if not path.exists():
        raise FileNotFoundError(f"'{path}' does not exist. Give an image, a folder of images or a COCO folder.")
    if is_coco(path):
        folder = path.resolve().parent
        return read_coco_samples([path], folder.parent if folder.name == "annotations" else folder)
    return [image_sample(path, path.name)]


def read_data(data: Any) -> Data:
    """Read an image, a list of images, a folder, or COCO annotations. No image is opened."""
    if isinstance(data, Data):
        return data
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        result = Data(path.resolve().name, _read_path(path))
    elif isinstance(data, Image.Image | np.ndarray | list | tuple):
        items = data if isinstance(data, list | tuple) else [data]
        samples = [
            image_sample(Path(item), str(item)) if isinstance(item, str | os.PathLike) else Sample(f"image {i}", item)
            for i, item in enumerate(items)
        ]
        result = Data("images", samples)
    else:
        raise ValueError(f"Cannot read a {type(data).__name__} as data. Give a path, an image or a list of them.")
    if not result.samples:
        raise ValueError(f"There are no images in '{result.name}'. Check the path, and the files' endings.")
    return result
