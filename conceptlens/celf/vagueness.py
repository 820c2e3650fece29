"""Single words that say nothing of a photo until one adds of what, such as "larger"."""

from conceptlens.celf.labelling.default import english_lexicon
from modeling_celf.words import word_set
from modeling_chili.wording import read

_DEGREES = word_set(
    "large small big little tiny medium long short tall high low wide narrow thick thin dark light bright pale "
    "vertical horizontal upward downward"
)
_EMPTY = word_set("area region place part piece portion section sort kind type thing stuff go come get make take put")


def is_vague(concept: str, listed: bool) -> bool:
    """A comparative is. So is a degree, an adverb, a participle or a word like "area", unless the user `listed` it."""
    word, lexicon = concept.lower(), english_lexicon()
    bases = (
        word[:-cut] for ending, cuts in (("er", (1, 2, 3)), ("est", (2, 3, 4))) if word.endswith(ending) for cut in cuts
    )
    if _DEGREES.intersection(bases) and lexicon.get(word) == "ADJ":
        return True
    is_pattern = bool(read(f"{word} thing").shown[0].descriptions) if word.isalpha() else False
    is_participle = lexicon.get(word) == "ED" and word.endswith(("ed", "en"))  # "rose" and "saw" are things too
    is_empty = word in _DEGREES or word.removesuffix("s") in _EMPTY or lexicon.get(word) == "ADV"
    return not listed and not is_pattern and (is_participle or is_empty)
