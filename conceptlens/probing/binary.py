"""Classifiers of two classes that give one score: the probability, or the logit, of one class."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from scipy.special import expit

from conceptlens.data.predictions import Answer, as_number
from conceptlens.messages import InputError
from conceptlens.probing.classes import class_number, spellings

_NO_AND_YES = (["no", "yes"], ["false", "true"], ["negative", "positive"], ["neg", "pos"], ["-1", "1"])
_ROUNDING = 0.01  # of a probability that was written with two decimals


@dataclass(frozen=True)
class Scale:
    """How a whole column of scores becomes probabilities. One alone cannot tell: 0.3 may be a logit."""

    top: float | None  # what certainty is, or None for logits

    @classmethod
    def of(cls, scores: Collection[float]) -> "Scale":
        if min(scores) < 0 or 1 < max(scores) <= 50:
            return cls(None)
        return cls(1 if max(scores) <= 1 else 100)

    def __call__(self, score: float) -> float:
        return float(expit(score)) if self.top is None else min(max(score / self.top, 0), 1)


@dataclass(frozen=True)
class OneScore:
    """The score stands in place of the prediction, or else beside a prediction that is always the same."""

    negative: str
    positive: str
    scale: Scale
    is_the_prediction: bool

    def probabilities(self, answer: Answer) -> dict[str, float]:
        score = as_number(answer.label or "") if self.is_the_prediction else answer.confidence
        if score is None:
            return {}
        return {self.positive: self.scale(score), self.negative: 1 - self.scale(score)}

    @property
    def note(self) -> str:
        kind = "logit" if self.scale.top is None else "probability"
        return f"The classifier gives one score, which is taken as the {kind} of '{self.positive}', and cut at 50%."


def _two_classes(labels: Collection[str], classes: Sequence[str]) -> Sequence[str]:
    """The negative class and the positive one, where anything tells them apart."""
    if classes:
        return classes if len(classes) == 2 else []
    if set(map(class_number, labels)) <= {0, 1}:
        return ["0", "1"]
    if len(labels) == 2 and None not in map(class_number, labels):
        return sorted(labels, key=lambda label: class_number(label) or 0)
    ordered = sorted(labels, key=str.lower)
    return ordered if list(map(str.lower, ordered)) in _NO_AND_YES else []


def _in_place_of_predictions(
    names: Collection[str], labels: Collection[str], classes: Sequence[str]
) -> OneScore | None:
    scores = [score for score in map(as_number, names) if score is not None]
    are_classes = 2 * len(spellings({*labels, *classes}, names)) > len(names)  # such as "0.5" and "1.5"
    if len(scores) < len(names) or all(map(_is_class_number, scores)) or are_classes:
        return None
    if not (two := _two_classes(labels, classes)):
        raise InputError(
            f"The predictions are scores or probabilities, such as {max(scores):g}, and not classes. For two classes, "
            "name them with --classes, the one that a high score stands for last. For more, give the predicted class."
        )
    return OneScore(two[0], two[1], Scale.of(scores), is_the_prediction=True)


def _is_class_number(score: float) -> bool:
    return score.is_integer() and score >= 0


def _beside_one_name(
    name: str, scores: Sequence[float], labels: Collection[str], classes: Sequence[str]
) -> OneScore | None:
    """Of two classes, the likelier never has less than half."""
    scale, both = Scale.of(scores), list(classes or labels)
    if len(both) != 2 or scale(min(scores)) >= 0.5:
        return None
    if not name.startswith("LABEL_") and (positive := spellings(both, [name]).get(name)):
        return OneScore(both[both[0] == positive], positive, scale, is_the_prediction=False)
    if not (two := _two_classes(labels, classes)):
        raise InputError(
            f"The classifier gives one score, always under the name '{name}'. Name the two classes with --classes, "
            "the one that a high score stands for last."
        )
    return OneScore(two[0], two[1], scale, is_the_prediction=False)


def find_one_score(answers: Sequence[Answer], labels: Collection[str], classes: Sequence[str]) -> OneScore | None:
    names = {answer.label or "" for answer in answers}
    scores = [answer.confidence for answer in answers if answer.confidence is not None]
    if found := _in_place_of_predictions(names, labels, classes):
        return found
    return _beside_one_name(min(names), scores, labels, classes) if len(names) == 1 and scores else None


def find_positive_confidence(answers: Sequence[Answer], labels: Collection[str]) -> tuple[str, Scale] | None:
    """Where a confidence is one class's whatever the prediction: the other class, whose confidences are reversed."""
    rated = [(answer.label or "", answer.confidence) for answer in answers if answer.confidence is not None]
    if not rated or len({*labels, *(name for name, _ in rated)}) != 2:
        return None
    negative, least = min(rated, key=lambda pair: pair[1])
    scale = Scale.of([score for _, score in rated])
    highest = max(score for name, score in rated if name == negative)
    is_apart = all(score >= highest for name, score in rated if name != negative)
    return (negative, scale) if is_apart and scale(least) < 0.5 - _ROUNDING else None
