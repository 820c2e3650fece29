"""Whether a classifier gives the same photo the same answer."""

from collections.abc import Iterable

from PIL import Image

from conceptlens.data.predictions import as_number
from conceptlens.models.classifiers import Classifier, Probabilities

AT_RANDOM = (
    "The classifier answers at random: the same photo gets different answers. Switch off its dropout and its random "
    "crops or flips"
)
_TOLERATED = 0.02  # more than half precision changes between batches


def differ(one: Probabilities, other: Probabilities, by: float = _TOLERATED) -> bool:
    lone = [as_number(name) for answer in (one, other) for name in answer if len(answer) == 1]
    if len(lone) == 2 and lone[0] is not None and lone[1] is not None and lone[0] != lone[1]:  # a score, or a class
        return abs(lone[0] - lone[1]) > by
    # Of the best few classes, the last may come and go.
    shared = one.keys() & other.keys()
    return not shared or any(abs(one[name] - other[name]) > by for name in shared)


def answers_at_random(classifier: Classifier, images: Iterable[Image.Image], times: int) -> bool:
    """A model whose weights are known runs without dropout, and is not asked."""
    if classifier.model is not None:
        return False
    images = list(images)
    first = classifier(images)
    return any(any(map(differ, first, classifier(images))) for _ in range(times))
