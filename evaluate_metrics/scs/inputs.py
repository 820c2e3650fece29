"""Checks on what SCS is given. `evaluate` checks the first row only, and would split a later string into letters."""

import math
from collections.abc import Iterable, Mapping, Set
from numbers import Integral, Real
from typing import Any


def _as_list(value: Any, name: str, expected: str, example: str) -> list[Any]:
    if isinstance(value, str):
        raise ValueError(f"{name} is the bare string {value!r}, but must be {expected}, such as {example}.")
    if isinstance(value, bytes | Mapping) or not isinstance(value, Iterable):
        raise ValueError(f"{name} is of type {type(value).__name__}, but must be {expected}, such as {example}.")
    return list(value)


def concept_list(value: Any, name: str) -> list[str]:
    """One sample's concepts as plain strings."""
    concepts = _as_list(value, name, "a list of concepts", "['red crown', 'long tail'], or [] for none")
    for index, concept in enumerate(concepts):
        if not isinstance(concept, str):
            raise ValueError(f"{name}[{index}] is {concept!r}, but a concept must be a string, such as 'red crown'.")
        if not concept.strip():
            raise ValueError(f"{name}[{index}] is blank. Leave it out; a sample without concepts is [].")
    return [str(concept) for concept in concepts]


def _samples(value: Any, name: str) -> list[list[str]]:
    if isinstance(value, Set):
        raise ValueError(f"{name} is a set, which has no order to pair its samples by. Pass a list.")
    samples = _as_list(value, name, "a list with one list of concepts a sample", "[['red crown'], ['long tail']]")
    return [concept_list(sample, f"{name}[{index}]") for index, sample in enumerate(samples)]


def paired_samples(predictions: Any, references: Any) -> tuple[list[list[str]], list[list[str]]]:
    """Both sides as lists of concept lists, of one length."""
    predicted, expected = _samples(predictions, "predictions"), _samples(references, "references")
    if len(predicted) != len(expected):
        raise ValueError(
            f"predictions and references differ in length: {len(predicted)} and {len(expected)} samples. "
            "Give one list a sample on both sides, and [] for a sample without concepts."
        )
    return predicted, expected


def check_settings(threshold: Any, batch_size: Any, **switches: Any) -> None:
    """Refuse settings that would quietly give another score than the one meant."""
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not math.fabs(threshold) <= 1:
        raise ValueError(f"threshold is {threshold!r}, but must be a cosine between -1 and 1. The paper's is 0.8.")
    if not isinstance(batch_size, Integral) or int(batch_size) < 1:
        raise ValueError(f"batch_size is {batch_size!r}, but must be a whole number of 1 or more.")
    for name, value in switches.items():
        if value not in (True, False):
            raise ValueError(f"{name} is {value!r}, but must be True or False.")
