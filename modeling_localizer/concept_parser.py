"""The text side of presence and of every map: concepts, parsed, with the embeddings of their parts."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import torch

from modeling_common.lexicon import ATTRIBUTE_FAMILIES, COLOURS, singulars
from modeling_localizer.concept_grammar import NounPhrase, Parse, literal_parse, parse_concept, unread_negation
from modeling_localizer.taxonomy import CATEGORY, Taxonomy
from modeling_localizer.word_space import PlacedTexts

Embed = Callable[[list[str]], torch.Tensor]
_NOUNS = ("thing", "place", CATEGORY)


def attribute_text(word: str) -> str:
    return f"{word} object"


def _words_of(phrase: str) -> list[str]:
    # A typed list needs quotation marks around a name with a comma.
    words = phrase.casefold().replace("_", " ").strip(' "“”').split() or [""]
    return words[1:] if words[1:] and words[0] in ("a", "an", "the") else words


def modifiers(text: str, name: str) -> list[str] | None:
    """The words before a name that a text ends in, singular or plural: "long" for "long beaks" and "beak"."""
    words, own = _words_of(text), _words_of(name)
    same_noun = own[-1] in (words[-1], *singulars(words[-1])) or words[-1] in singulars(own[-1])
    return words[: -len(own)] if same_noun and words[-len(own) : -1] == own[:-1] else None


def taught_name(text: str, names: Sequence[str], taxonomy: Taxonomy | None = None) -> str | None:
    """The longest of the names that a text is, or describes: "beak" for "long beaks".

    A "table leg" is another thing's leg, and a "hot dog" is a thing of its own. The `taxonomy` knows such things.
    """

    def is_meant(name: str) -> bool:
        before = modifiers(text, name)
        if not before or taxonomy is None:
            return before is not None
        owners = (word.removesuffix("'s").removesuffix("’s") for word in before if word not in COLOURS)
        return all(taxonomy.kind(noun) not in _NOUNS for noun in (*owners, text))

    meant = filter(is_meant, names)
    return max(meant, key=lambda name: (_words_of(name) == _words_of(text), len(name)), default=None)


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
    placed: PlacedTexts | None = None  # `text_embeddings` among the built-in words, where that was worked out

    @classmethod
    def literal(cls, embeddings: torch.Tensor, names: list[str] | None = None) -> "ParsedConcepts":
        """Texts that are each taken as a whole."""
        names = names or list(map(str, range(len(embeddings))))
        return cls(names, list(map(literal_parse, names)), embeddings, _numbered(names), embeddings)

    @classmethod
    def of(
        cls, names: list[str], embeddings: torch.Tensor, embed: Embed, taught: Sequence[str], taxonomy: Taxonomy | None
    ) -> "ParsedConcepts":
        """A name that was `taught` means what its marks showed, whatever its words."""
        whole, parses = {name.casefold() for name in taught}, []
        for name in names:
            is_taught = name.casefold() in whole
            parses.append(literal_parse(name) if is_taught else parse_concept(name))
            if not (is_taught or parses[-1].negated) and (warning := unread_negation(name)):
                warnings.warn(warning, stacklevel=3)
        parsed = cls(names, parses, embeddings, _numbered(names), embeddings)
        answering = {thing: taught_name(thing, taught, taxonomy) for thing in parsed.things}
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
        return replace(self, rows=rows, text_embeddings=table, placed=None)

    def anchored(self, things: Mapping[str, str], embed: Embed) -> "ParsedConcepts":
        """With `things` as the anchors of those concepts in which the grammar found no attribute."""
        subjects = [parse.subject for parse in self.parses if parse.subject and not parse.subject.attributes]
        anchors = {phrase.text: things[phrase.text] for phrase in subjects if phrase.text in things}
        return replace(self, anchors=anchors)._with_texts(anchors.values(), embed)

    def select(self, columns: Sequence[int]) -> "ParsedConcepts":
        names, parses = [self.names[at] for at in columns], [self.parses[at] for at in columns]
        shared = self.rows, self.text_embeddings, self.taught, self.anchors, self.placed
        return ParsedConcepts(names, parses, self.embeddings[list(columns)], *shared)

    @property
    def phrases(self) -> list[NounPhrase]:
        return [phrase for parse in self.parses for phrase in parse.phrases]

    @property
    def things(self) -> list[str]:
        return list(dict.fromkeys(phrase.thing for phrase in self.phrases))

    @property
    def described(self) -> list[str]:
        """The things that some attribute is said of."""
        return list(dict.fromkeys(phrase.thing for phrase in self.phrases if phrase.attributes))

    @property
    def needs_pixels(self) -> list[bool]:
        """For each concept, whether it rests on something taught, which compressed features do not show."""
        return [any(phrase.thing in self.taught for phrase in parse.phrases) for parse in self.parses]

    @property
    def texts(self) -> list[str]:
        """Of the rows of `text_embeddings`. Where a name was given twice, its first row has none."""
        by_row = {row: text for text, row in self.rows.items()}
        return [by_row.get(row, "") for row in range(len(self.text_embeddings))]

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
