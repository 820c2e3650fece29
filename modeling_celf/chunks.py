"""A caption's chunks: noun phrases, and the descriptions that stand apart from their noun."""

from dataclasses import dataclass, field, replace

from modeling_celf.denials import CUE, Stance, Stances
from modeling_celf.ellipsis import elided
from modeling_celf.tagging import NOUNS
from modeling_celf.words import FILLERS, POSITIONS, SWITCHES, with_plurals
from modeling_common.lexicon import COLOURS, MATERIALS, word_set

# "a lot of people": only what follows counts.
COLLECTIVES = with_plurals(
    word_set(
        "lot couple bunch pair kind type sort variety number set bit rest series part array presence sign "
        "evidence trace hint feature finding exception remainder majority portion area"
    )
)
# "a high level of noise", "red in colour": the adjective counts, and belongs to the neighbouring noun if there is one.
MEASURES = with_plurals(word_set("level degree amount shade tone hue color colour coloring colouring appearance look"))
DIMENSIONS = word_set("size shape texture length width height form stature")
DIRECTIONS = word_set("left right top bottom side center centre front back rear north south east west")
REPORTING = word_set(
    "shown seen depicted displayed pictured featured noted observed found taken made located placed set applied "
    "given used presented identified detected present visible evident noticeable apparent compared surrounded"
)
_MAX_WORDS = 8
_PARTICLES = word_set("up down out off over around away")
# These say nothing without an object.
_RELATING = word_set(
    "being having wearing holding using showing doing going getting making taking trying including covering containing "
    "featuring depicting surrounding looking appearing carrying"
)
_INTENDING = word_set("preparing attempting starting beginning learning pretending helping struggling needing wanting")
_ONE_MORE = word_set(", and or & / but yet not nor neither never very")
_UNCOUNTED = word_set("grass water sand snow sky food people furniture luggage hair dirt")
_ENDS = ("STOP", "COMMA", "JOIN", "AND", "BE", "HAVE", "VS", "ING")
# With these prepositions they relate two things, and describe neither: "a cup full of tea".
_RELATIVE = {"of": word_set("full"), "to": word_set("close relative similar ready parallel adjacent due perpendicular")}
_STATES = word_set(
    "open shut ajar outstretched overhead upright empty intact visible present closed folded crossed raised bent "
    "broken cracked chipped torn melted stacked upside-down"
)
_POSES = word_set("lying laying standing sitting resting hanging flying jumping growing looking")
_COVERED = word_set("covered filled lined topped dressed")
_PLURAL_VERBS = word_set("are were 're appear seem look remain do")
_VERBS, _INVERTING = ("BE", "HAVE", "V", "VS"), word_set("so as neither nor")
_PREDICATE = {"BE", "REL", "NEG", CUE, "ADV", "AUX", "HAVE", "DET"}


@dataclass
class Chunk:
    """A noun phrase, or a description that stands apart from its noun."""

    words: list[int]
    end: int  # the position after the chunk
    has_noun: bool
    described_by: list["Chunk"] = field(default_factory=list)
    shared: list[int] = field(default_factory=list)  # adjectives of the chunk before, as in "a white head and neck"
    placing: "Chunk | None" = None  # "the wall" for "the man" in "the wall behind the man"
    partner: "Chunk | None" = None  # "head" for "neck" in "its head and neck"
    is_object: bool = False
    stance: Stance | None = None


