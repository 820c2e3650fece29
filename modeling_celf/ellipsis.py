"""Clauses that leave their predicate to be understood: "but its wings aren't", "and so is the dog"."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from modeling_celf.denials import Stance

_REACH = 5  # words on each side of the subject
_BE = "(?:is|are|was|were)"
# Patterns over words with a space between each. A group that matches is a word that denies.
_FOLLOWING = re.compile(rf"{_BE}(?: also)?(?: (not))?(?: too| either| as well)?(?= [^\w ]| *$| (?:and|but|while)\b)")
_PRECEDING = re.compile(rf"\b(?:(?:so|as) {_BE}|(neither|nor) {_BE}|(not)(?= (?:the|its|his|her|their)$))(?: \w+)?$")


class Ellipsis(NamedTuple):
    """`stance` is None where the predicate is affirmed again. `follows` says whether the verb follows the subject."""

    stance: Stance | None
    follows: bool


def elided(texts: Sequence[str], tags: Sequence[str], start: int, end: int) -> Ellipsis | None:
    """For the subject whose words, without any determiner, run from `start` to `end`."""
    if match := _FOLLOWING.match(" ".join(texts[end : end + _REACH])):
        return Ellipsis(Stance("not", texts.index("not", end)) if match[1] else None, follows=True)
    before = list(texts[max(start - _REACH, 0) : start])
    if tags[end] in ("STOP", "COMMA", "JOIN") and (match := _PRECEDING.search(" ".join(before))):
        cue = start - len(match[0].split())
        return Ellipsis(Stance("not", cue) if match.lastindex else None, follows=False)
    return None
