"""Asking a classifier about edited copies of one photo, where no label tells what its answers mean."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache, partial
from itertools import islice

import numpy as np
from PIL import Image

from conceptlens.data.class_lists import ClassList
from conceptlens.data.pictures import thumbnail
from conceptlens.data.predictions import Answer
from conceptlens.messages import InputError
from conceptlens.models.classifiers import Classifier, Probabilities
from conceptlens.probing.binary import find_one_score
from conceptlens.probing.classes import class_number, few, spellings
from conceptlens.probing.field_of_view import Canvas, field_of_view
from conceptlens.probing.grouping import grouped
from conceptlens.probing.steadiness import AT_RANDOM, answers_at_random, differ

_SHORT_SIDES = (384, 1024)  # editing a photo at its full size would take longer than the classifier does
_MUCH_THE_SAME = 0.1  # in probability
_REPEATS, _KEPT_VIEWS = 8, 256


class UnknownClass(InputError):
    """Its message names only classes, so that the app may show it."""


def class_named(target: str, classes: Sequence[str]) -> str:
    """By any of its spellings, or by its place."""
    if found := list(spellings([target], classes)):
        return target if target in found else found[0]
    if (number := class_number(target)) is not None and number < len(classes):
        return classes[number]
    holding = [name for name in classes if target.casefold() in name.casefold()]
    near = dict.fromkeys(holding or get_close_matches(target, classes) or classes)
    raise UnknownClass(f"The classifier has no class '{target}'. Name one of its own, such as {few(near)}.")


class Questioner:
    """`classes` are empty where only the classifier's answers name them."""

    def __init__(self, classifier: Classifier, listed: ClassList, batch_size: int = 8) -> None:
        self.classifier, listed = grouped(classifier, listed)
        self.classes, self.batch_size = list(listed.names or self.classifier.classes or ()), batch_size
        if classifier.scored_class and not listed:
            self.classes = [f"not {classifier.scored_class}", classifier.scored_class]
        self._view, self._is_steady = lru_cache(_KEPT_VIEWS)(partial(field_of_view, self.classifier)), False

    def require(self, target: str | None) -> None:
        """Before the work, where the classes are known."""
        if target is not None and self.classes:
            class_named(target, self.classes)

    def _reduced(self, photo: Image.Image) -> Image.Image:
        """At the least size at which the classifier answers much as it does at the full one."""
        sides = [round(side * max(photo.size) / min(photo.size)) for side in _SHORT_SIDES if side < min(photo.size)]
        whole = self.classifier([photo])[0] if sides else {}
        for smaller in (thumbnail(photo, side) for side in sides):
            with suppress(InputError):  # it may take one size only
                if not differ(whole, self.classifier([smaller])[0], _MUCH_THE_SAME):
                    return smaller
        return photo

    def canvas(self, photo: Image.Image) -> Canvas:
        photo = self._reduced(photo)
        if not self._is_steady and answers_at_random(self.classifier, [photo], _REPEATS):
            raise InputError(f"{AT_RANDOM}, so that what a region does can be measured.")
        self._is_steady = True
        return Canvas(photo, self._view(photo.size))

    def _named(self, given: str) -> str:
        number = class_number(given)
        is_place = given not in self.classes and number is not None and number < len(self.classes)
        return self.classes[number or 0] if is_place else given

    def answers(self, photo: Image.Image, copies: Iterator[Image.Image]) -> list[Probabilities]:
        """The photo's first. All are read together, as one score alone may be a probability, a logit or a class."""
        outputs = list[Probabilities]()
        while batch := list(islice(copies, self.batch_size)):
            outputs += self.classifier(batch, self.classes)
        outputs = self.classifier([photo], self.classes) + outputs
        if self.classifier.classes is None and all(len(output) == 1 for output in outputs):
            lone = [Answer(*output.copy().popitem()) for output in outputs]
            if one_score := find_one_score(lone, (), self.classes):
                return list(map(one_score.probabilities, lone))
        return [{self._named(name): score for name, score in output.items()} for output in outputs]

    def probabilities(self, target: str, answers: Sequence[Probabilities]) -> tuple[str, np.ndarray]:
        """The class as the classifier spells it, and its probability in each answer."""
        given = list(dict.fromkeys([*self.classes, *(name for answer in answers for name in answer)]))
        # One that gives only its best classes may never say this one of some photo.
        gives_all = bool(self.classes) or all(len(answer) == len(given) > 1 for answer in answers)
        name = class_named(target, given) if gives_all or spellings([target], given) else target
        return name, np.array([answer.get(name, 0) for answer in answers], float).clip(0, 1)
