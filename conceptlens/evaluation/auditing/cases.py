"""Which photos an audit judges, with their labels and the classifier's answers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conceptlens.chili.discovery.choosing import spread
from conceptlens.data import Data, Sample
from conceptlens.data.predictions import Answer, Headings, answer, true_labels
from conceptlens.evaluation.auditing.classes import named, require_answers, spellings
from conceptlens.messages import InputError

FEWEST_PHOTOS = 20
_TRAINING_PER_CLASS = 200  # enough to tell shares apart


@dataclass(frozen=True)
class Case:
    """A photo that is not `judged` is one of the training photos."""

    sample: Sample
    label: str
    judged: bool
    answer: Answer = Answer(None)  # noqa: RUF009 (it is immutable)


def require_enough(cases: Sequence[Case]) -> None:
    if (count := sum(case.judged for case in cases)) < FEWEST_PHOTOS:
        raise InputError(
            f"Too few photos to audit: {count} can be judged, and no test can tell anything from fewer than "
            f"{FEWEST_PHOTOS}. Give more labelled photos, best a few hundred, or look at these with `explain`."
        )


def choose_cases(
    data: Data, headings: Headings, split: str | None, classes: Sequence[str], notes: list[str]
) -> list[Case]:
    """Judge the named split, or all but train. A table's answers are filled in."""
    labels = [true_labels(sample, headings) for sample in data]
    if not any(labels):
        raise InputError(f"'{data.name}' has no labels. Use class folders, or name a column with --label-column.")
    if several := next((at for at, names in enumerate(labels, 1) if len(names) > 1), None):
        raise InputError(
            f"'{data[several - 1].name}' has the labels {labels[several - 1][:5]}, and an audit needs one class for "
            "each photo. Audit one label at a time, as a column of yes and no."
        )
    if unlabelled := labels.count([]):
        notes.append(f"{unlabelled} photos have no label, and are left out.")
    cases = [
        Case(sample, named(names[0], classes), True, answer(sample, headings))
        for sample, names in zip(data, labels, strict=True)
        if names
    ]
    if number := next((names[0] for names in labels if names and named(names[0], classes) != names[0]), None):
        notes.append(f"Labels are taken as the classes' places, from 0: {number} is '{named(number, classes)}'.")
    answerable = [case for case in cases if headings.prediction is None or case.answer.label]
    asked = {id(sample) for sample in data.split(split)}
    if split is None and any(case.sample.split != "train" for case in answerable):
        asked -= {id(sample) for sample in data if sample.split == "train"}
    judged = {id(case.sample) for case in answerable} & asked
    if unanswered := sum(id(case.sample) in asked for case in cases) - len(judged):
        notes.append(f"{unanswered} photos have no prediction, and are not judged.")
    if any(case.sample.split == "train" and id(case.sample) in judged for case in cases):
        notes.append("Training photos are judged, on which a classifier errs less than on new ones.")
    training = defaultdict(list)
    for case in cases:
        if case.sample.split == "train" and id(case.sample) not in judged:
            training[case.label].append(id(case.sample))
    kept = judged.union(*(spread(each, _TRAINING_PER_CLASS) for each in training.values()))
    require_enough(cases := [replace(c, judged=id(c.sample) in judged) for c in cases if id(c.sample) in kept])
    return cases


def labels_of(cases: Sequence[Case]) -> list[str]:
    return sorted({case.label for case in cases})


def respelt(cases: Sequence[Case], classes: Sequence[str]) -> list[Case]:
    """With the answers spelt as the labels are."""
    given = {case.answer.label: named(case.answer.label, classes) for case in cases if case.answer.label}
    spelt = spellings(labels := labels_of(cases), set(given.values()))
    names = {old: spelt.get(name, name) for old, name in given.items()}
    require_answers(labels, sorted({names[case.answer.label or ""] for case in cases if case.judged}))
    return [replace(case, answer=case.answer._replace(label=names.get(case.answer.label or ""))) for case in cases]


@dataclass
class Evidence:
    """The cases with the (cases, concepts) probabilities of their concepts."""

    cases: list[Case]
    concepts: list[str]
    chances: np.ndarray
    present: np.ndarray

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
