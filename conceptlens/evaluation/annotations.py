"""What DATA says is present, absent and where, in the shape that the experiments need."""

from collections.abc import Sequence

import numpy as np

from conceptlens.data import Data, DataLike, Sample, read_data
from conceptlens.messages import InputError


class NothingToJudgeError(InputError):
    """The annotations are sound, but do not allow this experiment."""


def held_out(data: DataLike, split: str | None) -> Data:
    """The named split; by default test, then validation, then all of DATA."""
    data = read_data(data)
    return data.split(split or next((name for name in ("test", "validation") if name in data.splits), None))


def training_beside(everything: Data, scored: Data) -> Data | None:
    """The train split, unless some of it is being scored."""
    return everything.split("train") if "train" in everything.splits - scored.splits else None


def says_presence(sample: Sample) -> bool:
    return sample.source is not None and (sample.concepts is not None or bool(sample.points))


class Presence:
    """`present` and `absent` are (images, concepts), and both are false where nobody said.

    A concept list is taken as complete. A part is present where it is visible.
    """

    def __init__(self, samples: Sequence[Sample], names: Sequence[str] | None = None) -> None:
        parts = [sample.parts() for sample in samples]
        listed = {name for sample in samples for name in sample.concepts or []}
        self.samples = samples
        self.names = sorted(listed.union(*parts)) if names is None else list(names)
        self.present = np.zeros((len(samples), len(self.names)), dtype=bool)
        self.absent = np.zeros_like(self.present)
        column = {name: index for index, name in enumerate(self.names)}
        for row, (sample, points) in enumerate(zip(samples, parts, strict=True)):
            self.absent[row] = sample.concepts is not None
            said = {**{name: bool(at) for name, at in points.items()}, **dict.fromkeys(sample.concepts or [], True)}
            for name in said.keys() & column.keys():
                self.present[row, column[name]], self.absent[row, column[name]] = said[name], not said[name]

    def varied(self) -> list[str]:
        """The concepts that have both kinds of case."""
        both = self.present.any(0) & self.absent.any(0)
        if not both.any():
            raise NothingToJudgeError(
                "No concept is present in some images and absent in others. Give a concept column, instance "
                "annotations or part points, with both kinds of case."
            )
        return [self.names[column] for column in np.flatnonzero(both)]

    def labels(self) -> dict[str, np.ndarray]:
        """The images of each label."""
        members: dict[str, np.ndarray] = {}
        for row, sample in enumerate(self.samples):
            for label in sample.labels:
                if label not in members:
                    members[label] = np.zeros(len(self.samples), dtype=bool)
                members[label][row] = True
        return dict(sorted(members.items()))

    def concepts(self) -> dict[str, np.ndarray]:
        """The images of each concept."""
        return dict(zip(self.names, self.present.T, strict=True))
