"""Telling users that their captions are not English, the only language that the labeller and the backbones read."""

from collections import Counter
from collections.abc import Sequence

import py3langid

from conceptlens.data import Data
from conceptlens.english import english_lexicon
from conceptlens.messages import logger
from modeling_celf.words import STOP_WORDS, split_words
from modeling_common.lexicon import NEGATIONS

_LOOKED_AT, _LONGEST = 200, 1000
_FEWEST_WORDS = 3
_ONLY_ENGLISH = frozenset(["the", "and", "with", "this"])
_FOREIGN_SHARE = 0.2
_KNOWN_SHARE = 0.5  # of the words


def _foreign_language(caption: str) -> str | None:
    """A few words of jargon mislead the library, so most words must be unknown to the lexicon too."""
    words = [word.text for word in split_words(caption[:_LONGEST]) if word.is_word and not word.text.isdigit()]
    known = sum(word in english_lexicon() or word in STOP_WORDS or word in NEGATIONS for word in words)
    too_short = len(words) < _FEWEST_WORDS and "".join(words).isascii()
    if too_short or known >= _KNOWN_SHARE * len(words) or not _ONLY_ENGLISH.isdisjoint(words):
        return None
    language = py3langid.classify(" ".join(words))[0]
    return None if language in ("en", "la", "zxx") else language  # Latin is science's, and "zxx" is no language


def language_remark(captions: Sequence[str]) -> str:
    """Empty if they are English."""
    sample = captions[:: max(len(captions) // _LOOKED_AT, 1)]
    foreign = [(language, caption) for caption in sample if (language := _foreign_language(caption))]
    if len(foreign) <= _FOREIGN_SHARE * len(sample):
        return ""
    [(language, _)] = Counter(language for language, _ in foreign).most_common(1)
    share, example = len(foreign) / len(sample), next(caption for code, caption in foreign if code == language)
    which = "this one seems" if len(sample) == 1 else f"{share:.0%} of these, such as {example[:60]!r}, seem"
    return f"Captions must be English, and {which} not to be (language code '{language}'). Translate them first."


def warn_unless_english(data: Data) -> None:
    if remark := language_remark([caption.text for _, caption in data.captions()]):
        logger.warning("%s", remark)
