"""Folders of images: sub-folders give splits and labels, and files beside an image give its captions and boxes."""

import re
from collections.abc import Collection
from pathlib import Path

from conceptlens.data.files import IMAGE_FOLDERS, Finder, is_image_name, walk
from conceptlens.data.samples import Caption, Sample, split_named
from conceptlens.data.text import read_lines, tidy
from conceptlens.data.voc import add_boxes, report_dropped
from conceptlens.messages import logger
from modeling_common.images import printable

Parts = tuple[str, ...]
_UNREAD_PICTURES = (".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2", ".dcm", ".jxl", ".psd", ".svg")
_YOLO_LINE = re.compile(r"\d+(\s+[\d.e-]+){4,}")


def _captions(path: Path, finder: Finder) -> list[Caption]:
    names = (f"{path.stem}.txt", f"{path.name}.txt", f"{path.stem}.caption")
    folder = path.parent
    if sidecar := next(filter(None, (finder.find(folder, name) for name in names)), None):
        return [Caption(tidy(line)) for line in read_lines(sidecar) if not _YOLO_LINE.fullmatch(line)]
    return []


def image_sample(path: Path, name: str, finder: Finder) -> Sample:
    return Sample(printable(name), path, _captions(path, finder))


def _split_positions(folders: Collection[Parts]) -> dict[Parts, int | None]:
    """Where each path names its split. A lone `train` among folders of pictures is the vehicle."""
    siblings: dict[Parts, set[str]] = {}
    for parts in folders:
        for depth, name in enumerate(parts):
            siblings.setdefault(parts[:depth], set()).add(name)
    vehicles = {
        (*parent, name)
        for parent, names in siblings.items()
        for name in names
        if name.lower() == "train" and len(names) > 1 and sum(bool(split_named(other)) for other in names) == 1
    } - siblings.keys()
    return {
        parts: next((i for i, name in enumerate(parts) if split_named(name) and parts[: i + 1] not in vehicles), None)
        for parts in folders
    }


def _classes(folders: Collection[Parts]) -> dict[Parts, str]:
    """A class is the topmost folder with pictures in it. Its parents' names join only where its own is not enough."""
    tops = {
        parts: next(parts[:n] for n in range(1, len(parts) + 1) if parts[:n] in folders) for parts in folders if parts
    }
    distinct = set(tops.values())
    if len({top[-1] for top in distinct}) == len(distinct):
        return {parts: top[-1] for parts, top in tops.items()}
    shared = next(n for n in range(max(map(len, distinct))) if len({top[n : n + 1] for top in distinct}) > 1)
    logger.warning(
        "Class folders share names, so labels are whole paths, such as '%s'.", "/".join(min(distinct)[shared:])
    )
    return {parts: "/".join(top[shared:]) for parts, top in tops.items()}


def _meanings(folders: Collection[Parts]) -> dict[Parts, tuple[str | None, str | None]]:
    """Each folder's split and label."""
    positions = _split_positions(folders)
    wrapped = len({parts[:at] for parts, at in positions.items()}) == 1  # as in `data set/train/`
    naming = {}
    for parts, at in positions.items():
        rest = parts if at is None else (() if wrapped else parts[:at]) + parts[at + 1 :]
        naming[parts] = tuple(tidy(printable(name)) for name in rest if name.lower() not in IMAGE_FOLDERS)
    classes = _classes(set(naming.values()))
    return {
        parts: (None if at is None else split_named(parts[at]), classes.get(naming[parts]))
        for parts, at in positions.items()
    }


def read_folder(root: Path) -> list[Sample]:
    pictures, unread, finder, dropped = {}, [], Finder(), 0
    for folder, files in walk(root):
        unread += [name for name in files if name.lower().endswith(_UNREAD_PICTURES)]
        if names := [name for name in files if is_image_name(name)]:
            pictures[folder.relative_to(root).parts] = names
    if unread:
        logger.warning("Left out %d files such as '%s'. Export them as JPEG or PNG.", len(unread), printable(unread[0]))
    samples = []
    for parts, (split, label) in sorted(_meanings(pictures).items()):
        folder = root.joinpath(*parts)
        above = finder.find(folder.parent, "annotations") if parts and parts[-1].lower() in IMAGE_FOLDERS else None
        places = [folder, *filter(None, (finder.find(folder, "xml"), finder.find(folder, "annotations"), above))]
        for name in pictures[parts]:
            sample = image_sample(folder / name, "/".join((*parts, name)), finder)
            sample.split, sample.labels = split, [label] if label else []
            if boxes := next(filter(None, (finder.find(place, f"{sample.source.stem}.xml") for place in places)), None):
                dropped += add_boxes(sample, boxes)
            samples.append(sample)
    report_dropped(dropped)
    return samples
