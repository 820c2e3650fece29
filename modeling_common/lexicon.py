"""The English that both grammars share, that of captions and that of typed concepts. The lists are model-written."""

import re
from collections.abc import Mapping


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _by_word(groups: Mapping[str, str]) -> dict[str, str]:
    return {word: basic for basic, others in groups.items() for word in (basic, *others.split())}


# Their mean embedding is subtracted from every concept, which removes what a patch says of any prompt at all.
NEUTRAL_CONCEPTS = (
    "wall", "floor", "ceiling", "sky", "cloud", "grass", "bush", "leaves", "branch", "road", "pavement", "sand", "snow",
    "water", "mountain", "rock", "dirt", "field", "fence", "building", "curtain", "carpet", "wood", "metal", "paper",
    "fabric", "shadow", "light", "blur", "background", "texture", "room",
)  # fmt: skip

# Each basic attribute, with the words that are checked as it.
_COLOURS = {
    "red": "crimson scarlet maroon", "orange": "", "yellow": "gold", "green": "",
    "blue": "navy cyan turquoise teal indigo", "purple": "violet", "pink": "magenta", "brown": "beige tan buff",
    "black": "", "grey": "gray silver", "white": "",
}  # fmt: skip
_MATERIALS = {
    "wooden": "wood", "metal": "metallic steel iron chrome brass copper", "plastic": "", "glass": "",
    "stone": "concrete cement marble granite", "brick": "", "leather": "", "paper": "cardboard", "cloth": "wool",
    "ceramic": "porcelain",
}  # fmt: skip
_PATTERNS = {"striped": "stripy", "spotted": "dotted", "chequered": "checkered plaid", "floral": "", "plain": ""}
BASIC_COLOURS = tuple(_COLOURS)
ATTRIBUTE_FAMILIES = (BASIC_COLOURS, tuple(_MATERIALS), tuple(_PATTERNS))  # the members of one compete
BASIC_ATTRIBUTE = _by_word(_COLOURS | _MATERIALS | _PATTERNS)
# The further words describe in a caption, but as often open a name: "olive tree", "cotton candy". They go unchecked.
COLOURS = frozenset(_by_word(_COLOURS)) | word_set("cream olive rust ivory lavender")
AMBIGUOUS_COLOURS = word_set("orange gold silver violet navy")  # alone, each may name a thing
MATERIALS = frozenset(_by_word(_MATERIALS)) - {"wooden", "metallic"} | word_set("wicker rubber cotton clay")  # nouns

# Words for the picture and its regions, not for what is in it. They are never part of a concept.
REGION_WORDS = (
    "image", "photo", "photograph", "picture", "view", "scene", "shot", "frame", "close-up", "closeup", "background",
    "backdrop", "foreground", "object", "thing", "item", "subject",
)  # fmt: skip
NEGATIONS = word_set("no not never without neither nor lack lacks lacking lacked absence absent devoid")
# A pattern for the negations that deny nothing, as they are what a sign says.
SIGN_TEXT = r"no(?= (?:\w+ing|entry|entrance|exit|turn|u-turn) signs?\b)|do not(?= \w+ signs?\b)"

