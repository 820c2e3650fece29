"""What a person reads of a caption from the web or a shop, with each character's place in the original."""

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html.parser import HTMLParser

BREAK = ";"  # stands where something was cut out that no phrase may span
_INLINE = {"a", "abbr", "b", "em", "font", "i", "mark", "s", "small", "span", "strong", "sub", "sup", "u"}
_ENTITY = re.compile(r"&#?\w+;?")
_AMOUNT = r"\d{1,9}(?:[.,/]\d{1,9})?"
_UNIT = (
    r"(?:[cmk]?m|[mk]?g|[cm]?l|(?:fl\.? ?)?oz|lbs?|ft|inch(?:es)?|(?:centi|milli)?(?:met|lit)(?:er|re)s?|gal|qt"
    r"|[kmgt]b|[kmg]?hz|mah|k?w|v|mp|px|pcs?|pk|ct|count|pack)\b"
)
_JOINS = r" ?[x×-] ?"
# Each pattern, and what takes its place.
_NOISE = (
    (r"!?\[(?=[^][]{1,200}\]\()|\]\([^\s()]+\)", " "),  # around the text of a Markdown link
    (r"\b(?:https?://|www\.)\S+|(?<![\w.+-])[\w.+-]*@\w[\w.-]*", BREAK),
    (r"(?<![\w.-])[\w.-]+\.(?:(?:com|org|net|edu|gov|io|co\.uk)\b(?:/\S*)?|(?:jpe?g|png|gif|webp|tiff?)\b)", BREAK),
    (r"(?<=\w):\d{1,2}\.\d+(?=\))", " "),  # a tag's weight
    ("[_\ufffd]", " "),
    (
        r"\b(?:sku|mpn|ean|upc|asin|isbn|(?:item|model|ref|art|part)\.? ?(?:no\b|#))[ .:#-]{0,3}[a-z-]{0,9}\d[\w-]*",
        BREAK,
    ),
    (
        r"\b(?:free|fast|express|worldwide|(?:next|same)[ -]day) (?:\w+ )?(?:shipping|delivery|postage|returns)\b"
        rf"(?! (?:truck|van|container|box))|\b(?:in|out of) stock\b|\b(?:buy|order|shop) now\b|\b{_AMOUNT} ?% off\b"
        rf"|\b(?:pack|set|lot|case) of \d+\b(?! [a-z])|[$€£] ?{_AMOUNT}|\b{_AMOUNT} ?(?:[$€£]|usd\b|eur\b)"
        r"|\b(?:size )?(?:x{1,3}[ls]|\dxl)\b|\bsize:? (?:\d+|[sml])\b",
        BREAK,
    ),
    (
        rf"\b{_AMOUNT}(?:(?:{_UNIT})?{_JOINS}{_AMOUNT}){{0,3}}(?:[ -]?{_UNIT}|in\b|%)"
        r"|\b\d{1,9}(?: ?[x×] ?\d{1,9})+\b"
        r"|\b\d{1,4}x\b|\bx\d{1,4}\b|(?<![\w-])[a-z](?:[a-z-]{0,8}\d){3}[\w-]*",  # measures, multiples and stock codes
        " ",
    ),
)
_PATTERNS = [(re.compile(pattern, re.IGNORECASE), new) for pattern, new in _NOISE]
Edit = tuple[int, int, str]


@dataclass
class Readable:
    """Character `i` of `text` stands for `places[i]`, a start and an end in the caption."""

    text: str
    places: list[tuple[int, int]]

    def edited(self, edits: Iterable[Edit]) -> "Readable":
        pieces, places, done = [], [], 0
        for start, end, new in edits:
            pieces += [self.text[done:start], new]
            places += self.places[done:start] + [(self.places[start][0], self.places[end - 1][1])] * len(new)
            done = end
        return Readable("".join(pieces) + self.text[done:], places + self.places[done:]) if done else self


class _Markup(HTMLParser):
    """Notes where each piece starts, and what takes its place; None for text."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.lines = [0, *(match.end() for match in re.finditer("\n", text))]
        self.pieces: list[tuple[int, str | None]] = []
        # The parser raises on an unknown "<![", and rereads the rest of the text at each "<" that is never closed.
        self.feed(re.sub(r"<(?![^<>]*>)", " ", text.replace("<![", "<! ")))
        self.close()
        self.pieces.append((len(text), None))

    def _note(self, new: str | None) -> None:
        line, column = self.getpos()
        self.pieces.append((self.lines[line - 1] + column, new))

    def handle_data(self, data: str) -> None:
        self._note(" " if self.cdata_elem else None)  # type: ignore[attr-defined, unused-ignore]

    def handle_starttag(self, tag: str, attrs: object = None) -> None:
        self._note(" " if tag in _INLINE else BREAK)

    def handle_endtag(self, tag: str) -> None:
        self.handle_starttag(tag)

    def handle_comment(self, data: str) -> None:
        self._note(" ")

    handle_decl = handle_pi = handle_comment  # type: ignore[assignment]

    def edits(self) -> Iterator[Edit]:
        for (start, new), (end, _) in zip(self.pieces, self.pieces[1:], strict=False):
            if new is not None and end > start:
                yield start, end, new


def _unescaped(text: str) -> Iterator[Edit]:
    for match in _ENTITY.finditer(text):
        if (plain := html.unescape(match[0])) != match[0]:
            yield *match.span(), plain


def readable(caption: str) -> Readable:
    result = Readable(caption, [(index, index + 1) for index in range(len(caption))])
    for _ in range(2):  # feeds escape their HTML once more
        result = result.edited(_unescaped(result.text))
    if "<" in result.text:
        result = result.edited(_Markup(result.text).edits())
    for pattern, new in _PATTERNS:
        result = result.edited([(*match.span(), new) for match in pattern.finditer(result.text)])
    return result
