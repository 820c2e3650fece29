"""Parts of speech for caption English: each word's commonest tag, corrected by its neighbours.

Open classes are N, NS (plural), ADJ, ADV, V, VS (third person), ING and ED; the closed ones are in `words.py`.
"""

from collections.abc import Mapping

from modeling_celf.words import CLOSED_CLASSES, Word
from modeling_common.lexicon import COLOURS, MATERIALS, word_set

NOUNS = ("N", "NS")
_CLOSED = {word: tag for tag, words in CLOSED_CLASSES.items() for word in words}
# The lexicon comes from newspapers, where these are mostly something else.
_IN_CAPTIONS = {
    **dict.fromkeys(
        word_set(
            "bear sink monitor net stick match liquid curb strap handle sail platter buoy ostrich wrap console ram "
            "awning urinal cooler median male female human remote cart rose t-shirt"
        ),
        "N",
    ),
    **dict.fromkeys(word_set("leaves tracks bears sinks monitors mirrors sprinkles handles shades sticks"), "NS"),
    **dict.fromkeys(word_set("overcast blunt matte upside-down"), "ADJ"),
    "anymore": "ADV",
}
_SUFFIXES = (
    ("N", ("ity", "ogy", "aly", "athy", "ery", "ncy", "omy", "phy", "sty", "opy")),
    ("ADV", ("ly", "wise", "wards")),
    ("ING", ("ing",)),
    ("ED", ("ed",)),
    ("ADJ", ("ous", "ish", "ful", "ive", "less", "like", "ic", "al", "ar", "y", "able")),
    ("N", ("ss", "us", "is")),
    ("NS", ("s",)),
)
_GRADED_NOUNS = word_set("light medium giant")  # "light grey", "medium sized"
_SHAPES = word_set("round square oval")
_ONLY_VERBS = word_set("go come sit lie grow get make take throw compose surround hang appear contain")
_OWN_PARTICIPLE = word_set("cut set spread split")
_SIDES = word_set("top bottom front back")
_AWAY = word_set("up out down")
_SUFFIXED = word_set("sized shaped colored coloured toned")
_COUNTED = word_set("toned tone legged wheeled tiered layered sided headed")
_MADE_THINGS = word_set("writing drawing netting topping fencing siding padding frosting icing")
_SINGULAR = word_set("a an this one each another every")
_PLURAL_NOUNS = word_set("people men women children")
_OPENS_PHRASE = ("DET", "ADJ", "NUM", "POSS")


def _is_compound(text: str, following: list[str], before: str, third: str) -> bool:
    """Whether a word and the next make an adjective whose hyphen was left out: "off white", "two toned"."""
    if not following:
        return False
    if text == "off":
        return following[0] == "white" and before in ("DET", "STOP", "BE", "AND", "HAVE")
    if text in CLOSED_CLASSES["NUM"] or text == "cross":
        return following[0] in _COUNTED
    return text == "button" and following[0] in _AWAY and third in (*NOUNS, "ADJ")


def _mark_modifiers(texts: list[str], tags: list[str]) -> None:
    """Settle the words whose neighbours alone tell whether they are nouns or adjectives."""
    for index, text in enumerate(texts):
        before = tags[index - 1] if index else "STOP"
        after, third, fourth = [*tags[index + 1 : index + 4], "STOP", "STOP", "STOP"][:3]
        modifies = after in ("ADJ", *NOUNS)
        is_subject = after == "NS" and third in ("DET", "ADJ") and fourth != "PREP"  # "the square shows a crack"
        if _is_compound(text, texts[index + 1 : index + 2], before, third):
            tags[index] = tags[index + 1] = "ADJ"
        elif text in _GRADED_NOUNS and (modifies or after == "ED"):
            tags[index] = "N" if text == "light" and before == "N" and after != "ADJ" else "ADJ"
        elif (
            (text in _SHAPES and (before in ("BE", "AND") or (after in NOUNS and not is_subject)) and after != "DET")
            or (before == "ADJ" and (text in _SUFFIXED or (text == "looking" and modifies)))  # "an odd looking hat"
            or (text == "light" and before in ("BE", "AND") and after == "AND")
            or (text == "right" and after in NOUNS and before != "N")
        ):
            tags[index] = "ADJ"
        elif text in ("all", "both", "each") and before in (*NOUNS, "PRON", "BE") and after == "ING":
            tags[index] = "ADV"  # "riders all wearing helmets"
        elif text in _OWN_PARTICIPLE and before == "ADV" and texts[index - 1].endswith("ly"):
            tags[index] = "ED"  # "neatly cut grass"
        elif text in _SIDES and not modifies and (before in ("ADJ", "N") or text == "top"):
            tags[index] = "ADV" if text == "back" and before == "N" and after == "PREP" else "N"
        elif text == "back" and before in ("COMMA", "AND") and after in ("COMMA", "AND", "STOP"):
            tags[index] = "N"
        elif text in MATERIALS and after == "AND" and fourth == "N" and texts[index + 2] in MATERIALS:
            tags[index] = tags[index + 2] = "ADJ"  # "a steel and glass roof"
        elif tags[index] == "ED" and before in ("DET", "ADJ", "STOP") and third in NOUNS and texts[index + 1] in _AWAY:
            tags[index] = tags[index + 1] = "ADJ"  # "a rolled up rug"


