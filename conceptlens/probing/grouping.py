"""Several of a classifier's classes as one label, as ImageNet's breeds are "dog"."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from conceptlens.data.class_lists import ClassList
from conceptlens.messages import InputError
from conceptlens.models.classifiers import Classifier
from conceptlens.probing.classes import class_number, few, spellings


def label_of(groups: Mapping[str, str]) -> Callable[[str], str]:
    """From a class, however it is spelt, to its label. One in no group keeps its name."""

    @cache
    def label(name: str) -> str:
        member = spellings(groups, [name]).get(name)
        return name if member is None else groups[member]

    return label if groups else str


def _renamed(own: Sequence[str], groups: Mapping[str, str]) -> list[str]:
    """A member is one of the `own` classes by name, or else by its place."""
    named = spellings(groups, own)
    others = [member for member in groups if member not in named.values()]
    placed = {number: member for member in others if (number := class_number(member)) in range(len(own))}
    if unknown := [member for member in others if member not in placed.values()]:
        raise InputError(
            f"--classes groups {few(unknown)}, which the classifier does not have. Its classes are {few(own)}, or "
            f"their places from 0 to {len(own) - 1}."
        )
    members = (named.get(name) or placed.get(at) for at, name in enumerate(own))
    return [name if member is None else groups[member] for name, member in zip(own, members, strict=True)]


def _groups(listed: ClassList, own: Sequence[str]) -> Mapping[str, str]:
    """A mapping to names is a grouping too, where it gives some of the classifier's classes the same one."""
    if len(set(listed.names)) < len(listed) < len(own):
        return listed.ids or dict(zip(map(str, listed.numbers), listed.names, strict=False))
    return listed.groups


def grouped(classifier: Classifier, listed: ClassList) -> tuple[Classifier, ClassList]:
    """The classifier with each group's probabilities summed, and what is left to do of the user's list."""
    own = classifier.classes or []
    if groups := _groups(listed, own):
        if own:
            return replace(classifier, classes=_renamed(own, groups)), ClassList()
        return replace(classifier, group_of=label_of(groups)), ClassList()
    if listed and own and len(listed) != len(own):
        raise InputError(
            f"--classes names {len(listed)} classes, and the classifier has {len(own)}. Name them all, or say which "
            'of them count for each label, as in {"dog": ["beagle", "pug"]}.'
        )
    return replace(classifier, group_of=lambda name: listed.ids.get(name, name)), listed
