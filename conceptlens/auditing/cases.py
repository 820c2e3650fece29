"""Which photos an audit judges, with their labels and the classifier's answers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
from PIL import Image

from conceptlens.data import Data, Sample
from conceptlens.data.class_lists import ClassList
from conceptlens.data.pictures import thumbnail
from conceptlens.data.predictions import Answer, Headings, answer, true_labels
from conceptlens.data.splits import recorded_splits
from conceptlens.localization.discovery import spread
from conceptlens.messages import InputError
from conceptlens.probing.grouping import label_of

FEWEST_PHOTOS = 20
_EDITED_SIDE = 448
_TRAINING_PER_CLASS = 200  # enough to tell shares apart


@dataclass(frozen=True)
class Case:
    """A photo that is not `judged` is one of the training photos."""

    sample: Sample
    label: str
    judged: bool
    answer: Answer = Answer(None)  # noqa: RUF009 (it is immutable)

    def editable(self) -> Image.Image:
        """The photo at the size at which it is changed. A small one keeps its own, which a function may insist on."""
        image = self.sample.open()
        return thumbnail(image, _EDITED_SIDE) if max(image.size) > _EDITED_SIDE else image


def require_enough(cases: Sequence[Case], remedy: str = "") -> None:
    if (count := sum(case.judged for case in cases)) < FEWEST_PHOTOS:
        raise InputError(
            f"Too few photos to audit: {count} can be judged, and no test can tell anything from fewer than "
            f"{FEWEST_PHOTOS}. Give more labelled photos, best a few hundred, or look at these with `explain`.{remedy}"
        )


def with_fit_splits(data: Data, splits_file: Path | None, notes: list[str]) -> tuple[Data, set[int]]:
    """DATA in the splits that one of our classifiers was fitted by, and the ids of the photos that it learnt from."""
    if splits_file is None:
        notes.append("No splits.csv of the classifier lies beside it, so photos that it learnt from may be judged.")
        return data, set()
    recorded = recorded_splits(splits_file, data)
    pairs = zip(data, recorded, strict=True)
    samples = [
        replace(sample, split=split) if split and sample.split in (None, "train") else sample for sample, split in pairs
    ]
    learnt = {id(sample) for sample, split in zip(samples, recorded, strict=True) if split not in (None, "test")}
    return replace(data, samples=samples), learnt


def labels_in(data: Data, headings: Headings) -> list[list[str]]:
    labels = [true_labels(sample, headings) for sample in data]
    if not any(labels):
        raise InputError(f"'{data.name}' has no labels. Use class folders, or name a column with --label-column.")
    return labels


def choose_cases(
    data: Data, headings: Headings, split: str | None, notes: list[str], learnt: Collection[int] = ()
) -> list[Case]:
    """Judge the named split, or all but train and the `learnt` photos. Labels and answers are as they are written."""
    labels = labels_in(data, headings)
    if several := next((at for at, names in enumerate(labels, 1) if len(names) > 1), None):
        raise InputError(
            f"'{data[several - 1].name}' has the labels {labels[several - 1][:5]}, and an audit needs one class for "
            "each photo. Audit one label at a time, as a column of yes and no."
        )
    if unlabelled := labels.count([]):
        notes.append(f"{unlabelled} photos have no label, and are left out.")
    pairs = zip(data, labels, strict=True)
    cases = [Case(sample, names[0], True, answer(sample, headings)) for sample, names in pairs if names]
    trained = {*learnt, *(id(sample) for sample in data if sample.split == "train")}
    answerable = {id(case.sample) for case in cases if headings.prediction is None or case.answer.label}
    asked, remedy = {id(sample) for sample in data.split(split)}, ""
    if split is None and (learnt or answerable - trained):
        asked -= trained
    if split is None and learnt:
        notes.append(
            f"The classifier learnt from {len(learnt)} of the photos, by its splits.csv, so those are not judged."
        )
        remedy = f" {notes[-1]} --split all judges them too."
    judged = answerable & asked
    if unanswered := sum(id(case.sample) in asked for case in cases) - len(judged):
        notes.append(f"{unanswered} photos have no prediction, and are not judged.")
    if judged & trained:
        notes.append("Training photos are judged, on which a classifier errs less than on new ones.")
    training = defaultdict(list)
    for case in cases:
        if id(case.sample) in trained and id(case.sample) not in judged:
            training[case.label].append(id(case.sample))
    kept = judged.union(*(spread(each, _TRAINING_PER_CLASS) for each in training.values()))
    cases = [replace(case, judged=id(case.sample) in judged) for case in cases if id(case.sample) in kept]
    require_enough(cases, remedy)
    return cases


def regrouped(cases: Sequence[Case], classes: ClassList) -> list[Case]:
    """With each label and each of a table's answers as the group that it counts for."""
    label = label_of(classes.groups)
    answers = (case.answer._replace(label=case.answer.label and label(case.answer.label)) for case in cases)
    return [replace(case, label=label(case.label), answer=said) for case, said in zip(cases, answers, strict=True)]


def labels_of(cases: Sequence[Case]) -> list[str]:
    return sorted({case.label for case in cases})


@dataclass
class Evidence:
    """The cases with the (cases, concepts) probabilities of their concepts."""

    cases: list[Case]
    concepts: list[str]
    probabilities: np.ndarray
    present: np.ndarray

    def among(self, rows: np.ndarray) -> "Evidence":
        return Evidence(list(compress(self.cases, rows)), self.concepts, self.probabilities[rows], self.present[rows])

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array([case.label for case in self.cases], dtype=object)

    @cached_property
    def answers(self) -> np.ndarray:
        return np.array([case.answer.label for case in self.cases], dtype=object)

    @cached_property
    def judged(self) -> np.ndarray:
        return np.array([case.judged for case in self.cases])

    @cached_property
    def wrong(self) -> np.ndarray:
        return self.judged & (self.labels != self.answers)

    @cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.labels[self.judged]))
