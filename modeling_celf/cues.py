"""The words with which English denies or doubts, and their look-alikes. `denials.py` finds how far each reaches."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from modeling_celf.words import Word
from modeling_common.lexicon import SIGN_TEXT

_BE = "(?:is|are|was|were|been|be|being|appears?|seems?|remains?)"
_ADVERBS = r"(?:(?:\w+ly|yet|even|now|well|also|all|both|quite) ){0,2}"
_CANNOT = "(?:cannot|(?:ca|can|could) not)"
SEEN = (
    "(?:present|visible|seen|shown|found|noted|observed|detected|detectable|identified|evident|apparent|noticeable"
    "|visuali[sz]ed|appreciated|demonstrated|pictured|included|there|in (?:sight|view|(?:the )?(?:frame|picture)))"
)
_ANSWER = r"[:=?–—(>-] "  # as on a form
_ANSWER_END = r"(?= [^\w ]| $| \w+(?: \w+)? [:=])"
_END = r"(?= [^\w ]| $| (?:and|but|from|in|on|at|here|today|since)\b)"
# Patterns over words and marks with a space between each. Where several start at one word, the first counts.
_PATTERNS = {
    "harmless": (
        r"not (?:only|just|merely|(?:too |very |that )?far(?: from)?|unlike|without|free of)|whether or not",
        r"without (?:a )?(?:doubt|question)",
        rf"(?:not|never) {_ADVERBS}(?:missing|absent|lacking|lack)|nothing (?:but|except)|none other than",
        r"no (?:doubt|wonder|matter|(?:more|less|\w+er) than|\.(?= \d))|no(?= \d+ )",
        r"(?:no|without) (?:\w+ ){0,2}(?:change|increase|decrease|improvement|progression)s?(?= (?:in|of|to) )",
        SIGN_TEXT,
        r"(?:(?<=\ba )|(?<=\bthe )|(?<=\bsays )|(?<=\breads )|(?<=\w [\"“] ))(?:no|do not)",
        rf"{_ANSWER}(?:yes|y|true|present|positive|found|seen){_ANSWER_END}",
    ),
    "doubted_before": (
        rf"(?:{_CANNOT}|(?:{_BE} )?not) {_ADVERBS}(?:be )?{_ADVERBS}(?:excluded|ruled out)",
        rf"{_BE} {_ADVERBS}(?:suspected|possible|probable|(?:un)?likely|uncertain|questionable){_END}",
        rf"(?:may|might|{_BE} (?:possibly|probably)) (?:not )?(?:be )?{SEEN}",
        rf"{_ANSWER}(?:maybe|possibl[ey]|suspected|unknown|unsure|unclear|n/a|not (?:sure|checked)){_ANSWER_END}",
    ),
    "doubted": (
        rf"(?:{_CANNOT}|(?:unable|difficult|hard) to) (?:\w+ly )?(?:exclude|rule out)|rule out|r/o",
        rf"(?:may|might|could)(?! be {SEEN})(?: \w+ly)? (?:be|have|represent|indicate|reflect|show|contain)",
        r"(?:suspicious|suspicion|concern|concerning|worrisome|evaluate|assess) (?:for|of)|with or without",
        r"suggestive of|suggests?|suggesting|(?:question|possibility) of|not (?:all|every|always)|hardly any",
        rf"(?:not sure|unsure|unclear|(?:{_CANNOT}|hard to) (?:tell|say)) (?:if|whether)",
        r"possibl[ey]|probabl[ey]|suspected|questionable|presumed|presumably|potential|equivocal|perhaps|maybe|likely",
    ),
    "denied_before": (
        rf"{_ANSWER}(?:no|n|none|nil|false|0|negative|absent|missing|(?:not|none) {SEEN}){_ANSWER_END}",
        rf"(?:{_BE} )?(?:not|no longer|never|cannot|nowhere) {_ADVERBS}(?:to )?(?:be |been )?{_ADVERBS}{SEEN}"
        r"(?! an?y? | the | \w+ing )",
        rf"(?:{_BE} {_ADVERBS})?(?:absent|missing|lacking){_END}",
        rf"(?:{_BE}|has|have) {_ADVERBS}(?:gone|resolved|disappeared|removed|excluded|ruled out){_END}",
    ),
    "free": (rf"free{_END}(?! from)",),
    "denied_subject": (r"no one|no-one|noone|nobody|nothing|none(?: of)?|neither of",),
    "denied_verb": (r"not|never|cannot|no longer|(?:fails?|failed|unable) to",),
    "excepted": (r"(?:anything|everything|any \w+) (?:but|except(?: for)?|other than|besides|apart from)|far from",),
    "denied": (
        r"(?:no|without) (?:\w+ ){1,3}(?:(?<=evidence )for|(?:consistent|compatible) with|indicating|to indicate)",
        r"(?:free|clear|empty|bare|void|devoid|absence|stripped) (?:of|from)|negative for|instead of|rather than",
        r"lack(?:s|ed|ing)?(?: of| in)?|without|neither|nor|no|zero|sans|missing|absent",
        r"excluding|(?<!\ba )(?<!\bor )minus(?= (?!signs? |symbols? |keys? |buttons? )[^\W\d])",
    ),
}
_CUE = re.compile("|".join(f"(?<= )(?P<{kind}>{'|'.join(each)})(?= )" for kind, each in _PATTERNS.items()))


@dataclass(frozen=True)
class Cue:
    """Its words run from `start` to `end`. A `kind` that ends in "before" follows what it is about."""

    kind: str
    start: int
    end: int


def find_cues(words: Sequence[Word]) -> list[Cue]:
    line = f" {' '.join(word.text for word in words)} "
    position = {match.start(): index for index, match in enumerate(re.finditer(r"(?<= )[^ ]", line))}
    cues = []
    for match in _CUE.finditer(line):
        start = position[match.start()]
        cues.append(Cue(str(match.lastgroup), start, start + len(match[0].split())))
    return cues