_IRREGULAR_PLURALS = {
    "feet": "foot", "teeth": "tooth", "children": "child", "people": "person", "mice": "mouse", "geese": "goose",
    "oxen": "ox", "lice": "louse", "leaves": "leaf", "bacteria": "bacterium", "vertices": "vertex", "axes": "axis",
}  # fmt: skip
# These only look inflected, or name another thing than their base does.
_UNINFLECTED = word_set(
    "glasses spectacles shorts pants trunks tights overalls briefs slacks sweats clothes woods goods remains scissors "
    "jeans species series news lens rugged ragged wicked crooked"
)
_UNCOUNTABLE = word_set(
    "fruit garlic ginger broccoli cauliflower celery asparagus lettuce okra sushi soup rice popcorn porridge cream "
    "coffee tea milk juice soda beer whisky wine toothpaste polish perfume soap tape lavender heather lilac"
)
# An ending and what takes its place, the likeliest first.
_PLURAL_ENDINGS = (
    ("sses", "ss"), ("shes", "sh"), ("ches", "ch"), ("xes", "x"), ("ies", "y"), ("uses", "us"), ("s", ""),
    ("oes", "o"), ("ses", "s"), ("zes", "z"), ("ves", "f"), ("ves", "fe"), ("men", "man"), ("ses", "sis"), ("ae", "a"),
    ("i", "us"),
)  # fmt: skip
_ADVERB_ENDINGS = (("ily", "y"), ("ly", ""), ("ly", "le"), ("ally", ""), ("lly", "ll"))
_TAKES_AN_E = re.compile(r".*(?:[^aeiourw]l|[cuvz]|[dnr]g|(?<![aeiou])[aeiou][^aeiouwxy])")  # "speckl", "cap"


def _replaced(word: str, endings: tuple[tuple[str, str], ...]) -> list[str]:
    bases = (word.removesuffix(old) + new for old, new in endings if word.endswith(old))
    return [base for base in bases if len(base) > 2]


def singulars(word: str) -> list[str]:
    """What a word may be the plural of, the likeliest first."""
    if word in _IRREGULAR_PLURALS:
        return [_IRREGULAR_PLURALS[word]]
    return [] if word in _UNINFLECTED or word.endswith("ss") else _replaced(word, _PLURAL_ENDINGS)


def is_plural(name: str) -> bool:
    """Of a name whose last word is its noun, and is no singular that ends in s, other than in -ss or -us."""
    return name.endswith("s") and not name.endswith(("ss", "us"))


def with_article(name: str) -> str:
    if is_plural(name) or name.rpartition(" ")[2] in _UNCOUNTABLE:
        return name
    return f"an {name}" if re.match("[aeio]|u(?!ni|ku|r)|hour|SUV", name) else f"a {name}"


def _infinitives(participle: str) -> list[str]:
    """The likeliest first. Spelling tells "capped" from "caped": only the first doubles its consonant."""
    root = re.sub("(?:ed|ing)$", "", participle)
    if root == participle or len(root) < 2:
        return []
    if root[-1] == root[-2]:
        return [root, root[:-1], root + "e"] if root[-1] in "eflsz" else [root[:-1], root]
    if root[-1] in "iy":
        return [root[:-1] + "y", root[:-1] + "ie", root + "e", root]
    return [root + "e", root] if _TAKES_AN_E.fullmatch(root) else [root, root + "e"]


def lemma(word: str, tags: Mapping[str, str]) -> str:
    """A word's dictionary form, by WordNet's method: undo the inflection that its part of speech has, and look up.

    `tags` is the dictionary, with each word's commonest part of speech. So "belly" and "crossing", being nouns, stay.
    """
    tag, is_countable = tags.get(word), word.endswith("ing") and tags.get(word + "s") == "NS"
    if word in _IRREGULAR_PLURALS or word in _UNINFLECTED:
        return _IRREGULAR_PLURALS.get(word, word)
    if tag == "ADV":
        return next((base for base in _replaced(word, _ADVERB_ENDINGS) if tags.get(base) in ("ADJ", "N")), word)
    if word.endswith(("ed", "ing")):
        candidates = _infinitives(word) if tag in ("ED", "ING", "ADJ", None) and not is_countable else []
        is_regular = word.endswith("ed") and len(word) > 5
    else:
        candidates = singulars(word) if tag in ("NS", "VS", None) or (tag == "N" and word.endswith("s")) else []
        is_regular = tag != "N" and word.endswith("s") and not word.endswith(("us", "is"))
    known = [base for base in candidates if base in tags and len(base) > 2]
    # A specialist's word is in no dictionary, and is taken to be regular if it looks so.
    return known[0] if known else candidates[0] if candidates and is_regular else word
