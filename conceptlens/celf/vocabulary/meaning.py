"""How close two phrases are, and whether they may be one concept all the same."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from conceptlens.celf.labelling.things import is_imitation
from conceptlens.english import english_lexicon, lemma
from conceptlens.messages import ResourceError
from evaluate_metrics.scs.opposites import OppositeJudge
from modeling_celf.words import CLOSED_CLASSES, STOP_WORDS, SWITCHES, plain_words
from modeling_common.lexicon import COLOURS, NEGATIONS
from modeling_common.offline import how_to_get, reachable_copy

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L12-v2"
NLI_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
Pair = tuple[str, str]
_SAME_ADJECTIVE = 0.75  # the cosine of two bare ones. The NLI model takes any two neighbouring grades for one
_Swap = frozenset[frozenset[str]]  # the words that only one of two phrases has, for each
_HYPHEN = re.compile(r"(?<!non)-(?!free\b|less\b)", re.IGNORECASE)  # "rust-free" does not hold "rust"

# Words that pick one value out of a closed range. Embeddings put all values of a range side by side.
# Words joined by "/" are one value.
_VALUES = (
    "left/leftward right/rightward up/upper/upward/top down/lower/downward/bottom front/forward back/rear/backward "
    "north south east west horizontal vertical diagonal inner outer clockwise anticlockwise/counterclockwise "
    "first second third fourth fifth grey/gray"
)
_VALUE_OF = {lemma(word): lemma(word) for word in (*COLOURS, *CLOSED_CLASSES["NUM"])} | {
    lemma(word): group for group in _VALUES.split() for word in group.split("/")
}


@lru_cache(maxsize=2**17)
def _parts(phrase: str) -> tuple[frozenset[str], frozenset[str]]:
    """A phrase's closed-range values, and the lemmas of its other words."""
    words = [word.text for word in plain_words(_HYPHEN.sub(" ", phrase)) if word.is_word]
    values, others = set(SWITCHES.intersection(words[1:][-1:])), set()  # "lights on"
    for word in words:
        if word in NEGATIONS or word.isdigit() or lemma(word) in _VALUE_OF:
            values.add("no" if word in NEGATIONS else _VALUE_OF.get(lemma(word), word))
        elif word not in STOP_WORDS and word != "very":
            others.add(lemma(word))
    return frozenset(values), frozenset(others)


def phrase_key(phrase: str) -> frozenset[str]:
    """Equal for phrases that differ only in inflection, word order, little words or a value's name."""
    values, others = _parts(phrase)
    return values | others or frozenset([phrase])


@lru_cache(maxsize=2)
def sentence_encoder(name: str, device: str | None) -> Any:
    from sentence_transformers import SentenceTransformer

    source = reachable_copy(name) if "/" in name else name  # the library completes a short name itself
    try:
        return SentenceTransformer(source, device=device)
    except (OSError, ValueError, RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ResourceError(
            f"Cannot load the sentence encoder '{name}' ({cause}). Check its id and the device. {how_to_get(name)}"
        ) from error


@lru_cache(maxsize=1)
def opposite_judge(name: str, device: str) -> OppositeJudge:
    source = reachable_copy(name)
    try:
        return OppositeJudge(source, device)
    except ValueError as error:
        raise ResourceError(f"Cannot load '{name}', which tells opposites apart. {how_to_get(name)}") from error


class PhraseSemantics:
    """A sentence encoder for how close phrases are, and an NLI model for what follows from them."""

    def __init__(self, encoder: str = DEFAULT_ENCODER, device: str = "cpu") -> None:
        self.encoder, self.device = encoder, device
        self._opposed: dict[_Swap, bool] = {}

    def embed(self, phrases: Sequence[str]) -> np.ndarray:
        return sentence_encoder(self.encoder, self.device).encode(
            list(phrases), batch_size=128, normalize_embeddings=True, show_progress_bar=len(phrases) > 5000
        )

    def cosines(self, pairs: Sequence[Pair]) -> list[float]:
        phrases = sorted({phrase for pair in pairs for phrase in pair})
        vectors = dict(zip(phrases, self.embed(phrases), strict=True))
        return [float(vectors[first] @ vectors[second]) for first, second in pairs]

    def entailment(self, pairs: Sequence[Pair], sentence: str) -> list[float]:
        """For each pair, the probability that the `sentence` about the first implies that about the second."""
        asked = [(sentence.format(first), sentence.format(second)) for first, second in pairs]
        return opposite_judge(NLI_MODEL, self.device).entailment(asked, batch_size=64) if asked else []

    def _unlike_adjectives(self, swaps: Iterable[_Swap]) -> list[_Swap]:
        """Those that swap one adjective for another which is not its synonym."""
        words = {swap: tuple(word for side in swap for word in side) for swap in swaps}
        tags = english_lexicon()
        pairs = {swap: (two[0], two[1]) for swap, two in words.items() if list(map(tags.get, two)) == ["ADJ", "ADJ"]}
        cosines = self.cosines(list(pairs.values())) if pairs else []
        return [swap for swap, cosine in zip(pairs, cosines, strict=True) if cosine < _SAME_ADJECTIVE]

    def compatible(self, pairs: Iterable[Pair]) -> set[Pair]:
        """The pairs that name the same values and do not contradict each other."""
        differences = {
            (a, b): frozenset((_parts(a)[1] - _parts(b)[1], _parts(b)[1] - _parts(a)[1]))
            for a, b in pairs
            if _parts(a)[0] == _parts(b)[0] and is_imitation(a) == is_imitation(b)
        }
        # Only a swap of words can contradict, and each swap is judged once, in the first pair that has it.
        asked: dict[_Swap, Pair] = {}
        for pair, difference in differences.items():
            if all(difference) and difference not in self._opposed:
                asked.setdefault(difference, pair)
        if asked:
            opposed = opposite_judge(NLI_MODEL, self.device).opposed(list(asked.values()), batch_size=64)
            self._opposed.update({difference: pair in opposed for difference, pair in asked.items()})
            self._opposed.update(dict.fromkeys(self._unlike_adjectives(asked), True))
        return {pair for pair, difference in differences.items() if not self._opposed.get(difference)}
