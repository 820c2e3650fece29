"""Parsing a typed concept into noun phrases with attributes, affirmed or negated: "red bus without a driver"."""

import re
from dataclasses import dataclass

from modeling_common.lexicon import AMBIGUOUS_COLOURS, BASIC_ATTRIBUTE, COLOURS, NEGATIONS, SIGN_TEXT

_ATTRIBUTE = "|".join(BASIC_ATTRIBUTE)
COLOUR = "|".join(word for word in BASIC_ATTRIBUTE if word in COLOURS)
_SHADED = rf"(?:(?:light|dark|bright|pale|deep)[ -])?(?:{_ATTRIBUTE})(?:[ -]colou?red)?"
_ARTICLE = r"(?:(?:an?|the|any|some) )?"
_DESCRIBED = re.compile(
    rf"(?P<before>(?:(?:big|small|large|little|tiny|long|short|tall|thin|thick|old|new|round),? )*)"
    rf"(?P<attributes>{_SHADED}(?:(?:,? and |, | & |-and-|[ /-]){_SHADED})*) "
    rf"(?!(?:and|or|of|in|on|with|&) |(?:{COLOUR})$)(?P<thing>.+)",
    re.IGNORECASE,
)
_JOINED = re.compile(rf"(.+?) (?:in|with|wearing|on|holding|and) {_ARTICLE}(.+)", re.IGNORECASE)
_NO = rf"(?!{SIGN_TEXT})no"
_NEGATED = re.compile(
    rf"(?:{_NO}|not|without|(?P<affirmed>.+?),? (?:(?:but|and|with|has) {_NO}|without|lacking)) (?P<negated>.+)",
    re.IGNORECASE,
)
_NOT_AFTER_ATTRIBUTE = "".join(f"(?<!{word})" for word in BASIC_ATTRIBUTE)
_LIST = re.compile(rf",? n?or |{_NOT_AFTER_ATTRIBUTE}(?:,? and|,) ", re.IGNORECASE)
_NEGATION = re.compile(
    rf"\b(?:{'|'.join(sorted(NEGATIONS))}|non|none|nobody|nothing|w/o|except|missing|cannot|free of)\b"
    r"|n['’]t\b|-(?:free|less)\b",
    re.IGNORECASE,
)
_PICTURES = re.compile(r"(?:photo|photograph|picture|image|film|drawing)s?(?: of .*)?", re.IGNORECASE)
_QUOTE = re.compile('["“”]')


@dataclass(frozen=True)
class NounPhrase:
    """A `thing` with the basic `attributes` that are checked where it is. `text` says both."""

    text: str
    thing: str
    attributes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Parse:
    """A concept holds if all that is `affirmed` does, and nothing that is `negated`."""

    affirmed: tuple[NounPhrase, ...]
    negated: tuple[NounPhrase, ...] = ()

    @property
    def phrases(self) -> tuple[NounPhrase, ...]:
        return self.affirmed + self.negated

    @property
    def subject(self) -> NounPhrase | None:
        """The phrase whose map is the concept's. One that only negates has none."""
        return self.affirmed[0] if self.affirmed else None


def _noun_phrase(text: str) -> NounPhrase:
    match = _DESCRIBED.fullmatch(re.sub(f"^{_ARTICLE}", "", text, flags=re.IGNORECASE))
    if not match or _PICTURES.fullmatch(match["thing"]):
        return NounPhrase(text, text)
    words = re.findall(rf"\b(?:{_ATTRIBUTE})\b", match["attributes"].lower())
    attributes = dict.fromkeys(BASIC_ATTRIBUTE[word] for word in words)
    return NounPhrase(text, match["before"] + match["thing"], tuple(attributes))


def _affirmed(text: str) -> tuple[NounPhrase, ...]:
    """A "man in a red shirt" needs the man and the red shirt."""
    whole = _noun_phrase(text)
    joined = _JOINED.fullmatch(whole.thing)
    if joined and _noun_phrase(joined[2]).attributes:
        return NounPhrase(text, joined[1], whole.attributes), _noun_phrase(joined[2])
    return (whole,)


def _has_negation(text: str) -> bool:
    return bool(_NEGATION.search(re.sub(SIGN_TEXT, "", text, flags=re.IGNORECASE)))


def literal_parse(concept: str) -> Parse:
    return Parse((NounPhrase(concept, concept),))


def parse_concept(concept: str) -> Parse:
    """Quotation marks keep a name such as "blue jay" from being taken apart."""
    text = " ".join(concept.split())
    if _QUOTE.search(text):
        return literal_parse(concept)
    match = _NEGATED.fullmatch(text)
    if not match:
        parse = Parse(_affirmed(text))
        return parse if any(phrase.attributes for phrase in parse.phrases) else literal_parse(concept)
    pieces = _LIST.split(match["negated"])
    bare = [re.sub(f"^(?:{_NO} )?{_ARTICLE}", "", piece, flags=re.IGNORECASE) for piece in pieces]
    negated = tuple(_noun_phrase(piece) for piece in bare if piece)
    parse = Parse(_affirmed(match["affirmed"]) if match["affirmed"] else (), negated)
    understood = negated and not any(_has_negation(phrase.text) for phrase in parse.phrases)
    return parse if understood else literal_parse(concept)


def bare_colours(text: str) -> list[str]:
    """The basic colours of a text that names nothing else, such as "dark red"."""
    phrase = _noun_phrase(f"{text} thing")
    if phrase.thing != "thing" or re.sub(f"^{_ARTICLE}", "", text.lower()) in AMBIGUOUS_COLOURS:
        return []
    return [word for word in phrase.attributes if word in COLOURS]


def unread_negation(concept: str) -> str:
    """A warning if a concept in which nothing was parsed as negated still holds a negation."""
    if _has_negation(concept) and not _QUOTE.search(concept):
        return f"The negation in “{concept}” is not understood, so what it denies may be found. Ask for that instead."
    return ""


def remark(concept: str) -> str:
    """How a concept with a negation is taken; nothing for any other."""
    parse = parse_concept(concept)
    if not parse.negated:
        return unread_negation(concept)
    needs = [f"“{phrase.text}” is" for phrase in parse.affirmed[:1]]
    needs += [f"“{phrase.text}” is not" for phrase in parse.negated]
    return f"“{concept}” is present where {' and '.join(needs)}."
