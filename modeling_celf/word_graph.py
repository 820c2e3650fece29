"""Grouping selected words into concepts: the word graph and its Louvain communities (CELF, section 5.1.3)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import TYPE_CHECKING

from modeling_celf.words import CLOSED_CLASSES, STOP_WORDS, Phrase, Word
from modeling_common.lexicon import NEGATIONS

if TYPE_CHECKING:
    import networkx as nx

_CO_OCCURRENCE_WEIGHT, _ATTENTION_WEIGHT = 0.2, 0.1
_LEAST_LINK = 0.55
_RESOLUTION = 0.5  # at 1, Louvain halves every phrase of four words
_LONGEST_GAP = 3
_LEAST_USE = 0.25


def gap_between(words: Sequence[Word], first: int, second: int) -> str | None:
    """The little words between two words, or None if anything else parts them."""
    between = [word.text for word in words[first + 1 : second]]
    if len(between) > _LONGEST_GAP or any(text not in STOP_WORDS and text != "," for text in between):
        return None
    return " ".join(between)


@dataclass
class PhraseStatistics:
    """What the training captions' pseudo-labels showed, as [times in one phrase, times seen].

    `neighbours` is keyed by "first|gap|second" for successive concept words, `gaps` by the gap alone, and
    `co_occurrence` by "word|word" in alphabetical order for any two concept words of a caption.
    """

    neighbours: Mapping[str, Sequence[int]] = field(default_factory=dict)
    gaps: Mapping[str, Sequence[int]] = field(default_factory=dict)
    co_occurrence: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def adjacency(self, first: str, gap: str, second: str) -> float:
        """The probability that these successive words form one phrase; for a new pair, that of their gap."""
        joined, seen = self.gaps.get(gap, (0, 0))
        prior = (joined + (gap == "")) / (seen + 1)
        joined, seen = self.neighbours.get(f"{first}|{gap}|{second}", (0, 0))
        return (joined + prior) / (seen + 1)

    def together(self, first: str, second: str) -> float:
        joined, seen = self.co_occurrence.get("|".join(sorted((first, second))), (0, 0))
        return joined / (seen + 1)


def part_of_speech(tag: str) -> str:
    return tag.rstrip("S")


def is_idle(word: str, tag: str, word_use: Mapping[str, Sequence[int]]) -> bool:
    """Whether the word was seldom in a pseudo-label; for a new word, whether its part of speech was.

    `word_use` has [times in a phrase, times seen] for both.
    """
    inside, seen = word_use.get(part_of_speech(tag), (1, 1))
    prior, (inside, seen) = inside / seen, word_use.get(word, (0, 0))
    return (inside + prior) / (seen + 1) < _LEAST_USE


def word_graph(
    words: Sequence[Word], selected: list[int], statistics: PhraseStatistics, attention: Callable[[int, int], float]
) -> "nx.Graph":
    """Nodes are word positions. No edge crosses a weak link, so distant words are never glued together."""
    import networkx as nx

    def affinity(first: int, second: int) -> float:
        together = statistics.together(words[first].text, words[second].text)
        return _CO_OCCURRENCE_WEIGHT * together + _ATTENTION_WEIGHT * attention(first, second)

    graph = nx.Graph()
    graph.add_nodes_from(selected)
    for first, second in pairwise(selected):
        if (gap := gap_between(words, first, second)) is not None:
            weight = statistics.adjacency(words[first].text, gap, words[second].text) + affinity(first, second)
            if weight >= _LEAST_LINK:
                graph.add_edge(first, second, weight=weight)
    for run in list(nx.connected_components(graph)):
        for first, second in combinations(sorted(run), 2):
            if not graph.has_edge(first, second) and (weight := affinity(first, second)) > 0:
                graph.add_edge(first, second, weight=weight)
    return graph


def _phrase(words: Sequence[Word], run: list[int]) -> Phrase:
    positions = [
        i for i in range(run[0], run[-1] + 1) if words[i].is_word and words[i].text not in CLOSED_CLASSES["DET"]
    ]
    verbs = [index for index, position in enumerate(positions) if words[position].text in CLOSED_CLASSES["BE"]]
    if verbs:  # "crown is red" is "red crown"
        positions = [position for position in positions[verbs[0] :] + positions[: verbs[0]] if position in run]
    return Phrase(" ".join(words[position].text for position in positions), tuple(positions))


def group_words(words: Sequence[Word], graph: "nx.Graph") -> list[Phrase]:
    """One phrase for each unbroken run of words in a community."""
    import networkx as nx

    communities = nx.community.louvain_communities(graph, resolution=_RESOLUTION, seed=0)
    community_of = {position: index for index, members in enumerate(communities) for position in members}
    runs: list[list[int]] = []
    for position in sorted(graph):
        if runs and community_of[runs[-1][-1]] == community_of[position]:
            runs[-1].append(position)
        else:
            runs.append([position])
    return [_phrase(words, run) for run in runs]


def is_content(word: Word, region_words: frozenset[str]) -> bool:
    """Whether a word can be a node. Negations are not: they rejoin the phrase that they govern."""
    return word.is_word and not (word.text in STOP_WORDS or word.text in NEGATIONS or word.text in region_words)
