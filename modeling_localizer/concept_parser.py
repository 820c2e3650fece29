"""The text side of presence and of every map: concepts, parsed, with the embeddings of their parts."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import torch

from modeling_common.lexicon import ATTRIBUTE_FAMILIES, singulars
from modeling_localizer.concept_grammar import NounPhrase, Parse, literal_parse, parse_concept, unread_negation

Embed = Callable[[list[str]], torch.Tensor]


def attribute_text(word: str) -> str:
    return f"{word} object"


def taught_name(text: str, names: Sequence[str]) -> str | None:
    """The longest of the names that a text ends in, singular or plural: "beak" for "long beaks"."""

    def words_of(phrase: str) -> list[str]:
        # A typed list needs quotation marks around a name with a comma.
        return phrase.casefold().replace("_", " ").strip(' "“”').split() or [""]

    def is_ending(name: list[str]) -> bool:
        same_noun = name[-1] in (words[-1], *singulars(words[-1])) or words[-1] in singulars(name[-1])
        return same_noun and words[-len(name) : -1] == name[:-1]

    words = words_of(text)
    endings = [name for name in names if is_ending(words_of(name))]
    return max(endings, key=lambda name: (words_of(name) == words, len(name)), default=None)


@dataclass
class ParsedConcepts:
    """A concept list, ready for any number of photos."""

    names: list[str]
    parses: list[Parse]
    embeddings: torch.Tensor  # (concepts, dim), of the names as they were typed
    rows: dict[str, int]  # of `text_embeddings`, for each text that the parses need
    text_embeddings: torch.Tensor
    taught: dict[str, str] = field(default_factory=dict)  # the taught name that answers for a thing
    anchors: dict[str, str] = field(default_factory=dict)  # where a text is drawn: "beak" for "long beak"

    @classmethod
    def literal(cls, embeddings: torch.Tensor) -> "ParsedConcepts":
        """Texts that are each taken as a whole."""
        names = list(map(str, range(len(embeddings))))
        return cls(names, list(map(literal_parse, names)), embeddings, _numbered(names), embeddings)

    @classmethod
    def of(cls, names: list[str], embeddings: torch.Tensor, embed: Embed, taught: Sequence[str]) -> "ParsedConcepts":
        """A name that was `taught` means what its marks showed, whatever its words."""
        whole, parses = {name.casefold() for name in taught}, []
        for name in names:
            is_taught = name.casefold() in whole
            parses.append(literal_parse(name) if is_taught else parse_concept(name))
            if not (is_taught or parses[-1].negated) and (warning := unread_negation(name)):
                warnings.warn(warning, stacklevel=3)
        parsed = cls(names, parses, embeddings, _numbered(names), embeddings)
        answering = {thing: taught_name(thing, taught) for thing in parsed.things}
        parsed.taught = {thing: name for thing, name in answering.items() if name}
        used = {word for phrase in parsed.phrases for word in phrase.attributes}
        texts = parsed.things + [parse.subject.text for parse in parses if parse.subject]
        texts += [attribute_text(word) for family in ATTRIBUTE_FAMILIES if used.intersection(family) for word in family]
        return parsed._with_texts(texts, embed)

    def _with_texts(self, texts: Iterable[str], embed: Embed) -> "ParsedConcepts":
        missing = [text for text in dict.fromkeys(texts) if text not in self.rows]
        if not missing:
            return self
        rows = self.rows | _numbered(missing, len(self.text_embeddings))
        table = torch.cat([self.text_embeddings, embed(missing).to(self.embeddings.device)])
        return replace(self, rows=rows, text_embeddings=table)

    def anchored(self, things: Mapping[str, str], embed: Embed) -> "ParsedConcepts":
        """With `things` as the anchors of those concepts in which the grammar found no attribute."""
        subjects = [parse.subject for parse in self.parses if parse.subject and not parse.subject.attributes]
        anchors = {phrase.text: things[phrase.text] for phrase in subjects if phrase.text in things}
        return replace(self, anchors=anchors)._with_texts(anchors.values(), embed)

    def select(self, columns: Sequence[int]) -> "ParsedConcepts":
        names, parses = [self.names[at] for at in columns], [self.parses[at] for at in columns]
        chosen = self.embeddings[list(columns)]
        return ParsedConcepts(names, parses, chosen, self.rows, self.text_embeddings, self.taught, self.anchors)

    @property
    def phrases(self) -> list[NounPhrase]:
        return [phrase for parse in self.parses for phrase in parse.phrases]

    @property
    def things(self) -> list[str]:
        return list(dict.fromkeys(phrase.thing for phrase in self.phrases))

    @property
    def needs_pixels(self) -> list[bool]:
        """For each concept, whether it rests on something taught, which compressed features do not show."""
        return [any(phrase.thing in self.taught for phrase in parse.phrases) for parse in self.parses]

    def stacked(self, texts: Sequence[str]) -> torch.Tensor:
        return self.text_embeddings[[self.rows[text] for text in texts]]

    def stored(self) -> dict[str, Any]:
        """As JSON, so that a later grammar cannot change a saved model. `texts` need embeddings of their own."""
        pairs = zip(self.names, self.parses, strict=True)
        return {
            "parses": {name: astuple(parse) for name, parse in pairs if parse != literal_parse(name)},
            "texts": [text for text, row in self.rows.items() if row >= len(self.names)],
            "taught": self.taught,
            "anchors": self.anchors,
        }

    @classmethod
    def restored(cls, stored: Mapping[str, Any], names: list[str]) -> "ParsedConcepts":
        """Without the embeddings, which lie with the weights: those of the names, then of the stored texts."""

        def phrases(rows: list[Any]) -> tuple[NounPhrase, ...]:
            return tuple(NounPhrase(text, thing, tuple(attributes)) for text, thing, attributes in rows)

        known = {name: Parse(*map(phrases, parts)) for name, parts in stored["parses"].items()}
        parses = [known.get(name) or literal_parse(name) for name in names]
        rows = _numbered([*names, *stored["texts"]])
        return cls(names, parses, torch.empty(0), rows, torch.empty(0), stored["taught"], stored["anchors"])


def _numbered(texts: Sequence[str], start: int = 0) -> dict[str, int]:
    return {text: row for row, text in enumerate(texts, start)}
