"""The default labeller, with Brill's part-of-speech lexicon as TextBlob ships it."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from modeling_celf.phrase_labeller import PhraseLabeller
from modeling_common.region_words import REGION_WORDS

_PENN_TAGS = {
    "NN": "N", "NNS": "NS", "JJ": "ADJ", "JJR": "ADJ", "JJS": "ADJ", "RB": "ADV", "RBR": "ADV", "RP": "ADV",
    "IN": "PREP", "VB": "V", "VBP": "V", "VBZ": "VS", "VBG": "ING", "VBN": "ED", "VBD": "ED", "CD": "NUM",
}  # fmt: skip


@cache
def english_lexicon() -> dict[str, str]:
    # Read as a file, since importing TextBlob loads all of NLTK.
    text = Path(str(distribution("textblob").locate_file("textblob/en/en-lexicon.txt"))).read_text(encoding="utf-8")
    entries = (line.split() for line in text.splitlines() if not line.startswith(";;;"))
    return {
        entry[0]: _PENN_TAGS[entry[1]]
        for entry in entries
        if len(entry) > 1 and entry[1] in _PENN_TAGS and entry[0].islower() and entry[0].replace("-", "").isalpha()
    }


def default_labeller(region_words: Iterable[str] = REGION_WORDS) -> PhraseLabeller:
    """The labeller that needs no language model.

    Args:
        region_words: Words that are never concepts, by default those that name the picture, such as "image".

    >>> default_labeller()(["Its crown is red, with no stripes."])
    [['red crown', 'no stripes']]
    """
    return PhraseLabeller(english_lexicon(), region_words)
