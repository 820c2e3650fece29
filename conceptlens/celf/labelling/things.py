"""A phrase as a thing and its description, and the phrases that say nothing."""

from functools import lru_cache

from conceptlens.english import english_lexicon, lemma
from modeling_celf.chunks import DIRECTIONS
from modeling_celf.tagging import NOUNS, Tagger
from modeling_celf.words import PORTIONS, POSITIONS, Word, plain_words, with_plurals
from modeling_common.lexicon import COLOURS, MATERIALS, word_set

DEGREES = word_set(
    "large small big little tiny medium long short tall high low wide narrow thick thin dark light bright pale "
    "vertical horizontal upward downward"
)
_IMITATIONS = word_set("toy plush stuffed teddy fake faux artificial origami")
_EMPTY = with_plurals(
    word_set(
        "area region place part piece portion section sort kind type thing stuff body base relative average normal "
        "other rest way medium nearby go come get make take put"
    )
)


@lru_cache(maxsize=2**17)
def thing_and_description(phrase: str) -> tuple[str | None, str | None]:
    """("eye ring", "thin white") for "thin white eye ring". "dark grey" has no thing, and "cat" no description."""
    words = plain_words(phrase)
    texts, tags = [word.text for word in words], Tagger(english_lexicon()).tag([Word("the", 0, 0), *words])[1:]
    if len(texts) > 1 and texts[-2] in COLOURS and texts[-1] not in COLOURS and not texts[-1].endswith("ed"):
        tags[-1] = "N"  # a colour comes just before its noun
    portion = next((at for at, text in enumerate(texts[:-2]) if text in PORTIONS and texts[at + 1] == "of"), -2)
    # What follows a preposition describes, as in "shift to right", and so does the last word of "head down".
    end = next((at for at, tag in enumerate(tags) if tag == "PREP" and at > portion + 1), None)
    start = end = end or len(texts) - (not POSITIONS.isdisjoint(texts[-1:]))
    while start and tags[start - 1] in NOUNS and (start == end or texts[start - 1] not in MATERIALS):
        start -= 1
    if start == end:
        return None, " ".join(texts) or None
    return " ".join(texts[start:end]), " ".join(texts[:start] + texts[end:]) or None


def head(phrase: str) -> str | None:
    """The last word of its thing."""
    thing = thing_and_description(phrase)[0]
    return thing and thing.split()[-1]


def is_property(text: str) -> bool:
    """Whether it ends in how something is, and not in a thing."""
    return head(text) in ("size", "shape", "texture", "pattern")


def place_of(phrase: str) -> str | None:
    """The thing to look for where a described one is drawn: "beak" for "long beak"."""
    thing, description = thing_and_description(phrase)
    return thing if description and not (is_property(phrase) or is_imitation(phrase)) else None


def is_imitation(phrase: str) -> bool:
    """Whether it only looks like its thing, as a "toy car" does."""
    return not _IMITATIONS.isdisjoint(phrase.lower().split()[:-1])


def modifies(first: str, second: str) -> bool:
    """Whether the first's thing only opens the name of the second's, as an eye does an "eye ring" or "eyelid"."""
    short, long = (lemma(thing_and_description(phrase)[0] or "").replace(" ", "") for phrase in (first, second))
    return bool(short) and long.startswith(short) and len(long) > len(short)


def is_comparative(word: str) -> bool:
    endings = (("er", (1, 2, 3)), ("est", (2, 3, 4)))
    bases = (word[:-cut] for ending, cuts in endings if word.endswith(ending) for cut in cuts)
    return word == "less" or (not DEGREES.isdisjoint(bases) and english_lexicon().get(word) == "ADJ")


def says_nothing(phrase: str) -> bool:
    """Single words such as "larger", "sort" and "neatly"."""
    return phrase in _EMPTY | DIRECTIONS or is_comparative(phrase) or english_lexicon().get(phrase) == "ADV"
