"""What is said of photos, by their samples and their concepts' names."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch

from conceptlens.data import Sample
from conceptlens.data.answers import Answers
from conceptlens.localization.learning.weak_labels import WeakLabels


@dataclass
class Mentions:
    """For each of the described `photos`, the share of its captions that say a concept; below 0, that deny it.

    `answers` are a person's yes and no for each concept, and `unseen` the log odds of taught names in the photos that
    taught them, by probes that left each photo out.
    """

    photos: Sequence[Sample]
    shares: Sequence[Mapping[str, float]]
    annotated: bool = False  # they are annotations, which leave nothing out
    things: Mapping[str, str] = field(default_factory=dict)  # "beak" for "long pointy beak"
    answers: Mapping[str, Sequence[tuple[Sample, bool]]] = field(default_factory=dict)
    unseen: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    def with_answers(self, columns: Iterable[Answers], photos: Iterable[Sample]) -> "Mentions":
        """Those of `columns` that are about these photos. Of two for one concept and photo, the later counts."""
        named, answers = {photo.name: photo for photo in photos}, {n: list(said) for n, said in self.answers.items()}
        for column in (column for column in columns if column.said and not column.visual):
            found = [(named[name], yes) for name, yes in column.said.items() if name in named]
            answers[column.concept] = [*answers.get(column.concept, ()), *found]
        return replace(self, answers=answers)

    @property
    def spoken_of(self) -> list[Sample]:
        """Photos may repeat."""
        return [*self.photos, *(photo for said in self.answers.values() for photo, _ in said)]

    def where(self, test: bool) -> "Mentions":
        rows = [row for row, photo in enumerate(self.photos) if (photo.split == "test") == test]
        photos, shares = [self.photos[row] for row in rows], [self.shares[row] for row in rows]
        answers = {n: [pair for pair in said if (pair[0].split == "test") == test] for n, said in self.answers.items()}
        return replace(self, photos=photos, shares=shares, answers=answers)

    def shuffled(self, seed: int) -> "Mentions":
        """Each photo with what is said of another, and without answers."""
        return replace(self, shares=random.Random(seed).sample(list(self.shares), len(self.shares)), answers={})

    def among(self, photos: Sequence[Sample], concepts: Sequence[str]) -> WeakLabels:
        rows, columns = {id(photo): at for at, photo in enumerate(photos)}, {n: at for at, n in enumerate(concepts)}
        pairs = [
            (rows[id(photo)], said) for photo, said in zip(self.photos, self.shares, strict=True) if id(photo) in rows
        ]
        shares = [{columns[name]: share for name, share in said.items() if name in columns} for _, said in pairs]
        things = {columns[name]: thing for name, thing in self.things.items() if name in columns}
        answers = {
            columns[name]: {rows[id(photo)]: yes for photo, yes in said if id(photo) in rows}
            for name, said in self.answers.items()
            if name in columns
        }
        described = torch.tensor([row for row, _ in pairs], dtype=torch.long)
        return WeakLabels(described, shares, self.annotated, things, answers)
