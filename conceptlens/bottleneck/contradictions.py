"""Which concepts cannot both be reasons for one answer, as "tiny beak" and "large beak" cannot."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations

import torch

from conceptlens.celf.labelling.things import thing_and_description
from conceptlens.english import lemma
from conceptlens.localization.learning.weak_labels import WeakLabels
from modeling_common.lexicon import COLOURS
from modeling_localizer.concept_parser import ParsedConcepts

_TOGETHER = 0.25  # of the photos that have the rarer of two concepts


def _described(concepts: ParsedConcepts, things: Mapping[int, str]) -> dict[str, dict[int, set[bool]]]:
    """For each thing the concepts that describe it, each with whether it says a colour, and whether anything else."""
    groups = defaultdict[str, dict[int, set[bool]]](dict)
    for column, (name, parse) in enumerate(zip(concepts.names, concepts.parses, strict=True)):
        thing, _ = thing_and_description(name.casefold())
        words = set(name.casefold().split()) - {*(thing or "").split(), "and"}
        if thing and words and not parse.negated:
            groups[lemma(things.get(column, thing))][column] = {word in COLOURS for word in words}
    return groups


def _seen_together(said: WeakLabels, count: int, pairs: list[tuple[int, int]]) -> set[tuple[int, int]]:
    """By annotations or answers. Captions do not count, since their writers contradict each other."""
    having, wanted = defaultdict[int, set[int]](set), {column for pair in pairs for column in pair}
    for block in (block for block in said.blocks(count) if block.complete):
        for column, shares in zip(block.columns.tolist(), block.shares.T, strict=True):
            having[column] |= set(block.rows[shares > 0].tolist()) if column in wanted else set()
    sizes = {pair: min(len(having[column]) for column in pair) for pair in pairs}
    return {(a, b) for a, b in pairs if len(having[a] & having[b]) >= max(_TOGETHER * sizes[a, b], 2)}


def _denials(concepts: ParsedConcepts) -> Iterator[tuple[int, int]]:
    affirming = defaultdict(list)
    for column, parse in enumerate(concepts.parses):
        for text in {text for phrase in parse.affirmed for text in (phrase.text, phrase.thing)}:
            affirming[text].append(column)
    for column, parse in enumerate(concepts.parses):
        yield from ((other, column) for phrase in parse.negated for other in affirming[phrase.text] if other != column)


def contradictions(concepts: ParsedConcepts, said: WeakLabels, weights: torch.Tensor) -> list[list[int]]:
    """Pairs that describe one thing in the same respect, or of which one denies the other, and that a class uses."""
    used = (weights[:, : len(concepts.names)] > 0).float()
    pairs = {*_denials(concepts)}
    rivals = [
        (first, second)
        for group in _described(concepts, said.things or {}).values()
        for first, second in combinations([column for column in group if used[:, column].any()], 2)
        if group[first] & group[second]
    ]
    pairs |= set(rivals) - _seen_together(said, len(concepts.names), rivals)
    return sorted([first, second] for first, second in pairs if used[:, first] @ used[:, second])
