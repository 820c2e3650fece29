"""Finding where a caption says a phrase."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from modeling_celf.denials import Stances
from modeling_celf.words import STOP_WORDS, SWITCHES, Phrase, Word, plain_words
from modeling_common.lexicon import NEGATIONS, lemma


def as_said(phrase: Phrase, stances: Stances) -> Phrase | None:
    """The phrase with the denial that the caption gives it; None if the caption only suspects it."""
    stance = next((stances.of[position] for position in phrase.words if position in stances.of), None)
    if stance is None or stance.word is None:
        return None if stance else phrase
    return Phrase(f"{stance.word} {phrase.text}", (stance.cue, *phrase.words))


def _nearest(options: list[int], anchor: int) -> int:
    after = bisect_left(options, anchor)
    return min(options[max(after - 1, 0) : after + 1], key=lambda option: abs(option - anchor))


def _locate(
    text: str, stances: Stances, places_of: Callable[[str], list[int]], region_words: frozenset[str]
) -> Phrase | None:
    """The phrase at its tightest place in the caption, or None if the caption does not support it.

    Every word but stop words must be there, in any order and inflection. Region words at either end are removed.
    """
    wanted = [word.text for word in plain_words(text.replace("_", " ")) if word.is_word]
    negation = next((word for word in wanted if word in NEGATIONS), None)
    wanted = [word for word in wanted if word not in NEGATIONS]
    state = wanted[-1:] if wanted[1:] and wanted[-1] in SWITCHES else []  # "lights on"
    for end in (0, -1):
        while wanted and (wanted[end] in STOP_WORDS or wanted[end] in region_words):
            wanted.pop(end)
    places = [places_of(word) for word in wanted if word not in STOP_WORDS]
    if places and state:
        wanted, places = wanted + state, [*places, places_of(*state)]
    if not places or not all(places):
        return None
    candidates = []
    for anchor in places[-1]:
        chosen = [_nearest(options, anchor) for options in places]
        agrees = any(position in stances.of for position in chosen) == bool(negation)
        candidates.append((not agrees, max(chosen) - min(chosen), chosen))
    disagrees, _, chosen = min(candidates)
    found = as_said(Phrase(" ".join(wanted), tuple(dict.fromkeys(chosen))), stances)
    if found is None or negation is None:
        return found
    # A chat model may see a denial that the grammar misses, but the caption must hold one.
    cues = [position for position, word in enumerate(stances.texts) if word in NEGATIONS]
    if disagrees and not cues:
        return None
    words = (_nearest(cues, found.words[0]), *found.words) if disagrees else found.words
    return Phrase(" ".join([negation, *wanted]), words)


def locate_all(
    texts: Iterable[str],
    words: Sequence[Word],
    region_words: frozenset[str] = frozenset(),
    lexicon: Mapping[str, str] | None = None,
) -> list[Phrase]:
    """The `lexicon` gives lemmas, and tells how far a denial reaches. Without it, words are judged by their endings."""
    tags, by_lemma = lexicon or {}, defaultdict(list)
    for position, word in enumerate(words):
        by_lemma[lemma(word.text, tags)].append(position)
    stances = Stances(words, tags)
    located = (_locate(text, stances, lambda word: by_lemma[lemma(word, tags)], region_words) for text in texts)
    return list(filter(None, located))


def spans_of(phrase: Phrase, words: Sequence[Word]) -> list[list[int]]:
    """Character offsets, one [start, end) for each run of neighbouring words."""
    spans: list[list[int]] = []
    for position in sorted(phrase.words):
        if position - 1 in phrase.words:
            spans[-1][1] = words[position].end
        else:
            spans.append([words[position].start, words[position].end])
    return spans
