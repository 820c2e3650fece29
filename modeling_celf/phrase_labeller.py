"""The default pseudo-labeller: descriptive phrases found by English grammar, with no language model."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from modeling_celf.chunks import COLLECTIVES, DIMENSIONS, DIRECTIONS, MEASURES, REPORTING, Chunk, Parse
from modeling_celf.denials import Stance, Stances
from modeling_celf.tagging import NOUNS
from modeling_celf.words import PORTIONS, Phrase, Word, caption_words, with_plurals
from modeling_common.lexicon import COLOURS, MATERIALS, REGION_WORDS, word_set

# Alone, these name a place, a dimension or a comparison, and nothing in it.
_EMPTY_ALONE = with_plurals(
    word_set(
        "front top bottom side middle center centre end edge left right size shape position pattern texture way "
        "addition evidence present visible able sized colored coloured looking comparison proportion relative "
        "relation sort alot group"
    )
)
_GRADES = word_set("dark darker light lighter pale bright deep dull solid medium")
_FRAMED = word_set("wooden door window bed bike bicycle")
_PICTURES = with_plurals(word_set("picture photo photograph"))
_HUNG = re.compile(r"(?:is |are )?(?:hang(?:ing|s)?|hung|mounted|on (?:\w+ ){0,2}(?:walls?|shelf|shelves))\b")
_INSISTING = word_set("single visible definite obvious convincing apparent noticeable discernible")  # in a denial
_OWNERS = word_set("its his her their it")


class PhraseLabeller:
    """Finds noun phrases with their modifiers, and joins "its crown is red" into "red crown".

    `lexicon` gives each word's commonest tag. `region_words` are dropped, and never bridged.
    """

    def __init__(self, lexicon: Mapping[str, str], region_words: Iterable[str] = REGION_WORDS) -> None:
        self.lexicon = lexicon
        self.region_words = with_plurals(region_words)

    def __call__(self, captions: Sequence[str]) -> list[list[str]]:
        return [list(dict.fromkeys(p.text for p in self.phrases(caption_words(caption)))) for caption in captions]

    def phrases(self, words: list[Word]) -> list[Phrase]:
        parse = Parse(Stances(words, self.lexicon))
        chunks, found = parse.chunks, []
        for chunk, following in zip(chunks, [*chunks[1:], None], strict=False):
            if self._stands(parse, chunk, following):
                found += [phrase for positions in self._said(parse, chunk) if (phrase := _phrase(parse, *positions))]
        return found

    def _stands(self, parse: Parse, chunk: Chunk, following: Chunk | None) -> bool:
        """False where the chunk is only a part of the following one, to which it then hands its words."""
        if not chunk.words:
            return False
        last = chunk.described_by[-1] if chunk.described_by else chunk
        head, link = parse.texts[last.words[-1]], parse.texts[last.end]
        is_named = parse.tags[last.words[-1] - 1] == "N" or parse.texts[last.words[-1] - 1] in COLOURS
        if link == "of" and head in COLLECTIVES and not is_named:
            return False
        if following is None or following.words[0] > last.end + 3:
            return True
        between = parse.texts[last.end : following.words[0]]
        if between == ["in"] and parse.texts[following.words[-1]] in DIMENSIONS and not last.has_noun:
            if last is chunk or parse.texts[chunk.words[-1]] in self.region_words:
                last.words += following.words  # without its subject, "small size" says more than "small"
            following.words, following.described_by = following.words[:0], []
        elif between == ["of"] and head in MEASURES and not following.described_by:
            if parse.tags[following.words[-1]] != "NS":  # "a large amount of apples" are not large
                following.words[:0] = chunk.words[:-1]
            return False
        elif between == ["of"] and head in PORTIONS and following.has_noun:
            if chunk.words[-1] not in parse.stances:
                following.words[:0] = [*chunk.words, chunk.end]
                following.described_by += chunk.described_by
            return False
        elif head in COLOURS and between[:1] == ["on"] and _OWNERS.intersection(between) and self._is_bare(parse, last):
            following.described_by.append(last)  # "has white on its back"
            chunk.described_by = chunk.described_by[:-1]
            return last is not chunk
        return True

    @staticmethod
    def _is_bare(parse: Parse, colour: Chunk) -> bool:
        """Unlike that of "a man in black on his bike"."""
        return parse.texts[colour.words[0] - 1] not in ("in", "wearing")

    def _said(self, parse: Parse, chunk: Chunk) -> Iterator[tuple[list[int], Stance | None, bool]]:
        """Each phrase's positions, its stance, and whether that is its description's."""
        descriptions = [d for d in chunk.described_by if parse.texts[d.words[-1]] not in REPORTING]
        pieces, stance = self._pieces(parse, chunk.shared + chunk.words), chunk.stance
        subject = pieces.pop() if descriptions and pieces and pieces[-1][-1] == chunk.words[-1] else []
        yield from ((piece, stance, not chunk.has_noun) for piece in pieces)
        if pieces and chunk.words[0] in parse.acts:
            verb = parse.acts[chunk.words[0]]
            yield [*verb, *pieces[-1]], parse.stances[verb[0]], True
        for description in descriptions:
            own = description.stance
            parts = self._pieces(parse, description.words)
            if (own and not own.word) or not parts or _stands_alone(parse, parts[-1]):
                yield subject, stance, False
            for piece in parts:
                alone = _stands_alone(parse, piece)
                if subject and not alone and parse.tags[piece[0]] == "ED":  # "neatly parked cars"
                    piece = sorted(piece, key=lambda position: not parse.texts[position].endswith(("ly", "very")))
                yield piece + ([] if alone else subject), own or stance, own is not None

    def _pieces(self, parse: Parse, positions: list[int]) -> list[list[int]]:
        pieces: list[list[int]] = [[]]
        for position in positions:
            text = parse.texts[position]
            after_colour = bool(pieces[-1]) and parse.texts[pieces[-1][-1]] in COLOURS
            is_measure = text in MEASURES and not (text.startswith("shade") and position == positions[-1])
            is_verb = not pieces[-1] and (parse.tags[position - 1] == "BE" or parse.tags[position + 1] not in NOUNS)
            if text in self.region_words and not _is_a_thing(parse, position):
                pieces[-1:] = [*_attributes(parse, pieces[-1]), []]
            elif is_measure or (text in ("colored", "coloured") and (after_colour or is_verb)):
                continue
            elif pieces[-1] or parse.tags[position] not in ("AND", "PREP"):
                pieces[-1].append(position)
        for piece in pieces:
            while piece and parse.texts[piece[-1]] in ("of", "and", "or"):
                piece.pop()
        return [piece for piece in pieces if piece]


def _stands_alone(parse: Parse, description: list[int]) -> bool:
    """ "shifted to right" cannot go before its noun."""
    is_noun = parse.tags[description[-1]] in NOUNS and parse.texts[description[-1]] not in MATERIALS
    return is_noun or any(parse.tags[position] == "PREP" for position in description[1:-1])


def _is_a_thing(parse: Parse, position: int) -> bool:
    """Some region words also name things: "a wooden frame", "a picture on the wall", "a rear view mirror"."""
    text, before = parse.texts[position], parse.texts[position - 1]
    hangs = bool(_HUNG.match(" ".join(parse.texts[position + 1 : position + 5])))
    if text in ("frame", "frames"):
        return hangs or before in COLOURS | MATERIALS | _FRAMED | _PICTURES
    if text in _PICTURES:
        return hangs or before == "framed" or parse.texts[position + 1] in ("frame", "frames")
    return text == "view" and before in DIRECTIONS and parse.tags[position + 1] in NOUNS


def _attributes(parse: Parse, modifiers: list[int]) -> list[list[int]]:
    """Without its noun, "small dark brown" is two concepts, and "white bellied" one."""
    attributes: list[list[int]] = [[]]
    for position in modifiers:
        if attributes[-1] and parse.tags[position] in ("ADJ", "ADV"):
            last, text = attributes[-1][-1], parse.texts[position]
            graded = parse.texts[last] in _GRADES or parse.texts[last].endswith("ish")
            compound = (text.endswith("ed") and text != "red") or text == "looking"
            stands = parse.tags[last] == "ADJ" or (parse.tags[last] == "N" and text not in COLOURS)
            if stands and not graded and not compound:
                attributes.append([])
        attributes[-1].append(position)
    return attributes


def _phrase(parse: Parse, positions: list[int], stance: Stance | None, describes: bool) -> Phrase | None:
    texts = [parse.texts[position] for position in positions]
    if all(text in _EMPTY_ALONE or text in REPORTING or len(text) < 2 for text in texts) or (
        stance and not stance.word
    ):
        return None
    if stance and stance.word:
        while len(texts) > 1 and texts[0] in _INSISTING:
            texts, positions = texts[1:], positions[1:]
        word = stance.word if describes or stance.word == "without" else "no"
        texts, positions = [word, *texts], [stance.cue, *positions]
    return Phrase(" ".join(texts), tuple(positions))
