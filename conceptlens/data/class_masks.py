"""`images/` beside `masks/`, at the top or in each split's folder. A list of classes may name their values."""

from functools import partial
from pathlib import Path

from conceptlens.data.files import (
    IMAGE_FOLDERS,
    IMAGE_SUFFIXES,
    MASK_FOLDERS,
    FileResolver,
    is_image_name,
    metadata_file,
    subfolders,
    visible,
)
from conceptlens.data.folders import image_sample
from conceptlens.data.masks import cell_mask
from conceptlens.data.samples import Sample, split_named
from conceptlens.data.voc import Classes, add_outlines
from dataset_scripts.voc import read_own_classes


def _mask_of(photo: Path, masks: Path, resolver: FileResolver) -> Path | None:
    names = (f"{photo.stem}.png", *(photo.stem + ending for ending in ("", "_mask", "_segmentation", "_gt")))
    paths = (resolver.image(masks, name) for name in names)
    return next((path for path in paths if path and is_image_name(path.name)), None)


def read_class_masks(root: Path) -> list[Sample] | None:
    samples, resolver = [], FileResolver()
    for folder in [root, *(each for each in subfolders(root) if split_named(each.name))] if root.is_dir() else []:
        images, masks = (
            next((place for name in names if (place := resolver.find(folder, name)) and place.is_dir()), None)
            for names in (IMAGE_FOLDERS, MASK_FOLDERS)
        )
        if not (images and masks):
            continue
        # One split's folder may be named alone, while the list lies above it.
        above = [folder.resolve().parent] if split_named(folder.resolve().name) else []
        classes: Classes = next(filter(None, map(read_own_classes, [folder, root, *above])), [])
        photos = visible(images, *IMAGE_SUFFIXES)
        found = {path: _mask_of(path, masks, resolver) for path in photos}
        # A class may be called "masks" too, and a table says more than this layout does.
        is_paired = 2 * sum(map(bool, found.values())) > len(photos) and not (
            metadata_file(folder) or metadata_file(root)
        )
        for path, mask in found.items() if is_paired or (classes and masks.name.lower() == "masks") else ():
            split = None if folder == root else split_named(folder.name)
            samples.append(image_sample(path, path.relative_to(root).as_posix(), resolver))
            samples[-1].split = split
            if mask and classes:
                add_outlines(samples[-1], mask, classes)
            elif mask:
                samples[-1].regions["object"] = partial(cell_mask, mask, f"'{mask}'")
    return samples or None
