"""The hallucination probe's triplets: the paper's, the user's, or derived from the annotations."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from conceptlens.data.text import read_text
from conceptlens.evaluation.annotations import Presence
from conceptlens.messages import InputError, MissingFileError

Triplets: TypeAlias = str | os.PathLike[str] | Iterable[Sequence[str]]
_LEAST_IMAGES = 5
_LEAST_SHARE = 0.25
_CLASSES_PER_CONCEPT = 3


class Triplet(NamedTuple):
    """A class that suggests the concept, a class that does not, and the concept."""

    usual_class: str
    other_class: str
    concept: str


# Tables 6, 7 and 8 of the CHILI paper.
PRESETS = {name: Path(__file__).parent / "presets" / f"{name}.csv" for name in ("imagenet", "monumai", "cub")}
# The `coco-parts` builder labels ImageNet's photos by synset.
SYNSETS = {
    "n02123159": "tiger cat", "n03447447": "gondola", "n13054560": "bolete", "n04325704": "stole",
    "n02509815": "lesser panda", "n01860187": "black swan", "n03777568": "Model T", "n04501370": "turnstile",
    "n03970156": "plunger", "n01677366": "common iguana", "n02708093": "analog clock", "n01443537": "goldfish",
    "n02190166": "fly", "n07745940": "strawberry", "n02514041": "barracouta", "n02790996": "barbell",
    "n03085013": "computer keyboard", "n03100240": "convertible", "n03388183": "fountain pen",
    "n02492660": "howler monkey",
}  # fmt: skip


def _rows_in(path: Path) -> list[list[str]]:
    if not path.is_file():
        raise MissingFileError(f"'{path}' is neither a file of triplets nor a preset. The presets are {[*PRESETS]}.")
    text = read_text(path).strip()
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    rows = [row for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) if any(map(str.strip, row))]
    return rows[1:] if rows and rows[0][-1].strip().lower() in ("concept", "k") else rows


def read_triplets(triplets: Triplets) -> list[Triplet]:
    """A preset's name, a CSV file, or a list of (class, other class, concept)."""
    if isinstance(triplets, str | os.PathLike):
        triplets = _rows_in(PRESETS.get(str(triplets).lower()) or Path(triplets))
    found = []
    for number, row in enumerate(triplets, 1):
        if not isinstance(row, list | tuple) or len(row) != 3 or not all(isinstance(n, str) and n.strip() for n in row):
            raise InputError(f"Triplet {number} is {row!r}. Give three names: a class, another class and a concept.")
        found.append(Triplet(*(name.strip() for name in row)))
    if not found:
        raise InputError("There are no triplets. Give some, as (class, other class, concept), or leave the option out.")
    return list(dict.fromkeys(found))


def derive_triplets(presence: Presence) -> list[Triplet]:
    """For each concept, the classes in which it is commonest and yet sometimes absent, against its rarest class.

    The classes are the labels where images have one each, and otherwise the other concepts, which stand for scenes.
    """
    one_each = max(len(sample.labels) for sample in presence.samples) == 1
    classes = presence.labels() if one_each else presence.concepts()
    names, members = list(classes), np.array(list(classes.values()), dtype=np.float32)
    triplets = []
    for concept, have, lack in zip(
        presence.names, (members @ presence.present).T, (members @ presence.absent).T, strict=True
    ):
        share = have / np.maximum(have + lack, 1)
        ranked = [index for index in np.argsort(-share, kind="stable") if lack[index] >= _LEAST_IMAGES]
        usual = [index for index in ranked[:-1] if have[index] >= _LEAST_IMAGES and share[index] >= _LEAST_SHARE]
        triplets += [Triplet(names[index], names[ranked[-1]], concept) for index in usual[:_CLASSES_PER_CONCEPT]]
    return triplets
