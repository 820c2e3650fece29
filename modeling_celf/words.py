"""Words with their places in a caption, and the closed word classes of English."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from modeling_celf.web_text import BREAK, Edit, readable
from modeling_common.lexicon import NEGATIONS, SIGN_TEXT, word_set
from modeling_common.limits import check_caption

_TOKEN = re.compile(
    r"\b(?:[wr]/o\b|n/a\b|w/)|\w+(?=n't\b)|n't\b|'(?:s|re|ve)\b|\d+(?:[.,]\d+)+|\w+(?:-\w+|'(?!s\b|re\b|ve\b)\w+)*|\S",
    re.IGNORECASE,
)
_ACCENT = re.compile(r"[\u0300-\u036f]")
_PLAIN = str.maketrans("’‘`´‐‑", "''''--")  # noqa: RUF001
_SPELT_OUT = {"n't": "not", "w/o": "without", "w/": "with"}
_LINE_BREAK = re.compile(r"\r\n?|\n")


CLOSED_CLASSES = {
    "DET": word_set(
        "a an the this these those some any each every either another several many few both all its his her their "
        "our my your whose other various such more most much multiple same own"
    ),
    "PREP": word_set(
        "about above across after against along alongside amid amidst among amongst around as at atop before behind "
        "below beneath beside besides between beyond by despite during except for from in inside into like near next "
        "of off on onto out outside over past per through throughout to toward towards under underneath unlike until "
        "upon via with within than including"
    ),
    "AND": word_set("and or & /"),
    "JOIN": word_set("but while whereas although though because when where if so yet then whilst plus how what"),
    "BE": word_set(
        "is are was were be been being am 're appears appear appeared appearing seems seem looks remains remain"
    ),
    "HAVE": word_set("has have had having 've"),
    "AUX": word_set("do does did can could may might must shall should will would ca wo cannot"),
    "REL": word_set("that which who"),
    "PRON": word_set(
        "it he she they we i you him them us me there here itself himself herself themselves something someone "
        "somebody anything nothing everything others none nobody anybody anyone everyone"
    ),
    "NUM": word_set("one two three four five six seven eight nine ten eleven twelve dozen hundreds"),
    "NEG": NEGATIONS,
    "POSS": word_set("'s"),
}
# Adverbs that say nothing about what is seen.
FILLERS = word_set(
    "also too just only even still again together otherwise overall however well now currently mostly mainly "
    "primarily almost nearly rather quite fairly somewhat really clearly completely entirely totally additionally "
    "particular particularly relatively comparatively approximately"
)
STOP_WORDS = frozenset().union(*CLOSED_CLASSES.values(), FILLERS) - NEGATIONS


@dataclass(frozen=True)
class Word:
    """A word or a punctuation mark, with its character offsets in the caption."""

    text: str  # lower case
    start: int
    end: int

    @property
    def is_word(self) -> bool:
        """False for punctuation."""
        return any(character.isalnum() for character in self.text)


@dataclass(frozen=True)
class Phrase:
    """A concept's text, and the positions in `split_words(caption)` of the words that say it."""

    text: str
    words: tuple[int, ...]


def plain_words(text: str) -> list[Word]:
    """Words and punctuation marks, as of a concept's name. Hyphenated words stay whole; "n't" becomes "not"."""
    plain = text.translate(_PLAIN).encode(errors="replace").decode()  # tokenizers refuse half an emoji
    # A decomposed accent is no letter to `re`, so a letter stands in for it while words are found.
    spans = (match.span() for match in _TOKEN.finditer(_ACCENT.sub("a", plain)))
    texts = ((unicodedata.normalize("NFC", plain[start:end].lower()), start, end) for start, end in spans)
    return [Word(_SPELT_OUT.get(text, text), start, end) for text, start, end in texts]


def _item_ends(text: str) -> Iterator[Edit]:
    """The line breaks that end an item of a list, unlike those at which a sentence was wrapped."""
    lines, is_prose = [line.strip() for line in _LINE_BREAK.split(text)], text.rstrip().endswith((".", "!", "?"))
    for match, (line, following) in zip(_LINE_BREAK.finditer(text), pairwise(lines), strict=True):
        words = line.lower().split()
        unfinished = bool(words) and (words[-1] in STOP_WORDS or line.endswith(","))
        sentence = line[:1].isupper() or (is_prose and not STOP_WORDS.isdisjoint(words))
        if not (following and (unfinished or (sentence and following[0].islower()))):
            yield *match.span(), BREAK


def split_words(caption: str) -> list[Word]:
    """`plain_words` of what a person reads: no markup, links, measures or sales talk."""
    found = readable(caption)
    found = found.edited(_item_ends(found.text))
    return [Word(w.text, found.places[w.start][0], found.places[w.end - 1][1]) for w in plain_words(found.text)]


def caption_words(caption: str) -> list[Word]:
    """`split_words` for text from outside, which must be within the limit."""
    check_caption(caption)
    return split_words(caption)


def with_plurals(words: Iterable[str]) -> frozenset[str]:
    return frozenset(word.lower() + ending for word in words for ending in ("", "s", "es"))


# "a slice of pizza" is one concept, and a pizza.
PORTIONS = with_plurals(
    word_set(
        "slice piece patch pile stack bouquet group crowd herd flock row line cluster layer chunk body strip scoop "
        "sheet"
    )
)


def without_negation(phrase: str) -> tuple[str, bool]:
    """A phrase's concept, and whether the phrase says that it is absent: "no stripes" gives ("stripes", True)."""
    words = phrase.lower().split()
    if not words or words[0] not in NEGATIONS or re.match(SIGN_TEXT, " ".join(words)):
        return " ".join(words), False
    rest = words[1:]
    while rest and rest[0] in STOP_WORDS:
        rest = rest[1:]
    return " ".join(rest), True
