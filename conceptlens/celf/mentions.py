"""Which concepts of a list each photo's captions say."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

from conceptlens.celf.vocabulary import Vocabulary
from conceptlens.celf.vocabulary.meaning import wording
from modeling_celf.words import without_negation


def mention_counts(phrases: Sequence[Sequence[str]], vocabulary: Vocabulary) -> list[Counter[str]]:
    """For each photo, how many of its phrases say each concept.

    A phrase says the entry that lists it, and any whose words it holds: "long gray wings" says "grey wing", "wing" and
    "grey". A concept of several words must hold the phrase's last, so "white eye ring" does not say "white eye".
    """
    by_word: dict[str, list[tuple[str, frozenset[str]]]] = defaultdict(list)
    for name in vocabulary.names:
        by_word[max(words := wording(name), key=lambda word: (len(word), word))].append((name, words))

    @cache
    def said(phrase: str) -> set[str]:
        entry, affirmed = vocabulary.look_up(phrase)
        found = {entry} if entry and affirmed else set()
        if phrase.strip() and not without_negation(phrase)[1]:
            held, last = wording(phrase), wording(phrase.split()[-1])
            inside = (pair for word in held for pair in by_word.get(word, ()) if pair[1] <= held)
            found |= {name for name, words in inside if len(words) == 1 or last & words}
        return found

    return [Counter(name for phrase in found for name in said(phrase)) for found in phrases]
