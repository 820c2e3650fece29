"""Whether the extractor does better than its labeller, on validation captions."""

from collections.abc import Sequence
from typing import Any

from conceptlens.celf.phrases import Phrases
from conceptlens.celf.vocabulary.meaning import phrase_key
from modeling_celf import CelfExtractor
from modeling_celf.modeling_extractor import ScoredCaption
from modeling_celf.phrase_labeller import PhraseLabeller
from modeling_celf.words import Word

_LEAST_GAIN = 0.01  # of F1 against DATA's own concepts
_LEAST_CHANGE = 0.05  # of F1 against the labeller
_KEEPS_ONLY_LABELS = 0.5  # a score between the thresholds for pseudo-labels and for new words


def _f1(found: Phrases, references: Phrases) -> float:
    pairs = [
        ({*map(phrase_key, ours)}, {*map(phrase_key, theirs)}) for ours, theirs in zip(found, references, strict=True)
    ]
    shared = sum(len(first & second) for first, second in pairs)
    return 2 * shared / max(sum(len(first) + len(second) for first, second in pairs), 1)


def gain_over_labeller(
    model: CelfExtractor, scored: Sequence[ScoredCaption], proposed: Phrases, references: Sequence[list[str] | None]
) -> dict[str, Any]:
    """With references, it `helps` if it matches them better. Without, it may help unless it repeats the labeller."""
    grammar = PhraseLabeller(model.lexicon, model.config.region_words)
    found = []
    for caption, labels in zip(scored, proposed, strict=True):
        is_default = {*map(phrase_key, labels)} == {
            phrase_key(phrase.text) for phrase in grammar.phrases(caption.words)
        }
        found.append([each["concept"] for each in model.concepts(caption, None if is_default else labels)])
    changed, known = 1 - _f1(found, proposed), [concepts or [] for concepts in references]
    ours, theirs = _f1(found, known), _f1(proposed, known)
    if None in references or not theirs:  # annotations in other words than the captions' cannot judge
        return {"changed": round(changed, 4), "helps": changed >= _LEAST_CHANGE}
    figures = {"changed": changed, "f1": ours, "labeller_f1": theirs}
    return {**{name: round(value, 4) for name, value in figures.items()}, "helps": ours - theirs >= _LEAST_GAIN}


def best_possible_gain(
    model: CelfExtractor, captions: Sequence[list[Word]], proposed: Phrases, references: Sequence[list[str] | None]
) -> dict[str, Any]:
    """Without training. It would teach the pseudo-labels less the ungrounded ones, and may add the words they leave."""
    gains = []
    for score in (_KEEPS_ONLY_LABELS, 1.0):
        scored = [ScoredCaption(words, [score] * len(words)) for words in captions]
        gains.append(gain_over_labeller(model, scored, proposed, references))
    return max(gains, key=lambda gain: (gain["helps"], gain["changed"]))
