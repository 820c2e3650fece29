"""Running the audited classifier: its answers in DATA's own spelling, kept where its weights are known."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import torch
from PIL import Image

from conceptlens.auditing.cases import Case, labels_of
from conceptlens.auditing.interpretation import Interpretation, likeliest_labels
from conceptlens.data import Sample
from conceptlens.data.class_lists import ClassList
from conceptlens.data.predictions import Answer
from conceptlens.encoding import PhotoPass, ResumablePass
from conceptlens.encoding.photos import Results
from conceptlens.localization.discovery import spread
from conceptlens.models.classifiers import Classifier, Probabilities
from conceptlens.probing.classes import class_number, require_classes, spellings
from conceptlens.probing.field_of_view import Box, field_of_view, scaled
from conceptlens.probing.grouping import grouped
from conceptlens.probing.identity import classifier_identity
from conceptlens.probing.steadiness import answers_at_random
from conceptlens.storage.journal import Journal
from conceptlens.storage.keys import digest
from conceptlens.storage.tensors import TensorCache

_STEP, _ASKED_AGAIN = 16, 16


def _class_list(classifier: Classifier, given: ClassList, cases: Sequence[Case]) -> ClassList:
    """The user's names take the place of a model's own. It is empty where there are only numbers, or nothing."""
    own = classifier.classes or []
    if given:
        return given
    labels = labels_of(cases)
    scored = classifier.scored_class
    if scored and len(labels) == 2 and (positive := spellings(labels, [scored]).get(scored)):
        return ClassList(sorted(labels, key=lambda label: label == positive))
    is_unnamed = list(map(class_number, own)) == list(range(len(own)))
    return ClassList() if is_unnamed else ClassList(own)


class ClassifierRunner:
    """Runs the classifier. Once `answered` has shown what its output means, calling it gives labels' probabilities."""

    interpretation: Interpretation

    def __init__(self, classifier: Classifier, listed: ClassList, cases: Sequence[Case], journal: Journal) -> None:
        classifier, classes = grouped(classifier, listed)
        classes = _class_list(classifier, classes, cases)
        labels = likeliest_labels(cases, classes)
        if classifier.classes:
            require_classes(labels, classes.names or classifier.classes)
        self.classifier, self.journal, self._cache, self._classes = classifier, journal, TensorCache(), classes
        by_number = [] if listed.groups else sorted(labels, key=lambda label: (label.isdecimal() and len(label), label))
        self.columns = list(classes.names or classifier.classes or by_number)  # of a row of scores
        self.identity = classifier_identity(classifier, self.columns, journal.processes)
        self._view = cache(partial(field_of_view, classifier))
        self._asked_at: dict[tuple[int, ...], tuple[int, int]] = {}  # real sizes: it may take no others

    def __call__(self, images: list[Image.Image]) -> list[Probabilities]:
        return list(map(self.interpretation.probabilities, self.classifier(images, self.columns)))

    def view(self, size: tuple[int, int]) -> Box:
        """What it sees of a photo. A function must be asked, so photos of nearly one size share its answer."""
        step = 1 if self.classifier.prepare else _STEP
        asked = self._asked_at.setdefault(tuple(round(side / step) for side in size), size)
        return scaled(self._view(asked), asked, size)

    def is_random(self, cases: Sequence[Case]) -> bool:
        photos = (case.editable() for case in spread(cases, _ASKED_AGAIN))
        return answers_at_random(self.classifier, photos, 1)

    def cached(self, keys: Sequence[str], compute: Callable[[list[int]], torch.Tensor]) -> torch.Tensor:
        if self.classifier.model is None:
            return compute(list(range(len(keys))))
        return self._cache.tensors([f"judged {self.identity} {key}" for key in keys], compute)

    def _answers(self, samples: list[Sample], places: list[int], images: list[Image.Image]) -> Results:
        def best(rows: Sequence[int]) -> list[tuple[str, float]]:
            outputs = self.classifier([images[row] for row in rows], self.columns)
            return [max(output.items(), key=lambda pair: pair[1]) for output in outputs]

        if self.classifier.model is None:
            return best(range(len(images))), {}
        numbers = self.cached(
            [samples[at].content_hash() for at in places],
            lambda rows: torch.tensor([[self.columns.index(name), probability] for name, probability in best(rows)]),
        )
        return [(self.columns[int(at)], probability) for at, probability in numbers.tolist()], {}

    def answered(self, cases: Sequence[Case], photos: PhotoPass, notes: list[str]) -> list[Case]:
        """The cases with its answers as it gives them, less the judged ones that cannot be read."""
        samples = [case.sample for case in cases if case.judged]
        work = ResumablePass(photos, samples, self.journal.another())
        work.work(Sample.open, partial(self._answers, samples), "Classifying", self.identity)
        given = {
            id(samples[at]): Answer(*facts)
            for places, chunk in work
            for at, facts in zip(places, chunk.facts, strict=True)
        }
        if all(each.confidence == 1 for each in given.values()):  # it gives bare labels
            given = {key: Answer(each.label) for key, each in given.items()}
        readable = (case for case in cases if id(case.sample) in given or not case.judged)
        cases = [replace(case, answer=given.get(id(case.sample), Answer(None))) for case in readable]
        source = "function" if self.classifier.model is None else "model"
        self.interpretation = Interpretation(cases, self._classes, source, notes)
        self.identity = digest(self.identity, self.interpretation)
        return cases
