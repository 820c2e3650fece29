"""A query such as `water AND NOT (boat OR ship)`, and the probability that it holds."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

import torch

from conceptlens.data.files import is_image_name
from conceptlens.data.text import tidy
from conceptlens.data.typed import WHOLE
from conceptlens.messages import InputError

_OPERATORS = {"and": "AND", "&": "AND", "&&": "AND", "or": "OR", "|": "OR", "||": "OR", "not": "NOT", "!": "NOT"}
_TOKEN = re.compile(rf'{WHOLE}|&&?|\|\|?|[^\s()\[\]"“”&|!,;]+|\S')
_EXCLUDING = (
    r"(?:anything|everything|all) (?:but|except)|(?:but )?(?:except for|except|excluding|without|minus)|but not?"
)
_EXCLUSION = re.compile(rf"(?P<whole>{WHOLE})|(?:,\s*)?(?<![\w-])(?i:{_EXCLUDING})(?=[\s(\[\"“])")
_CLOSING = {"(": ")", "[": "]"}
_MARKS = {"AND", "OR", "NOT", *_CLOSING, *_CLOSING.values()}
_MOST_TOKENS, _MOST_REPEATED = 200, 10


@dataclass(frozen=True)
class Query:
    """A concept, or an operator with its `parts`."""

    text: str
    parts: tuple["Query", ...] = ()

    def __str__(self) -> str:
        inner = [f"({part})" if len(part.parts) > 1 else str(part) for part in self.parts]
        return f"NOT {inner[0]}" if len(inner) == 1 else f" {self.text} ".join(inner) or self.text

    @property
    def mentions(self) -> Counter[str]:
        return sum((part.mentions for part in self.parts), Counter()) if self.parts else Counter([self.text])

    def holds(self, probabilities: Mapping[str, torch.Tensor]) -> torch.Tensor:
        if not self.parts:
            return probabilities[self.text]
        parts = torch.stack([part.holds(probabilities) for part in self.parts])
        if self.text == "OR":
            return -(-parts).log1p().sum(0).expm1()  # keeps the order of tiny probabilities
        return parts.prod(0) if self.text == "AND" else 1 - parts[0]

    def probability(self, probabilities: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Concepts count as independent. One that is named twice is still one event: `a AND NOT a` never holds."""

        def given(repeated: list[str], known: dict[str, torch.Tensor]) -> torch.Tensor:
            if not repeated:
                return self.holds(known)
            name = repeated[0]
            probability = known[name]
            there, missing = (given(repeated[1:], {**known, name: torch.full_like(probability, end)}) for end in (1, 0))
            return probability * there + (1 - probability) * missing

        return given([name for name, count in self.mentions.items() if count > 1], dict(probabilities))


def _with_plain_exclusions(text: str) -> str:
    """Read "a but not b" and "a except b" as "a NOT b". Within quotation marks the words stay."""
    return _EXCLUSION.sub(lambda found: found["whole"] or " NOT ", " ".join(text.split()))


class _Parser:
    """NOT binds tightest, then AND, then OR."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens = text, list[str]()
        for token in _TOKEN.findall(_with_plain_exclusions(text)):
            token = _OPERATORS.get(token.lower(), token)
            if token in ('"', "“", "”"):
                self.refuse("a quotation mark is not closed")
            if token in (",", ";"):
                self.refuse(f"'{token}' could mean AND or OR")
            if token[0] == "-" and token[1:2].isalpha():
                self.refuse(f"to leave out '{token[1:]}', write NOT")
            if self.tokens and _MARKS.isdisjoint((token, self.tokens[-1])):
                if token[0] in '"“' and self.tokens[-1][-1] in '"”':
                    self.refuse(f"AND or OR is missing before {token}")
                self.tokens[-1] += f" {token}"
            else:
                self.tokens.append(token)
        if len(self.tokens) > _MOST_TOKENS:
            self.refuse(f"it has more than {_MOST_TOKENS} concepts, operators and brackets")

    def refuse(self, fault: str) -> NoReturn:
        raise InputError(
            f"Cannot read the query '{self.text[:200]}': {fault}. Join concepts with AND, OR and NOT, as in "
            "'water AND NOT (boat OR ship)', and put a name such as \"fish and chips\" in quotation marks."
        )

    def _takes(self, token: str) -> bool:
        return self.tokens[:1] == [token] and bool(self.tokens.pop(0))

    def _either(self) -> Query:
        parts = [self._all()]
        while self._takes("OR"):
            parts.append(self._all())
        return Query("OR", tuple(parts)) if parts[1:] else parts[0]

    def _all(self) -> Query:
        parts = [self._one()]
        while self._takes("AND") or self.tokens[:1] == ["NOT"]:  # "water NOT boat", as search engines have it
            parts.append(self._one())
        return Query("AND", tuple(parts)) if parts[1:] else parts[0]

    def _one(self) -> Query:
        if not self.tokens:
            self.refuse("a concept is missing at its end" if self.text else "it is empty")
        if (token := self.tokens.pop(0)) == "NOT":
            return Query("NOT", (self._one(),))
        if token in _CLOSING:
            return self.until(_CLOSING[token])
        if token in _MARKS:
            self.refuse(f"a concept is missing before '{token}'")
        if not re.search(r"\w|[^\x00-\u201f]", token):
            self.refuse(f"{token} is no concept")
        if is_image_name(token):
            self.refuse(f"'{token}' is no concept. To find photos like it, give `search` that file's right path alone")
        return Query(token)

    def until(self, closing: str | None) -> Query:
        query = self._either()
        if (token := self.tokens.pop(0) if self.tokens else None) in _CLOSING.values() and token != closing:
            self.refuse(f"'{token}' closes no bracket")
        if token != closing:
            self.refuse(f"AND or OR is missing before '{token}'" if token else "a bracket is not closed")
        return query


def parse_query(text: str) -> Query:
    if not isinstance(text, str):
        raise InputError(f"The query must be text, such as 'water AND NOT boat', not a {type(text).__name__}.")
    parser = _Parser(tidy(text))
    query = parser.until(None)
    if sum(count > 1 for count in query.mentions.values()) > _MOST_REPEATED:
        parser.refuse(f"more than {_MOST_REPEATED} concepts are named twice")
    return query
