"""Which words of a caption are denied or only suspected: how far each cue reaches."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from modeling_celf.cues import SEEN, Cue, find_cues
from modeling_celf.tagging import NOUNS, Tagger
from modeling_celf.words import POSITIONS, SWITCHES, Word
from modeling_common.lexicon import word_set

CUE = "CUE"  # the tag of a word that only denies, doubts or answers, such as "free" in "free of rust"
_REACH = 60  # words; so that a very long caption costs no more for each word
# With these verbs, what follows is absent even if the caption says "the" or "his".
_HOLDING = re.compile(r"ha(?:ve|s|d|ving)|got|(?:wear|see|show|contain|includ|featur|find|reveal|demonstrat)\w{0,3}")
_THERE = re.compile(SEEN)
_INDEFINITE = word_set("a an any some much many other")
_WORDS_OF_AN_ITEM = ("ADJ", "ADV", "ED", *NOUNS)


@dataclass(frozen=True)
class Stance:
    """`word` opens the phrase, as in "no stripes"; without one, the caption is unsure. `cue` is its position."""

    word: str | None
    cue: int


@dataclass
class _Item:
    """A member of a list: its words from `start` to `end`, and the comma or conjunction before it."""

    start: int
    end: int
    joiner: str
    determiner: str
    described: bool


class Stances:
    """`of` has the stance of each word that is not simply affirmed. `cues` are the positions of the cues' words.

    `acts` are the denied verbs whose object is there all the same, as in "not holding the rope", by its first word.
    """

    def __init__(self, words: Sequence[Word], lexicon: Mapping[str, str]) -> None:
        self.texts = [word.text for word in words] + [""] * 4
        cues = find_cues(words)
        # A cue such as "free of" opens a noun phrase, as a preposition does.
        fixed = {cue.end - 1: "PREP" for cue in cues if cue.kind in ("denied", "doubted")}
        self.tags = Tagger(lexicon).tag(list(words), fixed) + ["STOP"] * 4
        self.of: dict[int, Stance] = {}
        self.cues: set[int] = set()
        self.acts: dict[int, range] = {}
        for cue in cues:
            if cue.kind not in ("free", "excepted"):  # what stands around these tells if they are cues
                self._mark(cue)
        for cue in cues:
            if cue.kind != "harmless":
                getattr(self, f"_{cue.kind}")(cue.start, cue.end)

    def _mark(self, cue: Cue) -> None:
        self.cues.update(range(cue.start, cue.end))
        ends_clause = cue.kind.endswith("before") or not self.texts[cue.start][0].isalnum()
        for index in range(cue.start, cue.end):
            if ends_clause or self.tags[index] != "BE":
                self.tags[index] = "STOP" if ends_clause and index == cue.end - 1 else CUE

    def _set(self, start: int, end: int, stance: Stance) -> None:
        self.of |= {index: stance for index in range(start, end) if index not in self.of}

    def _skip(self, position: int, *tags: str) -> int:
        stop = position + _REACH
        while position < min(stop, len(self.tags) - 4) and self.tags[position] in tags:
            position += 1
        return position

    def _item(self, start: int, joiner: str = "") -> _Item | None:
        """A noun phrase, or adjectives alone. "patches of rust" is one; "the door of the car" ends at "door"."""
        tags, first = self.tags, self._skip(start, "DET", "NUM", "QUOTE")
        end, has_noun = first, False
        if joiner in (",", "or") and tags[first] in ("V", "ING"):  # in a list of things: "damp, mould or peeling paint"
            if tags[first + 1] in NOUNS and tags[first] == "ING" and joiner == "or":
                tags[first] = "ADJ"
            elif tags[first + 1] in ("AND", "COMMA", "STOP") and tags[start - 2] != "ING":
                tags[first] = "N"
        while end - first < _REACH:
            after = self._skip(end + 1, "ADJ", "ADV", "COMMA", "AND")
            if tags[end] in (NOUNS if has_noun else _WORDS_OF_AN_ITEM):
                has_noun = tags[end] in NOUNS
            elif has_noun and tags[end] == "ADJ" and tags[end + 1] in NOUNS:
                has_noun = False  # the lexicon knows few words of a specialist
            elif has_noun and self.texts[end] == "of" and self._is_indefinite(end + 1):
                end, has_noun = self._skip(end + 1, "DET") - 1, False
            elif has_noun or end == first or tags[end] not in ("AND", "COMMA") or tags[after] not in NOUNS:
                break
            end += 1
        determiner = self.texts[start] if first > start else ""
        return _Item(first, end, joiner, determiner, tags[first] not in NOUNS) if end > first else None

    def _is_indefinite(self, position: int) -> bool:
        return self.tags[position] not in ("DET", "PRON") or self.texts[position] in _INDEFINITE

    def _items(self, start: int) -> Iterator[_Item]:
        item = self._item(start)
        while item and item.start - start < _REACH:
            yield item
            following = self._skip(item.end, "COMMA", "AND")
            item = self._item(following, self.texts[following - 1]) if following > item.end else None

    def _has_verb(self, position: int) -> bool:
        return self.tags[position] in ("BE", "HAVE", "AUX", "V", "VS")

    def _listed(self, start: int, loose: bool) -> list[_Item]:
        """The items that a cue governs. A `loose` one, "no", often heads one item among things that are there."""
        items = list(self._items(start))
        joined = next((at for at, item in enumerate(items) if item.joiner not in ("", ",")), 0)
        if joined and items[joined].joiner != "and":
            alternatives = [at for at, item in enumerate(items) if item.joiner in ("or", "/")]
            ands = [at for at, item in enumerate(items) if item.joiner == "and"] or [len(items)]
            return items[: max([at for at in alternatives if at < ands[0]], default=0) + 1]
        first, rest = items[:1], items[1 : joined + 1] if joined else items[1:]
        if not rest or (self._has_verb(rest[-1].end) and start > 1 and self.tags[start - 2] != "STOP"):
            return first  # "without a hat and his dog is brown"
        bare = not any(item.determiner or item.described for item in rest)
        if not joined:  # commas alone make a list in a sentence, but not among tags
            return items if bare and self.texts[rest[-1].end] == "." else first
        if loose:
            alike = len(rest) > 1 or len({self._is_plural(item) for item in (*first, *rest)}) == 1
            return first + rest if bare and alike else first
        return first + rest if all(item.determiner in ("", "any", first[0].determiner) for item in rest) else first

    def _is_plural(self, item: _Item) -> bool:
        return self.texts[item.end - 1].endswith(("s", "people", "men", "children"))

    def _govern(self, start: int, stance: Stance, loose: bool = False) -> int:
        """Returns the position after the scope."""
        items = self._listed(start, loose)
        end = items[-1].end if items else start
        self._set(start, end, stance)
        return end

    def _denied(self, cue: int, start: int) -> None:
        text = self.texts[cue]
        if self.tags[start] == "ING" or (text in ("neither", "nor") and self._has_verb(start)):
            return self._denied_verb(cue, start)  # "without wearing a helmet"
        if text == "neither" and self._neither_subject(cue, start):
            return None
        if self.tags[cue] == "AND":  # its "neither" has dealt with it
            return None
        item = self._item(start)
        if item and text in ("no", "neither") and self._owned(item.end) is not None:
            if text == "no":  # "no dog has a collar" leaves the dogs open
                self._set(start, item.end, Stance(None, cue))
            return self._denied_verb(cue, item.end)
        end = self._govern(start, Stance("without" if text == "without" else "no", cue), loose=text == "no")
        for last in range(start, end) if text not in ("neither", "nor") else ():
            if self.tags[last] == "ADJ" and (
                last + 1 == end or (self.tags[last + 1] == "AND" and self.tags[last + 2] in NOUNS)
            ):
                self.tags[last] = "N"  # only things can lack: "free of rust"
        return None

    def _neither_subject(self, cue: int, start: int) -> bool:
        """ "Neither the cat nor the dog is black" has both, and denies what is said of them."""
        subjects = [self._item(start)]
        while (last := subjects[-1]) and self.texts[last.end] == "nor" and last.end - start < _REACH:
            subjects.append(self._item(last.end + 1))
        if not last or self.tags[last.end - 1] not in NOUNS or not self._has_verb(last.end):
            return False
        is_there = _THERE.fullmatch(self.texts[self._skip(last.end, "AUX", "BE", "ADV")])
        is_definite = not self._is_indefinite(start) or len(subjects) == 1
        if is_there or not (is_definite or self._describes(last.end) or self._owned(last.end)):
            return False
        for position in range(start, last.end):
            if self.texts[position] == "nor":
                self.tags[position] = "AND"
        self._denied_verb(cue, last.end, "not")
        return True

    def _describes(self, verb: int) -> bool:
        return self.tags[verb] == "BE" and self.tags[self._skip(verb, "BE", "ADV")] == "ADJ"

    def _excepted(self, cue: int, start: int) -> None:
        """ "Anything but blue" and "far from clean", unlike "far from the shore"."""
        item = self._item(start)
        is_a_thing = bool(item and self.tags[item.end - 1] in NOUNS)
        if item is None or (is_a_thing and self.texts[cue] == "far"):
            return
        self._mark(Cue("excepted", cue, start))
        if self._has_verb(item.end):  # the thing is there, and the predicate is that of the others
            self._govern(self._skip(item.end, "AUX", "BE"), Stance(None, cue))
        else:
            self._govern(start, Stance("no" if is_a_thing else "not", cue))

    def _contrasts(self, cue: int) -> bool:
        """Whether it follows a description, as in "its head is red, but not its wings"."""
        end = self._skip_back(cue, "JOIN", "AND", "COMMA")
        start = self._skip_back(end, "ADJ", "ADV", "ED", "ING")
        return start < end < cue and self.tags[start - 1] == "BE"

    def _owned(self, position: int) -> int | None:
        """Where the object starts, if a verb of having follows."""
        verb = self._skip(position, "BE", "AUX", "ADV")
        holds = _HOLDING.fullmatch(self.texts[verb]) and self.texts[verb] not in ("seen", "shown")
        return verb + 1 if holds and self._item(verb + 1) and self.tags[verb + 1] != "ED" else None

    def _denied_subject(self, cue: int, start: int) -> None:
        item = self._item(start) if self.texts[start - 1] == "of" else None
        verb = self._skip(item.end if item else start, "PRON")
        if self._has_verb(verb) or self.tags[verb] == "ING":
            self._denied_verb(cue, verb)
        elif item:  # "shows none of the stripes"
            self._govern(start, Stance("no", cue))

    def _denied_verb(self, cue: int, start: int, word: str = "") -> None:
        """After "not": a description, or verbs and then what they act on."""
        if not self._is_indefinite(start) and self._contrasts(cue):
            return None
        word = word or (self.texts[cue] if self.texts[cue] in ("not", "never") else "no")
        end = start
        while end - start < _REACH and (
            self.tags[end] in ("ADV", "AUX", "BE", "HAVE", "V", "VS", "ING", "ED")
            or self.texts[end] == "yet"
            or (self.texts[end] == "to" and self.tags[end + 1] in ("V", "BE", "HAVE"))
        ):
            end += 1
        verb, through = self.texts[end - 1], self._skip(end, "PREP")
        self._set(start, end + (self.texts[end] in POSITIONS | SWITCHES), Stance(word, cue))
        if self.texts[end] in ("or", "nor") and self.tags[end + 1] in ("ING", "ED", "V"):
            return self._denied_verb(cue, end + 1, word)
        if not (item := self._item(through)):
            return None
        of_what = self.tags[end - 1] == "ED" and self.texts[end] in ("in", "with", "of", "by", "from")
        if self.tags[item.end - 1] not in NOUNS:
            self._govern(through, Stance(word, cue))
        elif through == end and (end == start or _HOLDING.fullmatch(verb)):
            self._govern(through, Stance("no", cue))
        elif self._is_indefinite(through):  # "not on the sofa" has a sofa
            sure = through == end or of_what or self.tags[end - 1] in (CUE, "BE")
            self._govern(through, Stance("no" if sure else None, cue))
        elif self.tags[end - 1] in ("ING", "V", "VS"):
            self.acts[item.start] = range(end - 1, through)
        return None

    def _doubted(self, cue: int, start: int) -> None:
        start = self._skip(start, "PRON", "BE", "HAVE", "ING", "V", "VS", "PREP", CUE)
        before = self.of.get(self._skip_back(cue, "PREP", "ADJ") - 1)
        # "no opacity to suggest pneumonia" denies both.
        denied = before and self.texts[cue].startswith(("suggest", "suspicious", "concern", "worrisome"))
        end = self._govern(start, before if before and denied else Stance(None, cue))
        if self.tags[end] in ("BE", "HAVE") and self.texts[cue] == "not":  # "not all apples are red"
            self.of = {index: stance for index, stance in self.of.items() if not start <= index < end}
            self._govern(end + 1, Stance(None, cue))

    def _skip_back(self, position: int, *tags: str) -> int:
        stop = max(position - _REACH, 0)
        while position > stop and self.tags[position - 1] in tags:
            position -= 1
        return position

    def _before(self, cue: int, stance: Stance) -> None:
        """The subject of the cue's clause: its whole list, but not where it is, as in "cracks in the wall"."""
        end = self._skip_back(cue, "AUX", "HAVE", "BE", "ADV", "REL")
        start = self._skip_back(self._skip_back(end, *NOUNS), "ADJ", "ADV", "ED", "ING", "DET", "NUM")
        opening = self._skip_back(start, *_WORDS_OF_AN_ITEM, "DET", "NUM", "PREP", "POSS")
        if "with" in self.texts[opening:start]:  # "a wall with bits of plaster missing"
            opening, placed = start - self.texts[opening:start][::-1].index("with"), True
        else:
            placed = self._opens_clause(opening)
        if self.tags[start - 1] == "PREP" and placed and opening < start:
            subject = self._item(opening)
            start, end = (
                (opening, subject.end) if subject and self.texts[end] not in ("that", "which") else (start, end)
            )
        first = self._skip_back(start, *_WORDS_OF_AN_ITEM, "DET", "NUM", "AND", "COMMA")
        joined = "AND" in self.tags[first:start] and self.tags[start - 1] == "AND"
        singular = self.texts[cue] in ("is", "was", "has") and self.texts[start - 1] == "and"
        if joined and not singular and (first == 0 or self.tags[first - 1] in ("STOP", "JOIN")):
            start = first
        self._set(start, end, stance)

    def _opens_clause(self, position: int) -> bool:
        return position == 0 or self.tags[position - 1] in ("STOP", "JOIN", "AND", "COMMA")

    def _denied_before(self, cue: int, _end: int) -> None:
        self._before(cue, Stance("no", cue))

    def _doubted_before(self, cue: int, _end: int) -> None:
        self._before(cue, Stance(None, cue))

    def _free(self, cue: int, _end: int) -> None:
        """ "The panel is rust free", unlike "the seat is free" and "he sets the bird free"."""
        start = cue - 1 if self.texts[cue - 1] == "rust" else self._skip_back(cue, "N")  # it is a colour too
        if (
            start < cue
            and self._skip_back(start, "ADV")
            and self.tags[self._skip_back(start, "ADV") - 1] in ("BE", "AND")
        ):
            self.tags[cue - 1 : cue + 1] = "N", "STOP"
            self.cues.add(cue)
            self._set(start, cue, Stance("no", cue))
