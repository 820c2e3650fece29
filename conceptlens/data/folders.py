"""Folders of images: sub-folders give splits and labels, and files beside an image give its captions and boxes."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from conceptlens.data.annotation_formats.labelme import add_labelme, is_labelme
from conceptlens.data.annotation_formats.shapes import report_left_out
from conceptlens.data.annotation_formats.yolo import YOLO_LINE, add_yolo, label_file, listed_classes
from conceptlens.data.files import IMAGE_FOLDERS, FileResolver, is_image_name, walk
from conceptlens.data.samples import Caption, Sample, split_named, split_within
from conceptlens.data.text import read_lines, tidy
from conceptlens.data.voc import add_boxes, report_dropped
from conceptlens.messages import logger
from modeling_common.images import printable

Parts = tuple[str, ...]
_UNREAD_PICTURES = (".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2", ".dcm", ".jxl", ".psd", ".svg")
_ALSO_CLASSES = ("train", "test", "valid", "dev")


def _captions(path: Path, resolver: FileResolver) -> list[Caption]:
    names = (f"{path.stem}.txt", f"{path.name}.txt", f"{path.stem}.caption")
    folder = path.parent
    if sidecar := next(filter(None, (resolver.find(folder, name) for name in names)), None):
        return [Caption(tidy(line)) for line in read_lines(sidecar) if not YOLO_LINE.fullmatch(line)]
    return []


def image_sample(path: Path, name: str, resolver: FileResolver) -> Sample:
    return Sample(printable(name), path, _captions(path, resolver))


def _affixed(names: Collection[str]) -> dict[str, str]:
    """The splits of sibling folders such as `leaf_train` and `leaf_test`, which differ in that word alone."""
    alike: dict[tuple[str, ...], dict[str, str]] = {}
    for name in names:
        words = re.split(r"[ _.-]+", name.lower())
        if len(words) > 1 and (split := split_within(name)):
            alike.setdefault(tuple(word for word in words if not split_named(word)), {})[name] = split
    return {name: split for group in alike.values() if len({*group.values()}) > 1 for name, split in group.items()}


def _split_folders(folders: Collection[Parts]) -> dict[Parts, str]:
    """The folders that name a split. A lone `train` or `valid` among folders of pictures is a class."""
    children: dict[Parts, set[str]] = {}
    for parts in folders:
        for depth, name in enumerate(parts):
            children.setdefault(parts[:depth], set()).add(name)
    found = {}
    for parent, names in children.items():
        splits = _affixed(names) | {name: split for name in names if (split := split_named(name))}
        is_lone = len(splits) == 1 and any(name.lower() not in IMAGE_FOLDERS for name in names - splits.keys())
        for name, split in splits.items():
            if not (is_lone and name.lower() in _ALSO_CLASSES and (*parent, name) not in children):
                found[(*parent, name)] = split
    return found


def _is_shard(parts: Parts, names: list[str]) -> bool:
    """img2dataset starts each key with its folder's number."""
    number = parts[-1] if parts else ""
    return len(number) >= 5 and number.isdigit() and all(re.match(rf"{number}\d+\.", name) for name in names)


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


def _meanings(pictures: Mapping[Parts, list[str]]) -> dict[Parts, tuple[str | None, str | None]]:
    """Each folder's split and label."""
    splits = _split_folders(pictures)
    positions = {parts: next((i for i in range(len(parts)) if parts[: i + 1] in splits), None) for parts in pictures}
    wrapped = len({parts[:at] for parts, at in positions.items()}) == 1  # as in `data set/train/`
    naming = {}
    for parts, at in positions.items():
        rest = parts if at is None else (() if wrapped else parts[:at]) + parts[at + 1 :]
        if at is not None and not split_named(parts[at]):  # `leaf_train/leaf_train`, as an archive unpacks
            rest = tuple(name for name in rest if name != parts[at])
        rest = rest[: -1 if _is_shard(parts, pictures[parts]) else None]
        naming[parts] = tuple(tidy(printable(name)) for name in rest if name.lower() not in IMAGE_FOLDERS)
    only_shards = all(_is_shard(parts, names) for parts, names in pictures.items())
    is_one_download = only_shards and len(set(naming.values())) == 1  # so the folder above the shards is no class
    classes = {} if is_one_download else _classes(set(naming.values()))
    return {
        parts: (None if at is None else splits[parts[: at + 1]], classes.get(naming[parts]))
        for parts, at in positions.items()
    }


def _add_drawings(
    samples: list[Sample], root: Path, places: list[Path], resolver: FileResolver, left_out: Counter[str]
) -> None:
    """LabelMe's and YOLO's files for one folder's photos. The first of each kind tells what the others are."""
    beside = [(s, path) for s in samples for place in places if (path := resolver.find(place, f"{s.source.stem}.json"))]
    for sample, path in beside if beside and is_labelme(beside[0][1]) else ():
        add_labelme(sample, path, left_out)
    labels = [
        (sample, path) for sample in samples if not sample.captions and (path := label_file(sample.source, resolver))
    ]
    first = next((lines[0] for _, path in labels if (lines := read_lines(path))), "")
    if YOLO_LINE.fullmatch(first):
        above = [folder for folder in places[0].parents if folder.is_relative_to(root)]
        if classes := listed_classes([labels[0][1].parent, places[0], *above, root.absolute().parent], resolver):
            for sample, path in labels:
                add_yolo(sample, path, classes, left_out)
        else:
            logger.warning("YOLO's boxes, as in '%s', are left out. Name their classes in classes.txt.", labels[0][1])


def read_folder(root: Path) -> list[Sample]:
    pictures, unread, resolver, dropped = {}, [], FileResolver(), 0
    for folder, files in walk(root):
        unread += [name for name in files if name.lower().endswith(_UNREAD_PICTURES)]
        if names := [name for name in files if is_image_name(name)]:
            pictures[folder.relative_to(root).parts] = names
    if unread:
        logger.warning("Left out %d files such as '%s'. Export them as JPEG or PNG.", len(unread), printable(unread[0]))
    samples: list[Sample] = []
    left_out: Counter[str] = Counter()
    for parts, (split, label) in sorted(_meanings(pictures).items()):
        folder = root.joinpath(*parts)
        above = resolver.find(folder.parent, "annotations") if parts and parts[-1].lower() in IMAGE_FOLDERS else None
        places = [folder, *filter(None, (resolver.find(folder, "xml"), resolver.find(folder, "annotations"), above))]
        for name in pictures[parts]:
            sample = image_sample(folder / name, "/".join((*parts, name)), resolver)
            sample.split, sample.labels = split, [label] if label else []
            if boxes := next(
                filter(None, (resolver.find(place, f"{sample.source.stem}.xml") for place in places)), None
            ):
                dropped += add_boxes(sample, boxes)
            samples.append(sample)
        _add_drawings(samples[-len(pictures[parts]) :], root, places, resolver, left_out)
    report_left_out(left_out)
    report_dropped(dropped)
    return samples
