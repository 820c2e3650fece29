"""Single words that make no reason until one adds of what, such as "larger"."""

from conceptlens.celf.labelling.things import DEGREES, is_comparative, says_nothing
from conceptlens.english import english_lexicon
from modeling_common.lexicon import BASIC_ATTRIBUTE


def is_vague(concept: str, listed: bool) -> bool:
    """A comparative is. So is a degree, an adverb, a participle or a word like "area", unless the user `listed` it."""
    word = concept.lower()
    is_participle = english_lexicon().get(word) == "ED" and word.endswith(("ed", "en"))  # "rose" is a thing too
    is_empty = is_participle or word in DEGREES or says_nothing(word)
    return is_comparative(word) or (is_empty and not listed and word not in BASIC_ATTRIBUTE)
