"""Matching DATA's labels with the names that a classifier gives its classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from conceptlens.messages import InputError, logger

_NUMBERED = re.compile(r"(?:LABEL_)?(\d{1,9})(?:\.0)?")
_DECIMAL_MARK = re.compile(r"(?<=\d)[.,](?=\d)|(?<![\w.])\.(?=\d)")
_JOINING_HYPHEN = re.compile(r"(?<=[^\W_])-(?=[^\W_])|(?<=[\s_])-(?=[\s_])")  # any other is a minus sign
_GAP = r"[\s_.,:;'\"’“”()\[\]/\\]+"
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2013\u2212", "-"))


def class_number(name: str) -> int | None:
    return int(match[1]) if (match := _NUMBERED.fullmatch(name)) else None


@lru_cache(maxsize=2**16)
def _key(name: str) -> str:
    """A name without its letter case and what merely parts its words. Signs and decimal marks tell classes apart."""
    if (number := class_number(name)) is not None:
        return str(number)
    text = unicodedata.normalize("NFKC", name).casefold().translate(_DASHES)
    text = _JOINING_HYPHEN.sub(" ", _DECIMAL_MARK.sub("\u2396", text))
    text = re.sub(rf"(?<=\d){_GAP}(?=\d)", "|", text)  # "1-2" is not "12"
    return re.sub(_GAP, "", text) or name


def few(names: Collection[str]) -> str:
    return ", ".join(f"'{name[:40]}'" for name in list(names)[:6]) + f" and {len(names) - 6} more" * (len(names) > 6)


def spellings(labels: Collection[str], names: Collection[str]) -> dict[str, str]:
    """The label that each of the `names` stands for. Case and spacing aside, "tench" is "tench, Tinca tinca"."""
    keyed = defaultdict(set)
    for label in labels:
        keyed[_key(label)].add(label)
    found = {}
    for name in names:
        same = {name} if name in labels else keyed[_key(name)]
        if len(same) == 1:
            [found[name]] = same
    taken = set(found.values())
    for name in names:
        same = {label for piece in re.split(r"(?<!\d),|,(?!\d)", name) for label in keyed[_key(piece.strip())]} - taken
        if name not in found and len(same) == 1:
            [found[name]] = same
    return found


def require_numbers(names: Iterable[str]) -> None:
    if not any(class_number(name) is not None for name in names):
        raise InputError("--classes names numbered classes, and no label or prediction is a number. Leave it out.")


def require_classes(labels: Sequence[str], classes: Sequence[str]) -> None:
    known = set(spellings(labels, classes).values())
    if list(map(class_number, classes)) == list(range(len(classes))):  # labels may count from 1
        known |= {label for label in labels if class_number(label) == len(classes) and "0" not in labels}
    if missing := [label for label in labels if label not in known]:
        raise InputError(
            f"The labels {few(missing)} do not match the classifier's classes, which are {few(classes)}. Rename the "
            "labels, or give the classes' names in the classifier's order with --classes."
        )


def require_answers(labels: Sequence[str], answers: Collection[str]) -> None:
    """`answers` are spelt as the labels already, where they can be."""
    others = [name for name in answers if name not in labels]
    if len(others) == len(answers):
        raise InputError(
            f"The predictions {few(answers)} do not match the labels, which are {few(labels)}. Write both in the "
            "same way, or say which classes the numbers stand for with --classes."
        )
    if others:
        logger.warning("The predictions %s match no label, and count as errors.", few(others))
