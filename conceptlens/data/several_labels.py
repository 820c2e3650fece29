"""Ways of giving a photo several labels that only the whole table shows."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

from conceptlens.data.cells import filled
from conceptlens.data.samples import Sample
from conceptlens.messages import InputError, logger

_MOST_STRAYS = 100  # past these, the labels are plainly of another kind
_WORDS = {"true": 1, "false": 0, "nan": 0, "na": 0, "n/a": 0}


@lru_cache(maxsize=256)
def _answer(text: str) -> int | None:
    """1, 0 or -1."""
    try:
        return {1.0: 1, 0.0: 0, -1.0: -1}[float(text.replace(",", ".").replace("\u2212", "-"))]
    except (ValueError, KeyError):
        return _WORDS.get(text.lower())


def _set_labels(names: Sequence[Any], rows: Sequence[tuple[Sample, Sequence[int]]]) -> None:
    """-1 is "unknown", as in CheXpert, unless the table has no other way to say no, as in CelebA."""
    has_doubts = any(0 in answers for _, answers in rows)
    for sample, answers in rows:
        sample.labels = filled([name for name, answer in zip(names, answers, strict=True) if answer == 1])
        if has_doubts and -1 in answers:
            sample.unknown_labels = filled([name for name, answer in zip(names, answers, strict=True) if answer == -1])


class Vectors:
    """Watches a table's label cells for lists such as `[0, 1, 1]`, in which each place is a class."""

    def __init__(self) -> None:
        self.cells: list[tuple[Sample, list[int]]] = []
        self.first_place: dict[int, str] = {}  # by length; 0 for a cell that is no such list
        self.lengths: Counter[int] = Counter()

    def add(self, sample: Sample, cell: Any, place: str) -> None:
        if self.lengths[0] > _MOST_STRAYS:
            return
        answers = list(map(_answer, filled(cell, ", ")))
        vector = [answer or 0 for answer in answers] if len(answers) > 1 and None not in answers else []
        self.cells.append((sample, vector))
        self.first_place.setdefault(len(vector), place)
        self.lengths[len(vector)] += 1

    def label(self) -> None:
        length, count = max(self.lengths.items(), key=lambda pair: pair[1], default=(0, 0))
        if length and count == len(self.cells):
            logger.warning("The labels are lists of 0 and 1, so each class is named by its position, from 0.")
            _set_labels(range(length), self.cells)
        elif length > 2 and count > len(self.cells) / 2:  # `[0, 1]` beside `[1]` may well be class numbers
            stray = next(place for other, place in self.first_place.items() if other != length)
            raise InputError(
                f"{stray}: most labels are lists of {length} times 0 or 1, and this one is not. "
                "Mend it, or write the classes' names."
            )


def label_by_columns(samples: Collection[Sample], headings: Iterable[Any]) -> list[Any]:
    """Where several columns hold only yes and no, each is a class. Returns those."""
    classes: dict[Any, list[int]] = {}
    for heading in headings:
        answers = [{_answer(str(cell).strip()) for cell in (s.columns or {}).get(heading, ())} for s in samples]
        strays = [sample for sample, own in zip(samples, answers, strict=True) if None in own]
        plain = sum(map(bool, answers)) - len(strays)
        if plain and not strays:
            classes[heading] = [1 if 1 in own else -1 if -1 in own else 0 for own in answers]
        elif plain > len(strays):
            logger.warning("The column '%s' is no class, as '%s' has neither 0 nor 1 there.", heading, strays[0].name)
    if len(classes) < 2:
        return []
    _set_labels(list(classes), list(zip(samples, zip(*classes.values(), strict=True), strict=True)))
    return list(classes)


def split_joined(samples: Collection[Sample], plural: bool) -> None:
    """A cell such as "cat, dog" is two labels where both also stand alone; "tench, Tinca tinca" is one.

    A space parts them only under a `plural` heading, since "orange juice" may stand beside "orange" and "juice".
    """
    known = {label for sample in samples for label in sample.labels}

    def parted(marks: str) -> dict[str, list[str]]:
        pieces = ((label, filled(label, marks)) for label in sorted(known))
        return {label: parts for label, parts in pieces if len(parts) > 1 and known.issuperset(parts)}

    joined, spaced = parted(",;|\n"), parted(" ")
    if plural:
        joined |= spaced
    elif spaced:
        label, parts = next(iter(spaced.items()))
        logger.warning("The label '%s' is a class of its own. If it means %s, part them with a comma.", label, parts)
    for sample in samples if joined else ():
        sample.labels = list(dict.fromkeys(part for label in sample.labels for part in joined.get(label, [label])))
