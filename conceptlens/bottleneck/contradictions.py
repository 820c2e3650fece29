"""Which concepts cannot both be reasons for one answer, as "tiny beak" and "large beak" cannot."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import torch

from conceptlens.localization.learning.detectors import sibling_groups
from conceptlens.localization.learning.weak_labels import WeakLabels
from modeling_common.lexicon import COLOURS
from modeling_localizer.concept_parser import ParsedConcepts

_TOGETHER = 0.25  # of the photos that have the rarer of two concepts


def _aspects(name: str) -> set[bool]:
    """Whether it says a colour, and whether anything else. The last word is the thing."""
    return {word in COLOURS for word in name.casefold().split()[:-1] if word != "and"} or {False}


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
    used, aspects = weights[:, : len(concepts.names)] > 0, list(map(_aspects, concepts.names))
    shared = (used.T.float() @ used.float() > 0).tolist()
    groups = sibling_groups(concepts.parses, said.things)
    rivals = [(a, b) for group in groups for a, b in combinations(group, 2) if shared[a][b] and aspects[a] & aspects[b]]
    pairs = set(rivals) - _seen_together(said, len(aspects), rivals)
    return sorted(map(list, pairs | {(a, b) for a, b in _denials(concepts) if shared[a][b]}))
