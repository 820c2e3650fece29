"""The labels of a table that has only predictions, where its photos lie in class folders."""

import re
from dataclasses import replace
from pathlib import Path

from conceptlens.data import Data, Sample
from conceptlens.data.class_lists import ClassList
from conceptlens.data.predictions import Headings, answer
from conceptlens.data.text import tidy
from conceptlens.messages import InputError
from conceptlens.probing.classes import spellings
from modeling_common.images import printable

_LEVELS = 3  # above a photo
_SHARD = re.compile(r"\d{5,}")


def _folder(sample: Sample, level: int) -> str:
    parents = sample.source.absolute().parents if isinstance(sample.source, Path) else ()
    name = tidy(printable(parents[level].name)) if level < len(parents) else ""
    return "" if _SHARD.fullmatch(name) else name


def with_folder_labels(data: Data, headings: Headings, classes: ClassList, notes: list[str]) -> Data:
    """Folders count only where their names are the classifier's classes: `day1/` is none."""
    names = {*classes.names, *classes.ids, *filter(None, (answer(sample, headings).label for sample in data))}
    for level in range(_LEVELS):
        folders = [_folder(sample, level) for sample in data]
        known = set(spellings(set(folders) - {""}, names).values())
        if 2 * sum(folder in known for folder in folders) > len(folders):
            notes.append(f"The table has no labels, so the photos' folders give them, such as '{min(known)}'.")
            pairs = zip(data, folders, strict=True)
            return replace(
                data, samples=[replace(sample, labels=[folder] if folder else []) for sample, folder in pairs]
            )
    raise InputError(
        f"'{data.name}' has no labels, and its photos' folders are not named after the classes. Use class folders, "
        "or name a column of true labels with --label-column."
    )
