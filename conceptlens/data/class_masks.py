"""`images/` beside `masks/`, whose values a list of classes names; at the top, or in each split's folder."""

from pathlib import Path

from conceptlens.data.files import IMAGE_SUFFIXES, Finder, subfolders, visible
from conceptlens.data.samples import Sample, split_named
from conceptlens.data.voc import Classes, add_outlines
from dataset_scripts.voc import read_own_classes
from modeling_common.images import printable


def read_class_masks(root: Path) -> list[Sample] | None:
    samples, finder = [], Finder()
    for folder in [root, *(each for each in subfolders(root) if split_named(each.name))] if root.is_dir() else []:
        images, masks = finder.find(folder, "images"), finder.find(folder, "masks")
        if not (images and masks and images.is_dir()):
            continue
        # One split's folder may be named alone, while the list lies above it.
        above = [folder.resolve().parent] if split_named(folder.resolve().name) else []
        classes: Classes = next(filter(None, map(read_own_classes, [folder, root, *above])), [])
        for path in visible(images, *IMAGE_SUFFIXES) if classes else []:
            split = None if folder == root else split_named(folder.name)
            samples.append(Sample(printable(path.relative_to(root).as_posix()), path, split=split))
            if mask := finder.find(masks, f"{path.stem}.png"):
                add_outlines(samples[-1], mask, classes)
    return samples or None