class Tagger:
    """A part-of-speech tagger, on a lexicon of each word's commonest tag."""

    def __init__(self, lexicon: Mapping[str, str]) -> None:
        self.lexicon = lexicon

    def _lookup(self, word: Word) -> str:
        text = word.text
        if text in _CLOSED:
            return _CLOSED[text]
        if not word.is_word:
            return "COMMA" if text == "," else "QUOTE" if text in "\"'“”*" else "STOP"
        if text.replace(".", "").replace(",", "").isdigit():
            return "NUM"
        if text in COLOURS:  # they coordinate like adjectives ("orange and black beak"), though many are nouns first
            return "ADJ"
        if text in self.lexicon or text in _IN_CAPTIONS:
            return _IN_CAPTIONS.get(text) or self.lexicon[text]
        if text.endswith("s") and self.lexicon.get(text[:-1]) == "N":
            return "NS"
        if "-" in text:
            return "NS" if text.endswith("s") and not text.endswith("ss") else "ADJ"
        return next((tag for tag, endings in _SUFFIXES if len(text) > 4 and text.endswith(endings)), "N")

    def _can_be_verb(self, text: str) -> bool:
        stems = {text, text.removesuffix("s"), text.removesuffix("es"), text.removesuffix("ies") + "y"}
        forms = (form + "ing" for stem in stems if stem for form in (stem, stem.removesuffix("e"), stem + stem[-1]))
        return any(form in self.lexicon for form in forms)

    def tag(self, words: list[Word], fixed: Mapping[int, str] | None = None) -> list[str]:
        """`fixed` are the tags that some positions are known to have."""
        tags = [(fixed or {}).get(index) or self._lookup(word) for index, word in enumerate(words)]
        _mark_modifiers([word.text for word in words], tags)
        determiner, clause_has_verb = "", False
        for index, word in enumerate(words):
            before = tags[index - 1] if index else "STOP"
            if before == "ADV" and index > 1 and tags[index - 2] in ("DET", "PREP", "HAVE"):
                before = "DET"  # "a brightly lit room"
            previous = words[index - 1].text if index else ""
            ahead = [*tags[index + 1 : index + 4], "STOP", "STOP", "STOP"]
            tag = tags[index] = self._in_context(
                word.text, tags[index], before, previous, ahead, determiner, clause_has_verb
            )
            if tag in ("DET", "NUM"):
                determiner = word.text
            elif tag not in ("ADJ", "ADV", "N", "COMMA", "AND") or (tag in ("COMMA", "AND") and before != "ADJ"):
                determiner = ""
            if tag in ("STOP", "JOIN", "BE", "HAVE", "V", "VS"):
                clause_has_verb = tag not in ("STOP", "JOIN")
        return tags

    def _in_context(
        self, text: str, tag: str, before: str, previous: str, ahead: list[str], determiner: str, has_verb: bool
    ) -> str:
        noun_follows = ahead[0] in NOUNS or (ahead[0] in ("ADJ", "ED") and ahead[1] in (*NOUNS, "ADJ"))
        opens = before in _OPENS_PHRASE or before == "HAVE" or (before == "PREP" and previous != "to")
        if tag in ("ED", "ING") and before in ("DET", "ADJ"):  # "a stuffed pet", "a high backed folding chair"
            noun_follows = noun_follows or ahead[0] in ("V", "VS") or (ahead[0] == "ING" and ahead[1] in NOUNS)
        made = text in _MADE_THINGS and (previous in MATERIALS or before not in (*NOUNS, "BE", "PRON"))
        if tag == "ING" and (made or (previous in MATERIALS and ahead[0] == "N")):
            return "N"  # "white writing", "a plastic cutting board"
        if tag == "ADJ" and ahead[0] not in ("ADJ", "ED", "AND", "COMMA", *NOUNS):
            is_listed = text in self.lexicon or text in COLOURS or text in _IN_CAPTIONS
            guessed = not is_listed and not text.endswith(("ish", "ed", "like"))
            if (guessed and before in ("DET", "POSS", "N")) or (text in COLOURS and before == "N"):
                return "N"  # "a stone archway", "ice cream"
        opens = opens or previous in ("no", "without")
        ends_phrase = before == "ADJ" and determiner and ahead[0] in ("AND", "COMMA", "STOP", "PREP")
        if (
            tag == "ADJ"
            and ends_phrase
            and text not in COLOURS
            and self._can_be_verb(text)
            and text + "s" in self.lexicon
        ):
            return "N"  # "a red cross and ..."
        if text in ("pretty", "little", "bit") and (previous == "very" or ahead[0] in ("PREP", "ADV")):
            return "ADJ" if previous == "very" else "ADV"
        if tag == "POSS" and before in ("PRON", "REL"):
            return "DET" if noun_follows and ahead[0] != "ADJ" else "BE"
        if tag == "REL" and text == "that" and before not in (*NOUNS, "COMMA"):
            return "DET"
        if text == "look" and before in ("NEG", "NS") and ahead[0] in ("ADJ", "ED") and ahead[1] not in NOUNS:
            return "BE"
        if tag == "BE" and text == "looks" and ahead[0] in ("PREP", "DET"):
            return "VS"
        if tag == "AUX" and before in _OPENS_PHRASE + NOUNS and ahead[0] not in ("V", "BE", "HAVE", "NEG", "ADV"):
            return "N"  # "a trash can"
        if tag in ("ING", "ED"):
            return self._participle(text, tag, before, ahead, opens, noun_follows, determiner)
        if tag in ("V", "VS"):
            singular_phrase = before == "N" and previous not in _PLURAL_NOUNS
            if tag == "VS" and singular_phrase and not determiner and ahead[0] in ("PREP", "ING", "BE", "STOP"):
                return "NS" if has_verb or ahead[0] != "PREP" or self.lexicon.get(text[:-1]) == "N" else tag
            if tag == "VS" and (determiner in _SINGULAR or previous == "this"):
                return tag
            compound = tag == "V" and singular_phrase and ahead[0] != "DET"
            if compound and text in _ONLY_VERBS:
                return tag  # "a road go through", as learners write
            subject = before == "STOP" and ahead[0] in ("PREP", "ING", "ED", "BE", "HAVE", "VS", "STOP", "AND", "COMMA")
            listed = before in ("COMMA", "AND") and ahead[0] in ("COMMA", "STOP") and previous != "and"
            if opens or compound or subject or listed:
                return "NS" if tag == "VS" else "N"
            if tag == "V" and before in ("COMMA", "AND", "STOP") and ahead[0] in (*NOUNS, "BE"):
                return "N"
        if tag == "ADV" and ahead[0] in NOUNS and text.endswith("ly") and text not in self.lexicon:
            return "ADJ"  # "wooly sheep"
        may_be_noun = tag == "ADV" and not text.endswith(("ly", "more"))
        if may_be_noun and opens and before != "HAVE" and ahead[0] not in ("ADJ", "ED"):
            return "N" if before in ("DET", "ADJ", "POSS") else tag  # "a black back"
        if tag in NOUNS and self._is_verb(text, tag, before, previous, ahead[0], determiner, has_verb):
            return "ING" if text.endswith("ing") else "V"
        return tag

    def _participle(
        self, text: str, tag: str, before: str, ahead: list[str], opens: bool, noun_follows: bool, determiner: str
    ) -> str:
        joined = ahead[0] in ("COMMA", "AND") and ahead[1] in ("ADJ", "ED") and ahead[2] in (*NOUNS, "ADJ")
        if before == "HAVE" and tag == "ED" and ahead[0] == "ADJ":
            return tag
        if (noun_follows and opens) or (joined and opens) or (noun_follows and before == "STOP"):
            return "ADJ"
        after_noun = before == "N" and (determiner or ahead[0] in NOUNS)
        if noun_follows and tag == "ED" and (before in ("COMMA", "AND") or after_noun):
            return "ADJ"  # "a snow covered hill"
        if tag == "ING" and before == "ADJ" and ahead[0] in ("STOP", "COMMA", "AND"):
            return "N"
        if tag == "ED" and noun_follows and before in ("ADV", "ING"):
            return "ADJ"
        if before in ("DET", "POSS") or (before == "ADJ" and determiner and ahead[0] != "DET"):
            return "N" if tag == "ING" or not text.endswith("ed") else "ADJ"
        return tag

    def _is_verb(
        self, text: str, tag: str, before: str, previous: str, after: str, determiner: str, has_verb: bool
    ) -> bool:
        """Whether a word that is usually a noun acts as a verb here."""
        if previous in COLOURS and tag == "NS" and after in ("DET", "STOP") and not has_verb:
            return False  # "the black pants the man wears"
        if text.endswith("ing") and len(text) > 5 and not (text in _MADE_THINGS and previous in MATERIALS):
            countable = text + "s" in self.lexicon
            return before in (*NOUNS, "BE") and (after == "DET" or not (countable or after in NOUNS))
        if not self._can_be_verb(text):
            return False
        if before in ("PRON", "REL", "AUX") and previous not in ("there", "here"):
            return True
        if tag == "NS":
            if previous in _SINGULAR:
                return previous in ("this", "one")
            disagrees = (
                determiner in _SINGULAR
                and before in ("N", "ADJ")
                and (after not in NOUNS or (before == "N" and not has_verb))
            )
            subject_before = before == "N" and not has_verb and determiner == "the" and after in ("PREP", "ADV", "ADJ")
            # A plural noun is seldom followed at once by a new phrase: "..., shows some wear".
            object_follows = after in ("DET", "NUM") or (after == "ADJ" and before != "ADJ")
            return disagrees or subject_before or (object_follows and before in ("N", "ADJ", "AND", "ADV", "COMMA"))
        plural_before = before == "NS" or previous in _PLURAL_NOUNS
        return (plural_before and determiner not in _SINGULAR and not has_verb) or (previous == "to" and after == "DET")
