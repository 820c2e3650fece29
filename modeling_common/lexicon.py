"""The English that both grammars share, that of captions and that of typed concepts. The lists are model-written."""

from collections.abc import Iterator, Mapping


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _by_word(groups: Mapping[str, str]) -> dict[str, str]:
    return {word: basic for basic, others in groups.items() for word in (basic, *others.split())}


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
MATERIALS = frozenset(_by_word(_MATERIALS)) - {"wooden", "metallic"} | word_set("wicker rubber cotton clay")  # nouns

NEGATIONS = word_set("no not never without neither nor lack lacks lacking lacked absence absent devoid")
# A pattern for the negations that deny nothing, as they are what a sign says.
SIGN_TEXT = r"no(?= (?:\w+ing|entry|entrance|exit|turn|u-turn) signs?\b)|do not(?= \w+ signs?\b)"

_IRREGULAR_PLURALS = {
    "feet": "foot", "teeth": "tooth", "children": "child", "people": "person", "mice": "mouse", "geese": "goose",
    "oxen": "ox", "lice": "louse", "leaves": "leaf", "bacteria": "bacterium", "vertices": "vertex", "axes": "axis",
}  # fmt: skip
# As plurals these name another thing than their singular does, or have none.
_PLURAL_ONLY = word_set(
    "glasses spectacles shorts pants trunks tights overalls briefs slacks sweats clothes woods goods remains scissors "
    "jeans species series news lens"
)
# An ending and what takes its place, the likeliest first.
_PLURAL_ENDINGS = (
    ("sses", "ss"), ("shes", "sh"), ("ches", "ch"), ("xes", "x"), ("ies", "y"), ("s", ""), ("es", ""), ("ves", "f"),
    ("ves", "fe"), ("men", "man"), ("ses", "sis"), ("ae", "a"), ("i", "us"),
)  # fmt: skip
_ADVERB_ENDINGS = (("ily", "y"), ("ly", ""), ("ly", "le"), ("ally", ""), ("lly", "ll"))


def _replaced(word: str, endings: tuple[tuple[str, str], ...]) -> list[str]:
    return [word.removesuffix(old) + new for old, new in endings if word.endswith(old) and len(word) > len(old) + 1]


def singulars(word: str) -> list[str]:
    """What a word may be the plural of, the likeliest first."""
    if word in _IRREGULAR_PLURALS:
        return [_IRREGULAR_PLURALS[word]]
    return [] if word in _PLURAL_ONLY or word.endswith("ss") else _replaced(word, _PLURAL_ENDINGS)


def _infinitives(participle: str) -> Iterator[str]:
    """Spelling tells "capped" from "caped": only the first doubles its consonant."""
    root = participle.removesuffix("ed") if participle.endswith("ed") else participle.removesuffix("ing")
    if root == participle or len(root) < 2:
        return
    if root[-1] == root[-2]:
        yield from (root, root[:-1]) if root[-1] in "flsz" else (root[:-1], root)
    elif root[-1] == "i":
        yield from (root[:-1] + "y", root + "e", root)
    elif root[-1] == "y" and len(root) == 2:
        yield root[:-1] + "ie"
    elif root[-2] in "aeiou" and root[-3:-2] not in tuple("aeiou") and root[-1] not in "wxy":
        yield from (root + "e", root)
    else:
        yield from (root, root + "e")


def lemma(word: str, tags: Mapping[str, str]) -> str:
    """A word's dictionary form, by WordNet's method: undo the inflection that its part of speech has, and look up.

    `tags` is the dictionary, with each word's commonest part of speech. So "belly" and "building", being nouns, stay.
    """
    tag = tags.get(word)
    if word in _IRREGULAR_PLURALS:
        return _IRREGULAR_PLURALS[word]
    if tag == "ADV":
        return next((base for base in _replaced(word, _ADVERB_ENDINGS) if tags.get(base) in ("ADJ", "N")), word)
    if tag in ("ED", "ING") or (tag in ("ADJ", None) and word.endswith(("ed", "ing")) and len(word) > 5):
        return next((base for base in _infinitives(word) if base in tags), word)
    if tag not in ("NS", "VS", None):
        return word
    candidates = singulars(word)
    known = [base for base in candidates if base in tags]
    # A specialist's word is in no dictionary, and is taken for a regular plural if it looks like one.
    regular = candidates if word.endswith("s") and not word.endswith(("us", "is")) else []
    return next(iter([base for base in known if tags[base] == "N"] or known or regular), word)
