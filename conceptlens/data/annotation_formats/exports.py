"""Finding the files in which a tool lists many photos."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from conceptlens.data.annotation_formats.shapes import report_left_out
from conceptlens.data.files import IMAGE_SUFFIXES, metadata_file, opening, subfolders, visible
from conceptlens.data.locating import ImageLocator
from conceptlens.data.samples import Sample, split_named, split_within
from conceptlens.messages import InputError, logger

Reader = Callable[[Path, ImageLocator, Counter[str]], Iterable[Sample]]
_TELLING_FILES = 20  # if none of a folder's first files is an export, the others are not opened


def _exports(path: Path, suffix: str, sign: str) -> list[Path]:
    def among(files: list[Path]) -> list[Path]:
        return [file for file in files if file.is_file() and re.search(sign, opening(file), re.DOTALL)]

    if not path.is_dir():
        return among([path]) if path.suffix.lower() == suffix else []
    found = []
    for folder in [] if metadata_file(path) else [path, *(f for f in subfolders(path) if split_named(f.name))]:
        if files := visible(folder, suffix):
            photos = {photo.stem for photo in visible(folder, *IMAGE_SUFFIXES)}
            files = [file for file in files if file.stem not in photos]
            if first := among(files[:_TELLING_FILES]):
                found += first + among(files[_TELLING_FILES:])
    return found


def read_exports(suffix: str, sign: str, read: Reader, path: Path) -> list[Sample] | None:
    """The samples of the file, or of those in the folder, whose opening matches the pattern `sign`."""
    samples: dict[str, Sample] = {}
    repeats: list[str] = []
    left_out: Counter[str] = Counter()
    names = ImageLocator(path if path.is_dir() else path.parent)
    for file in _exports(path, suffix, sign):
        split = path.is_dir() and (split_named(file.parent.name) if file.parent != path else split_within(file.stem))
        for sample in read(file, ImageLocator(file.parent, ("data",), searches=True), left_out):
            sample.name, sample.split = names.name_of(sample.source), sample.split or split or None
            if earlier := samples.get(sample.name):
                repeats.append(f"'{sample.name}' in '{file}'")
                if earlier.split and sample.split not in (None, earlier.split):
                    raise InputError(f"{repeats[-1]} is in both {earlier.split} and {sample.split}. Keep it in one.")
            samples[sample.name] = sample
    if repeats:
        logger.warning("%d entries repeat a photo, first %s. Only its last entry counts.", len(repeats), repeats[0])
    report_left_out(left_out)
    return list(samples.values()) or None