class Parse:
    """A caption's chunks, with each description joined to what it describes."""

    def __init__(self, stances: Stances) -> None:
        self.texts, self.tags, self.stances = stances.texts, stances.tags, stances.of
        self.acts = stances.acts
        self.chunks: list[Chunk] = []
        self._described: list[Chunk] = []  # what the last description was said of
        self._predicate: Chunk | None = None  # the last one, while a later clause may leave it to be understood
        position = self._done = 0
        while position < len(self.tags) - 4:
            chunk = self._nominal(position) or self._state(position) or self._action(position)
            if chunk is not None:
                self._extend(chunk)
                chunk.stance = self.stances.get(chunk.words[-1])
                self._link(chunk)
                self._done = chunk.end
                self._restate(chunk)
            position = chunk.end if chunk else position + 1

    def _nominal(self, start: int) -> Chunk | None:
        """Modifiers, then nouns: "long, pointy beak", "black and white wings", or adjectives alone."""
        tags, position = self.tags, start
        words: list[int] = []
        while len(words) < _MAX_WORDS and self.stances.get(position) == self.stances.get(start):
            tag, after = tags[position], tags[position + 1]
            has_noun = bool(words) and tags[words[-1]] in NOUNS
            noun = tag in NOUNS and not (has_noun and tags[words[-1]] == tag == "NS")
            adjective = tag == "ADJ" and (not has_noun or self._continues_compound(position, words))
            if self.texts[position] in FILLERS and not has_noun:
                pass
            elif has_noun and self.texts[position] == "right" and after == "PREP":
                break  # "a boat right next to the dock"
            elif noun or adjective or (tag == "ADV" and after == "ADJ" and not has_noun):
                words.append(position)
            elif tag in ("AND", "COMMA") and words and not has_noun and self._more_modifiers(position + 1):
                words += [position] * (tag == "AND")
            else:
                break
            position += 1
        return Chunk(words, position, tags[words[-1]] in NOUNS) if words else None

    def _continues_compound(self, position: int, words: list[int]) -> bool:
        """ "a snow covered hill" and "a lime green coat", but not "white belly black wings"."""
        text, bare = self.texts[position], len(words) == 1 and self.tags[words[0]] == "N"
        compound = (text.endswith("ed") and len(text) > 4) or bare or position in self.stances
        noun = position + 1 + (self.tags[position + 1] == "ADJ" and self.texts[words[-1]] in MATERIALS)
        return compound and self.tags[noun] in NOUNS

    def _more_modifiers(self, position: int) -> bool:
        """Whether adjectives go on to a noun. Without one they are separate descriptions: "is small and round"."""
        start = position
        while self.tags[position] in ("ADJ", "ADV", "AND", "COMMA") and position - start < _MAX_WORDS:
            position += 1
        material = self.texts[position] in MATERIALS and self.tags[position + 1] in NOUNS
        modifies = material or self.tags[position - 1] == "ADJ"
        before = self._start_of_run(start) - 1
        is_predicate = self.tags[before] == "BE" and self.texts[before - 1] != "there"
        return self.tags[position] in NOUNS and modifies and not is_predicate

    def _start_of_run(self, position: int) -> int:
        stop = max(position - 2 * _MAX_WORDS, 0)
        while position > stop and self.tags[position - 1] in ("ADJ", "ADV", "AND", "COMMA", CUE):
            position -= 1
        return position

    def _state(self, start: int) -> Chunk | None:
        """A participle that describes rather than relates: "is badly cracked", but not "parked on the street"."""
        position = start
        while self.tags[position] == "ADV" and position - start < _MAX_WORDS:
            position += 1
        if self.tags[position] != "ED" or self.texts[position] in REPORTING:
            return None
        end = position + 1
        while self.tags[end] == "ADV" or (self.tags[end] == "AND" and self.tags[end - 1 : end + 2 : 2] == ["ADV"] * 2):
            end += 1
        words = [index for index in range(start, end) if self.texts[index] not in FILLERS]
        if self._is_particle(end):  # "zipped up", "curled up on a mat"
            return Chunk([*words, end], end + 1, has_noun=False)
        if self.texts[end] == "in" and self.texts[end + 1] in DIMENSIONS | MEASURES:
            return Chunk(words, end, has_noun=False)
        if self.tags[end] == "ADJ" and self.tags[end + 1] not in (*NOUNS, "ADJ"):  # "painted red"
            return Chunk([*words, end], end + 1, has_noun=False)
        relates = self.tags[end] in ("PREP", "DET", "NUM", "ADJ", *NOUNS) and not self._direction_at(end)
        relates = relates and not (self.tags[end] == "PREP" and self.texts[position] in _STATES)
        is_bare = len(words) == 1 or self.texts[position] in _COVERED
        return None if relates and is_bare else Chunk(words, end, has_noun=False)

    def _action(self, start: int) -> Chunk | None:
        """A verb with no object: "a dog is running", "a cat lying down", but not "running on grass"."""
        end = start + 1 + (self.texts[start + 1] in _PARTICLES)
        if self.tags[start] != "ING" or (self.texts[end - 1] in _RELATING):
            return None
        after = end + (self.texts[end] in ("outside", "inside"))
        after += self.tags[after] == "ADV"
        has_purpose = self.texts[after] == "to" and self.tags[after + 1] == "V"  # "jumping to catch a ball"
        is_whole = self.tags[after] in _ENDS or (has_purpose and self.texts[start] not in _INTENDING)
        return Chunk(list(range(start, end)), after, False) if is_whole or self._is_particle(start + 1) else None

    def _is_particle(self, position: int) -> bool:
        is_placed = self.texts[position] in POSITIONS and self.texts[position + 1] in ("on", "in", "under", "by")
        is_switched = self.texts[position] == "on" and self.texts[position - 1] in ("turned", "switched", "powered")
        return is_placed or ((is_switched or self.texts[position] in _PARTICLES) and self.tags[position + 1] in _ENDS)

    def _direction_at(self, position: int) -> list[int]:
        if self.texts[position] not in ("to", "toward", "towards"):
            return []
        target = position + 1 + (self.texts[position + 1] == "the")
        ends = self.tags[target + 1] not in NOUNS and self.texts[target + 1] != "of"
        return [position, target] if self.texts[target] in DIRECTIONS and ends else []

    def _pose_after(self, chunk: Chunk) -> list[int]:
        """ "the lid is up" and "with its head down", but not "picks a ball up"."""
        is_predicate = self.tags[chunk.end] == "BE"
        position, opener = chunk.end + is_predicate, chunk.words[0] - 1
        while is_predicate and (self.tags[position] == CUE or self.texts[position] in FILLERS):
            position += 1
        states = POSITIONS | SWITCHES if is_predicate else POSITIONS  # "with a hat on"
        is_placed = self.texts[position] in SWITCHES and self.texts[position + 1] in ("in", "at", "inside", "under")
        if self.texts[position] not in states or not (is_placed or self._ends_clause(position + 1)):
            return []
        opener -= self.tags[opener] in ("DET", "NUM")
        owned = self.texts[opener] in ("with", "has", "have")
        is_its = self.tags[opener] != "PREP" if is_predicate else owned  # "the lid of the box is up"
        if self.texts[position] == "on":  # "the desk the laptop is on", "pan pizza is on"
            is_marked = opener < chunk.words[0] - 1
            opens = self.tags[opener] in ("STOP", "JOIN", "COMMA") or (self.tags[opener] == "AND" and is_marked)
            is_its = opens and (is_marked or len(chunk.words) == 1 or self.tags[chunk.end - 1] == "NS")
        return [position] if is_its and chunk.has_noun and chunk.words[-1] not in self.stances else []

    def _ends_clause(self, position: int) -> bool:
        goes_on = self.tags[position] == "AND" and self.tags[position + 1] in ("DET", *NOUNS)
        return goes_on or self.tags[position] in ("STOP", "COMMA", "JOIN")

    def _extend(self, chunk: Chunk) -> None:
        if more := self._direction_at(chunk.end) or self._pose_after(chunk):
            chunk.words += more
            chunk.end = more[-1] + 1

    def _link(self, chunk: Chunk) -> None:
        """Decide from the words since the last chunk whether this one describes an earlier one."""
        gap = range(self._done, chunk.words[0])
        if not chunk.has_noun and self.texts[chunk.words[-1]] in _RELATIVE.get(self.texts[chunk.end], ()):
            chunk.words.pop()
            if not chunk.words:
                return
        if described := self._described_by(chunk, gap):
            chunk.has_noun = False
            for subject in described:
                subject.described_by.append(chunk)
        elif self.tags[chunk.words[0]] != "ING":
            self._relate(chunk, gap)
            self.chunks.append(chunk)
        if described:  # of several descriptions, it is unclear which one a later clause denies
            self._predicate = None if self._described else chunk
        elif any(self.tags[at] in _VERBS and self.texts[at - 1] not in _INVERTING for at in gap):
            self._predicate = None
        self._described = described

    def _restate(self, chunk: Chunk) -> None:
        """Give "its wings" the predicate in "its head is red, but its wings aren't"."""
        if not self._predicate or not chunk.has_noun:
            return
        group = self._coordinated(chunk)
        if found := elided(self.texts, self.tags, group[0].words[0], chunk.end):
            for subject in self._subjects(chunk) if found.follows else group:
                restated = replace(self._predicate, words=[*self._predicate.words], end=chunk.end, stance=found.stance)
                subject.described_by.append(restated)

    def _described_by(self, chunk: Chunk, gap: range) -> list[Chunk]:
        texts = [self.texts[index] for index in gap]
        kinds = {"ADV" if self.texts[index] == "yet" or self._is_to_be(index) else self.tags[index] for index in gap}
        head = self.texts[chunk.words[-1]]
        material = (head in MATERIALS and "DET" not in kinds) or (head in MEASURES and len(chunk.words) > 1)
        if material and "made" in texts and texts[-1] in ("of", "from"):
            kinds = kinds - {"ED", "PREP"} | {"BE"}
        if (chunk.has_noun and not material) or not self.chunks:
            return []
        if (
            self._described
            and kinds <= {"AND", "COMMA", "NEG", CUE, "ADV", "JOIN"}
            and set(texts) <= _ONE_MORE | FILLERS
        ):
            return self._described
        last = self.chunks[-1]
        if not last.has_noun or self._done != (last.described_by[-1] if last.described_by else last).end:
            return []
        acts = self.tags[chunk.words[0]] == "ING"
        if not gap and not chunk.has_noun:  # "its mouth open", "a girl in a red coat skating"
            placed = last.partner if last.partner and self._opening(last) == last.words[0] else last
            if acts and placed.placing and self.texts[placed.placing.end] in ("in", "with", "on", "wearing"):
                return self._subjects(placed)
            if acts and len(group := self._coordinated(last)) > 1 and not (group[0].placing or group[0].partner):
                return group  # "a man and a woman posing"
            follows = any(self.tags[i] in ("ED", "ING") or self.texts[i] in _STATES for i in chunk.words)
            return [last] if follows or self.texts[chunk.end] in ("from", "with") else []  # "a road wet from rain"
        if kinds == {"ING"} and len(gap) == 1 and texts[0] in _POSES and head not in COLOURS and not material:
            return self._subjects(last)  # "books lying flat"
        if texts == [":"] or ("BE" in kinds and kinds <= _PREDICATE):
            return [last] if "REL" in kinds else self._subjects(last)
        return []

    def _is_to_be(self, position: int) -> bool:
        """The words of "seems to be" before "be"."""
        return self.texts[position : position + 2] == ["to", "be"]

    def _subjects(self, last: Chunk) -> list[Chunk]:
        """What a predicate after `last` is said of: "the wall" in "the wall behind the man is white"."""
        chain = [last]
        while chain[-1].placing and len(chain) < _MAX_WORDS:
            chain.append(chain[-1].placing)
        empty = COLLECTIVES | MEASURES
        things = [each for each in chain if not (self.texts[each.end] == "of" and self.texts[each.words[-1]] in empty)]
        subject = last if chain[-1].is_object or not things else things[-1]
        is_joint = self.texts[self._done] in _PLURAL_VERBS or self.texts[self._opening(subject) - 1] == "nor"
        return self._coordinated(subject) if is_joint else [subject]

    def _opening(self, chunk: Chunk) -> int:
        """The position of its first determiner."""
        position = chunk.words[0]
        while position and self.tags[position - 1] in ("DET", "NUM"):
            position -= 1
        return position

    def _coordinated(self, last: Chunk) -> list[Chunk]:
        """The subjects that end in this one: "the beak, the legs and the feet"."""
        chain = [last]
        while (partner := chain[0].partner) and not (partner.is_object or partner.described_by):
            if len(chain) == _MAX_WORDS:
                break
            chain.insert(0, partner)
        before = self._opening(chain[0]) - 1
        opens_clause = before < 0 or self.tags[before] in ("STOP", "JOIN", "COMMA", "AND", "BE", CUE)
        is_list = self.tags[self._opening(last) - 1] == "AND"
        # After a comma or "and", a list may as well go on from an earlier clause: "it has a tail, a beak and ...".
        goes_on = chain[0].partner is not None and not chain[0].partner.described_by
        if opens_clause and is_list and not goes_on:
            return chain
        return chain[-2:] if self._opening(last) == last.words[0] else [last]

    def _relate(self, chunk: Chunk, gap: range) -> None:
        kinds = {self.tags[index] for index in gap} - {"DET", "NUM", "ADV"}
        last = self.chunks[-1] if self.chunks else None
        chunk.is_object = not kinds.isdisjoint(_VERBS) and not kinds & {"STOP", "JOIN", "AND", "COMMA"}
        if last is None or not last.has_noun or not chunk.has_noun:
            return
        if kinds and kinds <= {"PREP", "ED", "ING"}:
            chunk.placing = last
        elif kinds == {"POSS"}:
            chunk.placing, chunk.is_object = last.placing, last.is_object
        elif kinds and kinds <= {"AND", "COMMA"}:
            chunk.partner = last
            if all(self.tags[index] in kinds for index in gap):
                chunk.shared = self._shared_adjectives(last, chunk)

    def _shared_adjectives(self, last: Chunk, chunk: Chunk) -> list[int]:
        """A bare singular shares the article before it, and so its colour. Not so "a red bus and people"."""
        bare = len(chunk.words) == 1 and not self._is_subject(chunk) and chunk.words[0] not in self.stances
        if not bare or last.described_by or self.texts[chunk.end] == "of" or self.texts[chunk.words[0]] in _UNCOUNTED:
            return []
        adjectives = [index for index in last.words if self.tags[index] not in NOUNS]
        before = last.words[0] - 1
        owned = self.tags[before] == "HAVE" or (self.tags[before] == "DET" and self.tags[before - 1] == "HAVE")
        articled = self.texts[before] in ("a", "an") and self.tags[chunk.words[0]] == "N"
        coloured = bool(adjectives) and self.texts[adjectives[-1]] in COLOURS and len(last.words) == len(adjectives) + 1
        return last.shared or (adjectives if (owned or articled) and coloured else [])

    def _is_subject(self, chunk: Chunk) -> bool:
        return self.tags[chunk.end] in ("BE", "HAVE", "AUX", "V", "VS", "ING", "REL")
