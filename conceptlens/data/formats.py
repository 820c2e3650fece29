"""The formats that have a layout of their own, and so no columns."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from conceptlens.data.annotation_formats.cvat import read_cvat
from conceptlens.data.annotation_formats.json_exports import read_create_ml, read_fiftyone
from conceptlens.data.annotation_formats.label_studio import read_label_studio
from conceptlens.data.annotation_formats.yolo import read_yolo
from conceptlens.data.class_masks import read_class_masks
from conceptlens.data.coco import read_coco_samples
from conceptlens.data.columns import Named
from conceptlens.data.masks import box_mask
from conceptlens.data.samples import Caption, Sample
from conceptlens.data.tables import refuse_columns
from conceptlens.data.voc import read_voc_samples
from dataset_scripts.cub import is_cub, read_cub


def _cub_samples(root: Path) -> list[Sample] | None:
    if not is_cub(root):
        return None
    photos = read_cub(root, quick=True)
    parts = sorted({part for photo in photos for part in photo.parts})
    return [
        Sample(
            f"{photo.path.parent.name}/{photo.path.name}",
            photo.path,
            [Caption(text) for text in photo.captions],
            [photo.class_name],
            photo.split,
            regions={"bird": partial(box_mask, photo.path, [photo.box], None, "CUB")} if photo.box else {},
            points={part: photo.parts.get(part) for part in parts} if photo.parts else {},
        )
        for photo in photos
    ]


def _segmentation_samples(path: Path) -> list[Sample] | None:
    if path.suffix.lower() != ".mat" or not path.is_file():
        return None
    from dataset_scripts.imagenet_segmentation import photo_count, read_object_mask, read_photo

    return [
        Sample(f"{path.stem}/{i}", partial(read_photo, path, i), regions={"object": partial(read_object_mask, path, i)})
        for i in range(photo_count(path))
    ]


# Each is asked in turn about a file or a folder, and gives None for what is not its own.
FORMATS: dict[str, Callable[[Path], list[Sample] | None]] = {
    "CUB-200-2011": _cub_samples,
    "Pascal VOC": read_voc_samples,
    "COCO": read_coco_samples,
    "images with class masks": read_class_masks,
    "ImageNet-segmentation": _segmentation_samples,
    "YOLO": read_yolo,
    "CVAT": read_cvat,
    "Label Studio": read_label_studio,
    "Create ML": read_create_ml,
    "FiftyOne": read_fiftyone,
}


def read_format(path: Path, named: Named) -> list[Sample] | None:
    for name, read in FORMATS.items():
        if named and read is read_create_ml:  # it is a table too
            continue
        if (samples := read(path)) is not None:
            refuse_columns(path, name, named)
            return samples
    return None
