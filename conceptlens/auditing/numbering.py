"""What the numbers among labels and predictions stand for: names, or places that count from 0 or from 1."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import product

from scipy.stats import binomtest

from conceptlens.data.class_lists import ClassList
from conceptlens.messages import InputError
from conceptlens.probing.classes import class_number, spellings

Pairs = Counter[tuple[str, str]]  # the photos of each label and prediction
_BY_CHANCE = 0.001  # below it, another numbering agrees so much better that it is taken


@dataclass(frozen=True)
class Numbering:
    """One way to read a column. The default takes it as it is written."""

    names: Mapping[int, str] = field(default_factory=dict)
    meaning: str = ""

    def __call__(self, name: str) -> str:
        number = class_number(name)
        return name if number is None else self.names.get(number, name)

    def note(self, column: str, values: Collection[str]) -> list[str]:
        changed = next((name for name in sorted(values) if self(name) != name), None)
        return [] if changed is None else [f"{column} are taken as {self.meaning}: {changed} is '{self(changed)}'."]


def _numbers(values: Collection[str]) -> set[int]:
    return {number for number in map(class_number, values) if number is not None}


def listed_numberings(values: Collection[str], classes: ClassList, column: str) -> list[Numbering]:
    """Those by which each number in a column is one of the classes, likeliest first."""
    if not classes or not (numbers := _numbers(values)):
        return [Numbering()]
    count, meanings = len(classes), {}
    for places in filter(None, (tuple(classes.numbers), tuple(range(count)), tuple(range(1, count + 1)))):
        is_plain = places == tuple(range(places[0], places[0] + count))
        meanings[places] = f"the classes' places, from {places[0]}" if is_plain else "the numbers in --classes"
    fitting = [
        Numbering(dict(zip(places, classes.names, strict=True)), meaning)
        for places, meaning in meanings.items()
        if numbers.issubset(places)
    ]
    are_names = numbers <= _numbers(classes.names) and not any(name.startswith("LABEL_") for name in values)
    if not fitting and not are_names:
        raise InputError(
            f"The {column} run from {min(numbers)} to {max(numbers)}, which does not fit {count} classes. Name every "
            "class with --classes, in the classifier's order."
        )
    return [Numbering(), *fitting] if are_names else fitting


def _unlisted_numberings(labels: Collection[str], predictions: Collection[str]) -> list[Numbering]:
    """With no list of classes: the ways in which numbered predictions commonly differ from numbered labels."""
    known, given = _numbers(labels), _numbers(predictions)
    options = [Numbering()]
    if len(known) < len(labels) or not given:
        return options
    if 0 in given - known:
        options.append(Numbering({n: str(n + 1) for n in range(max(known))}, "counting from 0, and labels from 1"))
    if 0 in known - given and max(given) > max(known):
        options.append(Numbering({n + 1: str(n) for n in range(max(given))}, "counting from 1, and labels from 0"))
    as_text, meaning = sorted(labels), "places among the labels sorted as text"
    if max(given) < len(labels):
        options.append(Numbering(dict(enumerate(as_text)), meaning))
    if given <= known:  # rows of scores were taken in the order of the numbers
        options.append(Numbering(dict(zip(sorted(known), as_text, strict=True)), meaning))
    return options


def _agreeing(pairs: Pairs, of_labels: Numbering, of_predictions: Numbering) -> set[tuple[str, str]]:
    spelt = spellings({of_labels(label) for label, _ in pairs}, {of_predictions(said) for _, said in pairs})
    return {(label, said) for label, said in pairs if spelt.get(of_predictions(said)) == of_labels(label)}


def _is_clearly_better(pairs: Pairs, new: set[tuple[str, str]], old: set[tuple[str, str]]) -> bool:
    """A sign test on the photos that only one of two numberings calls right."""
    gained, lost = (sum(pairs[pair] for pair in only) for only in (new - old, old - new))
    return gained > lost and binomtest(gained, gained + lost, alternative="greater").pvalue < _BY_CHANCE


def choose_numberings(
    pairs: Pairs, labels: Collection[str], classes: ClassList, are_names: bool, notes: list[str]
) -> tuple[Numbering, Numbering]:
    """Those of the labels and of the predictions. With `are_names`, predictions that are classes are no places."""
    predictions = {said for _, said in pairs}
    if not classes:
        of_predictions = _unlisted_numberings(labels, predictions)
    elif are_names and predictions <= set(classes.names):
        of_predictions = [Numbering()]
    else:
        of_predictions = listed_numberings(predictions, classes, "predictions")
    of_labels = listed_numberings(labels, classes, "labels")
    of_labels = of_labels if of_labels[0].names else of_labels[:1]  # a label that names a class is that class
    options = list(product(of_labels, of_predictions))
    options.sort(key=lambda option: option[0].meaning != option[1].meaning)  # columns usually count alike
    agreeing = [_agreeing(pairs, *option) for option in options]
    best = max(range(len(options)), key=lambda at: sum(pairs[pair] for pair in agreeing[at]))
    chosen = best if _is_clearly_better(pairs, agreeing[best], agreeing[0]) else 0

    if classes and of_predictions[1:] and not of_predictions[0].names:  # they may be names or places
        others = (each for each in agreeing if each != agreeing[chosen])
        if not all(_is_clearly_better(pairs, agreeing[chosen], each) for each in others):
            raise InputError(
                "The classes are named by numbers, so a prediction may be a class's name or its place. Write the "
                "names and leave out --classes, or write the places as LABEL_0, LABEL_1 and so on."
            )
    elif not classes and chosen != best:
        notes.append(
            f"The predictions would be right more often if taken as {options[best][1].meaning}. If that is so, give "
            "the labels in the classifier's order with --classes."
        )
    notes += options[chosen][0].note("Labels", labels)
    if chosen or not classes or options[chosen][1].meaning.endswith("from 1"):
        notes += options[chosen][1].note("Predictions", predictions)
    return options[chosen]
