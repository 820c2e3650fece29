"""Which things are one ("beak", "bill"), and which are kinds of another ("woman", "person"), by entailment."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from conceptlens.celf.labelling.things import head, modifies, thing_and_description
from conceptlens.celf.vocabulary.meaning import Pair, PhraseSemantics, phrase_key
from conceptlens.english import lemma

_MOST_THINGS, _NEIGHBOURS = 300, 3  # the judge takes a hundredth of a second or more for a pair
_SURE = 0.9
_RELATED = 0.4  # the cosine of two described things
_NEAR, _SAME_WORD = 0.7, 0.8  # those of two bare ones
_TOGETHER = 0.15  # of the captions that chance would give both words
_AT_CHANCE = 0.9  # of the images that it would give both
_CONTROLS = 7
_PAINTED = "The {} is black."
_TELLING, _FEW_CAPTIONS = 2, 200
# A word is no nearer to its class than to its siblings, so the nearest of these is asked about too.
_CLASSES = (
    "person", "animal", "vehicle", "food", "fruit", "vegetable", "furniture", "building", "plant", "clothing", "tool",
    "appliance", "room",
)  # fmt: skip


class _Usage:
    """Which captions, or which images, name each thing."""

    def __init__(self, phrases: Iterable[Iterable[str]]) -> None:
        self.rows: dict[str, set[int]] = defaultdict(set)
        self.total = 0
        for found in phrases:
            self.total += 1
            for word in filter(None, map(head, found)):
                self.rows[lemma(word)].add(self.total)

    def both(self, pair: Pair) -> tuple[int, float]:
        """How many name both things, and how many would by chance."""
        first, second = (self.rows[thing] for thing in pair)
        return len(first & second), len(first) * len(second) / max(self.total, 1)


def _alternatives(pair: Pair, captions: _Usage, images: _Usage) -> bool:
    """Whether writers choose between two words: seldom in one caption, yet of the same images."""
    (together, expected), (of_one_image, by_chance) = captions.both(pair), images.both(pair)
    if captions.total > images.total and by_chance >= _TELLING and of_one_image < _AT_CHANCE * by_chance:
        return False
    return together <= _TOGETHER * expected and (expected >= _TELLING or captions.total < _FEW_CAPTIONS)


def _is_jargon(pair: Pair, commonest: Sequence[str], semantics: PhraseSemantics) -> bool:
    """To the judge, a word that it does not know entails most others."""
    controls = [name for name in commonest if lemma(name) not in map(lemma, pair)][:_CONTROLS]
    probabilities = semantics.entailment([(pair[0], name) for name in controls], _PAINTED)
    return len(controls) == _CONTROLS and np.median(probabilities).item() > 0.5


def synonyms(
    phrases: Sequence[str],
    captions: Iterable[Iterable[str]],
    images: Iterable[Iterable[str]],
    semantics: PhraseSemantics,
) -> dict[str, str]:
    """For the lemma of a thing, that of its commoner synonym. `phrases` come commonest first.

    Entailment both ways also joins a part with its whole. But writers list those side by side, and never two synonyms.
    """
    described: dict[str, dict[frozenset[str], str]] = defaultdict(dict)
    for phrase in phrases:
        thing, description = thing_and_description(phrase)
        if thing and description and " " not in thing:
            described[lemma(thing)].setdefault(phrase_key(description), phrase)
    things = list(described)[:_MOST_THINGS]
    shared = {
        (thing, other): keys
        for other, thing in combinations(things, 2)
        if (keys := [key for key in described[thing] if key in described[other]])
    }
    if not shared:
        return {}
    usage = _Usage(captions), _Usage(images)
    examples = [(described[thing][keys[0]], described[other][keys[0]]) for (thing, other), keys in shared.items()]
    words = {
        pair: (head(first) or "", head(second) or "") for pair, (first, second) in zip(shared, examples, strict=True)
    }
    options = defaultdict(list)
    for pair, whole, bare in zip(
        shared, semantics.cosines(examples), semantics.cosines([*words.values()]), strict=True
    ):
        if modifies(*words[pair]) or modifies(*reversed(words[pair])):
            continue
        if bare >= _SAME_WORD or (whole >= _RELATED and _alternatives(pair, *usage)):
            options[pair[0]].append((-whole, pair))
    likely = [pair for ranked in options.values() for _, pair in sorted(ranked)[:_NEIGHBOURS]]
    for first in (0, 1):
        probabilities = semantics.entailment([(words[p][first], words[p][1 - first]) for p in likely], _PAINTED)
        likely = [pair for pair, probability in zip(likely, probabilities, strict=True) if probability >= _SURE]
    names = [head(next(iter(described[thing].values()))) or thing for thing in things[: _CONTROLS + 2]]
    likely = [pair for pair in likely if not _is_jargon(words[pair], names, semantics)]
    commoner: dict[str, str] = {}
    for thing, other in sorted(likely, key=lambda pair: things.index(pair[0])):
        if other not in commoner:
            commoner.setdefault(thing, other)
    return commoner


def hypernyms(counts: Mapping[str, int], generals: Collection[str], semantics: PhraseSemantics) -> dict[str, list[str]]:
    """For the commonest of the things that `counts` has, the `generals` that they are kinds of."""
    things, names = [thing for thing, _ in Counter(counts).most_common(_MOST_THINGS)], sorted(generals)
    if not things or not names:
        return {}
    pictured = [semantics.embed([f"a photo of a {word}" for word in words]) for words in (things, _CLASSES)]
    classes = [lemma(_CLASSES[at]) for at in (pictured[0] @ pictured[1].T).argmax(1)]
    needs_one_way: dict[Pair, bool] = {}
    for thing, row, own in zip(things, semantics.embed(things) @ semantics.embed(names).T, classes, strict=True):
        nearest = (at for at in np.argsort(-row)[:_NEIGHBOURS] if row[at] >= _NEAR)
        needs_one_way |= {(thing, names[at]): row[at] < _SURE for at in nearest}
        needs_one_way |= {(thing, name): False for name in names if lemma(name) == own}
    pairs = [(thing, name) for thing, name in needs_one_way if lemma(thing) != lemma(name)]
    # Of the sentences tried, this one least often lets a kitchen be a building.
    judged = partial(semantics.entailment, sentence="I drew one {}.")
    pairs = [pair for pair, probability in zip(pairs, judged(pairs), strict=True) if probability >= _SURE]
    # A bed and a bedroom entail each other to the judge, as no kind and its class do.
    doubtful = [pair for pair in pairs if needs_one_way[pair]]
    mutual = {
        pair
        for pair, probability in zip(doubtful, judged([(b, a) for a, b in doubtful]), strict=True)
        if probability > 0.5
    }
    found = defaultdict(list)
    for thing, name in (pair for pair in pairs if pair not in mutual):
        found[thing].append(name)
    return dict(found)
