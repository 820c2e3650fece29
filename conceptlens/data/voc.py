"""Pascal VOC as samples: a class's region is its part of the palette mask, or else its boxes."""

from functools import partial
from pathlib import Path

import numpy as np

from conceptlens.data.files import FileResolver, is_image_name, walk
from conceptlens.data.masks import box_mask, open_mask
from conceptlens.data.samples import Sample, split_named
from conceptlens.data.text import read_text, tidy
from conceptlens.messages import InputError, logger
from dataset_scripts.voc import CLASSES, VOID, parse_annotation, read_own_classes, read_splits, voc_folders
from modeling_common.images import printable

Classes = list[tuple[str, tuple[int, ...] | None]]
_OFFICIAL: Classes = [(name, None) for name in CLASSES]


def add_boxes(sample: Sample, path: Path) -> int:
    """Give a sample the regions of an XML file, and return the number of boxes dropped."""
    if (annotation := parse_annotation(read_text(path), path)) is None:
        return 0
    for name, boxes in annotation.boxes.items():
        sample.regions[tidy(name)] = partial(box_mask, sample.source, boxes, annotation.size, f"'{path}'")
    sample.concepts = list(sample.regions)
    return annotation.dropped


def report_dropped(count: int) -> None:
    if count:
        logger.warning("Dropped %d boxes with no area inside their image.", count)


def _class_map(path: Path, classes: Classes) -> np.ndarray:
    image = open_mask(path, path.parent.name)
    if len(image.getbands()) == 1:
        return np.asarray(image).astype(np.int32)
    if not any(colour for _, colour in classes):
        raise InputError(f"'{path}' holds colours, not class numbers. List the colours in labelmap.txt: name:R,G,B::")
    pixels = np.asarray(image.convert("RGB"))
    return np.select([(pixels == (colour or -1)).all(axis=2) for _, colour in classes], range(len(classes)), VOID)


def _class_mask(path: Path, classes: Classes, index: int) -> np.ndarray:
    return _class_map(path, classes) == index


def add_outlines(sample: Sample, path: Path, classes: Classes) -> None:
    if classes is _OFFICIAL and sample.concepts is not None:  # the XML names them, so the mask can stay closed
        present = [CLASSES.index(name) for name in sample.concepts if name in CLASSES]
    else:
        present = [int(i) for i in np.flatnonzero(np.bincount(_class_map(path, classes).ravel())) if i != VOID]
    if present and max(present) >= len(classes):
        raise InputError(
            f"'{path}' has class {max(present)}, which has no name. "
            "List the classes from 0 on, one a line, in class_names.txt beside the folder of images."
        )
    for index in present:
        name = classes[index][0]
        if name.strip("_").lower() != "background":
            sample.regions[name] = partial(_class_mask, path, classes, index)
    sample.concepts = list(sample.regions)


def read_voc_samples(root: Path) -> list[Sample] | None:
    samples, resolver, dropped, folders = [], FileResolver(), 0, voc_folders(root)
    for year in folders:
        splits, classes = read_splits(year), read_own_classes(year) or _OFFICIAL
        if classes is _OFFICIAL and (year / "SegmentationClass").is_dir() and "VOC20" not in year.resolve().name:
            logger.warning("'%s' has no class_names.txt or labelmap.txt, so its masks get VOC's 20 classes.", year)
        for folder, files in walk(year / "JPEGImages"):
            below = folder.relative_to(year / "JPEGImages").parts
            for path in (folder / name for name in files if is_image_name(name)):
                split = split_named(splits.get("/".join((*below, path.stem)), ""))
                sample = Sample(printable(path.relative_to(root).as_posix()), path, split=split)
                if boxes := resolver.find(year, "Annotations", *below, f"{path.stem}.xml"):
                    dropped += add_boxes(sample, boxes)
                if outlines := resolver.find(year, "SegmentationClass", *below, f"{path.stem}.png"):
                    add_outlines(sample, outlines, classes)
                samples.append(sample)
    report_dropped(dropped)
    return samples if folders else None
