"""Running the audited classifier: its answers in DATA's own spelling, kept where its weights are known."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from PIL import Image

from conceptlens.data import Sample
from conceptlens.data.predictions import Answer
from conceptlens.encoding import KeptPass, PhotoPass
from conceptlens.encoding.identity import model_identity, tensors_digest
from conceptlens.encoding.photos import Results
from conceptlens.evaluation.auditing.cases import Case
from conceptlens.evaluation.auditing.classes import named, require_classes, spellings
from conceptlens.messages import InputError
from conceptlens.models.classifiers import Chances, Classifier
from conceptlens.storage.journal import Journal
from conceptlens.storage.keys import code_version, digest
from conceptlens.storage.tensors import TensorCache
from modeling_common.modeling_base import ConceptModel


def class_names(classifier: Classifier | None, given: Sequence[str]) -> list[str]:
    """The user's names take the place of a model's own."""
    own = classifier.classes if classifier else None
    if given and own and len(given) != len(own):
        raise InputError(f"--classes names {len(given)} classes, and the classifier has {len(own)}. Name them all.")
    return list(given or own or ())


class Judge:
    """`classes` may be empty for a function, whose rows of scores then follow the sorted `labels`."""

    def __init__(self, classifier: Classifier, classes: list[str], labels: list[str], journal: Journal) -> None:
        if classifier.classes:
            require_classes(labels, classes)
        self.classifier, self.labels, self.journal, self._cache = classifier, labels, journal, TensorCache()
        self.classes = classes or sorted(labels, key=lambda label: (label.isdecimal() and len(label), label))
        self._numbered, self._spelt = classes, spellings(labels, self.classes)
        if (model := classifier.model) is None:  # nothing tells whether a function is still the same
            weights = journal.processes.gather(uuid.uuid4().hex)[0]
        else:
            weights = (
                model_identity(model)
                if isinstance(model, ConceptModel)
                else tensors_digest(model.state_dict().values())
            )
        self.identity = digest(weights, classifier.settings, self.classes, labels, code_version())

    def __call__(self, images: list[Image.Image]) -> list[Chances]:
        answers = []
        for given in self.classifier(images, self.classes):
            names = {name: name if name in self._spelt else named(name, self._numbered) for name in given}
            spelt = self._spelt if self.classifier.classes else spellings(self.labels, names.values())
            answers.append(chances := defaultdict[str, float](float))
            for name, chance in given.items():
                chances[spelt.get(names[name], names[name])] += chance
        return list(answers)

    def remembered(self, keys: Sequence[str], compute: Callable[[list[int]], torch.Tensor]) -> torch.Tensor:
        if self.classifier.model is None:
            return compute(list(range(len(keys))))
        return self._cache.tensors([f"judged {self.identity} {key}" for key in keys], compute)

    def _answers(self, samples: list[Sample], places: list[int], images: list[Image.Image]) -> Results:
        def best(rows: Sequence[int]) -> list[tuple[str, float]]:
            return [max(each.items(), key=lambda pair: pair[1]) for each in self([images[row] for row in rows])]

        if self.classifier.model is None:
            return best(range(len(images))), {}
        names = [self._spelt.get(name, name) for name in self.classes]
        numbers = self.remembered(
            [samples[at].content_hash() for at in places],
            lambda rows: torch.tensor([[names.index(name), chance] for name, chance in best(rows)]),
        )
        return [(names[int(at)], chance) for at, chance in numbers.tolist()], {}

    def answered(self, cases: Sequence[Case], photos: PhotoPass) -> list[Case]:
        """The cases with its answers, less the judged ones that cannot be read."""
        work = KeptPass(photos, samples := [case.sample for case in cases if case.judged], self.journal.another())
        work.work(Sample.open, partial(self._answers, samples), "Classifying", self.identity)
        given = {
            id(samples[at]): Answer(*facts)
            for places, chunk in work
            for at, facts in zip(places, chunk.facts, strict=True)
        }
        if all(each.confidence == 1 for each in given.values()):  # it gives bare labels
            given = {key: Answer(each.label) for key, each in given.items()}
        readable = (case for case in cases if id(case.sample) in given or not case.judged)
        return [replace(case, answer=given.get(id(case.sample), Answer(None))) for case in readable]
