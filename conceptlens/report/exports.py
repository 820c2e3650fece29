"""Masks, boxes and heatmaps at the photos' size, for other tools."""

import json
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from conceptlens.data import Sample
from conceptlens.data.files import OURS
from conceptlens.data.predictions import Answer
from conceptlens.measures.regions import LabelMap, instances
from conceptlens.storage.tables import table_text


class Photo(NamedTuple):
    """All that an export is told of one photo."""

    sample: Sample
    image: Image.Image
    probabilities: list[float]  # of every concept
    present: list[bool]
    embedding: list[float]
    labels: list[str]
    answer: Answer


class Found(NamedTuple):
    """A concept that is present in a photo, with its map."""

    concept: int  # its place in the list
    probability: float
    heatmap: np.ndarray  # from 0 to 1
    mask: np.ndarray


class Export(ABC):
    """Gets each photo, then each concept that is present in it."""

    entry: ClassVar[str]  # the file or folder that it writes
    draws: ClassVar[bool] = True  # whether it needs the maps

    def __init__(self, folder: Path, concepts: list[str]) -> None:
        self.path, self.concepts = folder / self.entry, concepts

    @classmethod
    @abstractmethod
    def is_ours(cls, path: Path) -> bool:
        """Whether an existing entry bears our mark. It may have been edited since."""

    @abstractmethod
    def photo(self, photo: Photo) -> None: ...

    @abstractmethod
    def add(self, found: Found) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...


class CocoExport(Export):
    """Instances with polygons and boxes, in COCO's format."""

    entry = "coco.json"
    _INFO: ClassVar = {"description": "Model-labelled by conceptlens"}

    def __init__(self, folder: Path, concepts: list[str]) -> None:
        super().__init__(folder, concepts)
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    @classmethod
    def is_ours(cls, path: Path) -> bool:
        start = json.dumps({"info": cls._INFO}).encode()[:-1]
        with suppress(OSError), path.open("rb") as file:
            return file.read(len(start)) == start
        return False

    def photo(self, photo: Photo) -> None:
        name, size = photo.sample.name, photo.image.size
        self.images.append({"id": len(self.images) + 1, "file_name": name, "width": size[0], "height": size[1]})

    def add(self, found: Found) -> None:
        from conceptlens.report.polygons import polygons  # only this export waits for scipy and scikit-image

        pieces = np.asfortranarray(instances(found.mask))
        for number in range(1, pieces.max() + 1):
            piece = pieces == number
            encoded = rle.encode(piece.view(np.uint8))
            ids = {"id": len(self.annotations) + 1, "image_id": len(self.images), "category_id": found.concept + 1}
            shape = {"bbox": rle.toBbox(encoded).tolist(), "area": int(rle.area(encoded)), "iscrowd": 0}
            self.annotations.append({**ids, **shape, "segmentation": polygons(piece), "score": found.probability})

    def finish(self) -> None:
        categories = [{"id": number, "name": name} for number, name in enumerate(self.concepts, 1)]
        parts = {"images": self.images, "annotations": self.annotations, "categories": categories}
        with self.path.open("w", encoding="ascii") as file:
            json.dump({"info": self._INFO, "licenses": [], **parts}, file)


def _file_name(text: str, taken: set[str]) -> str:
    """One that every system accepts, and that differs from the others by more than its case."""
    base = re.sub(r"[^\w-]+", "_", text).strip("_").encode()[-120:].decode(errors="ignore") or "unnamed"
    base += "_" if re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", base, re.IGNORECASE) else ""
    name, number = base, 1
    while name.casefold() in taken:
        name = f"{base}-{(number := number + 1)}"
    taken.add(name.casefold())
    return name


class PngExport(Export):
    """Masks, heatmaps and label maps as files, with an index."""

    entry = "png"

    def __init__(self, folder: Path, concepts: list[str]) -> None:
        super().__init__(folder, concepts)
        taken: set[str] = set()
        self.files = [_file_name(concept, taken) for concept in concepts]
        self.rows = [["image", "concept", "probability", "mask", "heatmap", "labels", "label"]]
        self._photos: set[str] = set()
        self._labels: LabelMap | None = None
        self.path.mkdir()
        (self.path / OURS).touch()

    @classmethod
    def is_ours(cls, path: Path) -> bool:
        return (path / OURS).exists()

    def _save(self, name: str, values: np.ndarray) -> str:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(self.path / name, compress_level=3)
        return name

    def _finish_photo(self) -> None:
        if self._labels:
            depth = np.uint8 if len(self.concepts) < 255 else np.uint16
            self._save(f"labels/{self._file}.png", self._labels.labels.astype(depth))

    def photo(self, photo: Photo) -> None:
        self._finish_photo()
        name = photo.sample.name
        self._name, self._file = name, _file_name(re.sub(r"\.\w{3,4}$", "", name), self._photos)
        self._labels = LabelMap(*photo.image.size)

    def add(self, found: Found) -> None:
        assert self._labels is not None
        heat, end, label = found.heatmap, f"{self._file}/{self.files[found.concept]}.png", found.concept + 1
        self._labels.add(label, heat, found.mask, found.probability)
        mask = self._save(f"masks/{end}", 255 * found.mask.astype(np.uint8))
        heatmap = self._save(f"heatmaps/{end}", (255 * heat).round().astype(np.uint8))
        about = [self._name, self.concepts[found.concept], f"{found.probability:.4f}"]
        self.rows.append([*about, mask, heatmap, f"labels/{self._file}.png", str(label)])

    def finish(self) -> None:
        self._finish_photo()
        (self.path / "index.csv").write_text(table_text(self.rows), encoding="utf-8", errors="replace", newline="")
