"""Matching DATA's labels with the names that a classifier gives its classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from conceptlens.data.columns import plain
from conceptlens.messages import InputError, logger

_NUMBERED = re.compile(r"(?:LABEL_)?(\d{1,9})(?:\.0)?")


def _key(name: str) -> str:
    if match := _NUMBERED.fullmatch(name):
        return str(int(match[1]))
    return plain(name) if re.search(r"[^\W\d]", name) else name  # -1 is not 1


def _few(names: Collection[str]) -> str:
    return ", ".join(f"'{name[:40]}'" for name in list(names)[:6]) + f" and {len(names) - 6} more" * (len(names) > 6)


def named(name: str, classes: Sequence[str]) -> str:
    """The class that a number stands for. Any other name stays."""
    match = None if name in classes else _NUMBERED.fullmatch(name)
    return classes[int(match[1])] if match and int(match[1]) < len(classes) else name


def spellings(labels: Collection[str], names: Collection[str]) -> dict[str, str]:
    """The label that each of the `names` stands for. Case and punctuation aside, "tench" is "tench, Tinca tinca"."""
    keyed = defaultdict(set)
    for label in labels:
        keyed[_key(label)].add(label)
    found = {}
    for name in names:
        if len(same := {name} if name in labels else keyed[_key(name)]) == 1:
            [found[name]] = same
    taken = set(found.values())
    for name in names:
        same = {label for piece in name.split(",") for label in keyed[_key(piece.strip())]} - taken
        if name not in found and len(same) == 1:
            [found[name]] = same
    return found


def require_numbers(names: Iterable[str]) -> None:
    if not any(map(_NUMBERED.fullmatch, names)):
        raise InputError("--classes names numbered classes, and no label or prediction is a number. Leave it out.")


def require_classes(labels: Sequence[str], classes: Sequence[str]) -> None:
    known = set(spellings(labels, classes).values())
    if missing := [label for label in labels if label not in known]:
        raise InputError(
            f"The labels {_few(missing)} do not match the classifier's classes, which are {_few(classes)}. Rename the "
            "labels, or give the classes' names in the classifier's order with --classes."
        )


def require_answers(labels: Sequence[str], answers: Collection[str]) -> None:
    """`answers` are spelt as the labels already, where they can be."""
    if len(others := [name for name in answers if name not in labels]) == len(answers):
        raise InputError(
            f"The predictions {_few(answers)} do not match the labels, which are {_few(labels)}. Write both in the "
            "same way, or say which classes the numbers stand for with --classes."
        )
    if others:
        logger.warning("The predictions %s match no label, and count as errors.", _few(others))
