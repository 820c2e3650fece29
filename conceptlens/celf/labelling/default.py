"""The default labeller, on our English dictionary."""

from collections.abc import Iterable

from conceptlens.english import english_lexicon
from modeling_celf.phrase_labeller import PhraseLabeller
from modeling_common.lexicon import REGION_WORDS


def default_labeller(region_words: Iterable[str] = REGION_WORDS) -> PhraseLabeller:
    """The labeller that needs no language model.

    Args:
        region_words: Words that are never concepts, by default those that name the picture, such as "image".

    >>> default_labeller()(["Its crown is red, with no stripes."])
    [['red crown', 'no stripes']]
    """
    return PhraseLabeller(english_lexicon(), region_words)
