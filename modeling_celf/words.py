"""Words with their places in a caption, and the closed word classes of English."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from modeling_celf.web_text import BREAK, Edit, Readable, readable
from modeling_common.lexicon import NEGATIONS, SIGN_TEXT, word_set
from modeling_common.limits import check_caption

_CONTRACTED = "do|does|did|is|are|was|were|has|have|had|ca|could|would|should|wo|ai"
_TOKENS = (
    r"\b(?:[wr]/o\b|w/out\b|with out(?= (?:an?|any|the|its)\b)|upside down\b|n/a\b|w/)",
    rf"\w+(?=n't\b)|n't\b|\b(?:{_CONTRACTED})(?=n ?t\b)|\Bn ?t\b",  # the apostrophe is often lost
    r"'(?:s|re|ve)\b|\bthere(?=s\b)|\Bs\b",
    r"\d+(?:[.,]\d+)+|\w+(?:-\w+|'(?!s\b|re\b|ve\b)\w+)*|\S",
)
_TOKEN = re.compile("|".join(_TOKENS), re.IGNORECASE)
_ACCENT = re.compile(r"[\u0300-\u036f]")
_PLAIN = str.maketrans("’‘`´‐‑", "''''--")  # noqa: RUF001
_SPELT_OUT = {"n't": "not", "w/": "with", "upside down": "upside-down"}
_SPELT_OUT |= dict.fromkeys(("w/o", "w/out", "with out"), "without")
_CUT_OFF = {"nt": "not", "n t": "not", "s": "'s"}  # from the word before
_LINE_BREAK = re.compile(r"\r\n?|\n")
_JOINED = re.compile(r"[^\W_]_[^\W_]")
_NO_PERSON = r"\b(?:no[ -]?one|nobody)|(?:(?<=n['’]t )|(?<=nt )|(?<=not )|(?<=without )|(?<=see ))any(?:one|body)"
_SOMEWHERE = r" ?[.,;!]| *$| (?:on|in|at|inside|around|there|here|visible|present|seen)\b"
_NOBODY = re.compile(rf"(?:{_NO_PERSON})(?=(?: is| was|['’]s| can be| to be)?(?:{_SOMEWHERE}))", re.IGNORECASE)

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
    "particular particularly relatively comparatively approximately anymore"
)
# After a thing they tell its state: "the lid is up", "the lights are off".
POSITIONS, SWITCHES = word_set("up down"), word_set("on off")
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
    words = []
    for start, end in spans:
        typed = unicodedata.normalize("NFC", plain[start:end].lower())
        if plain[start - 1 : start].isalpha():
            typed = _CUT_OFF.get(typed, typed)
        elif typed == "ai" and plain[end : end + 1].isalpha():  # "ain't"
            typed = "is"
        words.append(Word(_SPELT_OUT.get(typed, typed), start, end))
    return words


def _item_ends(text: str) -> Iterator[Edit]:
    """The line breaks that end an item of a list, unlike those at which a sentence was wrapped."""
    lines, is_prose = [line.strip() for line in _LINE_BREAK.split(text)], text.rstrip().endswith((".", "!", "?"))
    for match, (line, following) in zip(_LINE_BREAK.finditer(text), pairwise(lines), strict=True):
        words = line.lower().split()
        unfinished = bool(words) and (words[-1] in STOP_WORDS or line.endswith(","))
        sentence = line[:1].isupper() or (is_prose and not STOP_WORDS.isdisjoint(words))
        if not (following and (unfinished or (sentence and following[0].islower()))):
            yield *match.span(), BREAK


def _tag_ends(found: Readable, caption: str) -> Iterator[Edit]:
    """The spaces between tags, as in `white_shirt smile`. Among commas or in a sentence, both need an underscore."""
    origins = (caption[start] for start, _ in found.places)
    typed = "".join("_" if origin == "_" else read for read, origin in zip(found.text, origins, strict=True))
    tokens = list(re.finditer(r"\S+", typed))
    joined = [bool(_JOINED.search(token[0])) for token in tokens]
    is_a_list = any(joined) and "," not in typed and (STOP_WORDS | NEGATIONS).isdisjoint(typed.lower().split())
    for (one, other), are_joined in zip(pairwise(tokens), pairwise(joined), strict=True):
        if (is_a_list or all(are_joined)) and one[0][-1] != ",":
            yield one.end(), other.start(), BREAK


def _nobody(text: str) -> Iterator[Edit]:
    """Who is absent in "nobody is on the beach", unlike in "nobody is smiling"."""
    for match in _NOBODY.finditer(text):
        yield *match.span(), "any people" if match[0].lower().startswith("any") else "no people"


def split_words(caption: str) -> list[Word]:
    """`plain_words` of what a person reads: no markup, links, measures or sales talk."""
    found = readable(caption)
    found = found.edited(_item_ends(found.text))
    found = found.edited(_nobody(found.text))
    if "_" in caption:
        found = found.edited(_tag_ends(found, caption))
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
