"""Which concepts of a list each photo's captions affirm or deny."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

from conceptlens.celf.labelling.things import head, is_imitation, thing_and_description
from conceptlens.celf.vocabulary.entries import Vocabulary
from conceptlens.celf.vocabulary.meaning import PhraseSemantics, phrase_key
from conceptlens.celf.vocabulary.synonyms import hypernyms
from modeling_celf.words import without_negation
from modeling_common.lexicon import COLOURS, MATERIALS


class _Matcher:
    """Finds the entries of a vocabulary that a phrase affirms or denies."""

    def __init__(self, vocabulary: Vocabulary, phrases: Sequence[Sequence[str]]) -> None:
        self.vocabulary = vocabulary
        self.by_word: dict[str, list[tuple[str, frozenset[str], str | None]]] = defaultdict(list)
        for entry in vocabulary:
            if entry.members and not entry.thing and COLOURS.isdisjoint(entry.name.split()):
                continue  # the captions' own "large" is said of their subject, and not by a "large beak"
            # A member is another name if it has as many words: "orange beak", but not "bill" or "long orange bill".
            alike = (member for member in entry.members if len(phrase_key(member)) == len(phrase_key(entry.name)))
            for phrase in dict.fromkeys([entry.name, *alike]):
                for word in phrase_key(phrase):
                    self.by_word[word].append((entry.name, phrase_key(phrase), head(phrase)))
        things = Counter(filter(None, (head(phrase) for found in phrases for phrase in dict.fromkeys(found))))
        self.bare = {name.lower(): name for name in vocabulary.names if head(name) == name.lower()}
        self.hypernyms = hypernyms(things, self.bare, PhraseSemantics(vocabulary.encoder))

    def _listed(self, phrase: str) -> set[str]:
        return {name} if (name := self.vocabulary.look_up(phrase)[0]) else set()

    def affirmed(self, phrase: str) -> set[str]:
        """The entry that lists it, those whose words it holds, and those that its thing is a kind of.

        "long gray wings" says "grey wing", "wing" and "grey". But "white eye ring" says no "white eye", and
        "toy car" no "car".
        """
        held, noun = phrase_key(phrase), head(phrase)
        ends = phrase_key(phrase.split()[-1]) | phrase_key(noun or phrase.split()[-1])
        inside = {
            name
            for word in held
            for name, words, thing in self.by_word.get(word, ())
            if words <= held and (ends & words or (len(words) == 1 and (thing is None or thing in MATERIALS)))
        }
        inside |= {self.bare[name] for name in self.hypernyms.get(noun or "", ())}
        if is_imitation(phrase):
            inside = {name for name in inside if is_imitation(name) or not head(name)}
        return self._listed(phrase) | inside

    def denied(self, concept: str) -> set[str]:
        """The other way round: "no cat" also denies "black cat", but "no black cat" leaves "cat" open."""
        held, noun = phrase_key(concept), head(concept)
        holding = self.by_word.get(min(held), ()) if noun else ()
        narrower = {name for name, words, thing in holding if held <= words and thing and phrase_key(thing) <= held}
        narrower = {name for name in narrower if is_imitation(concept) or not is_imitation(name)}
        name = self.vocabulary.look_up(concept)[0]
        lists_it = name and (thing_and_description(name)[1] or not thing_and_description(concept)[1])
        return narrower | ({name} if name and lists_it else set())


def annotation_counts(names: Sequence[Sequence[str]], vocabulary: Vocabulary) -> list[dict[str, float]]:
    """An annotation names its concept, and no other."""
    return [{name: 1.0 for name, present in map(vocabulary.look_up, found) if name and present} for found in names]


def mention_counts(phrases: Sequence[Sequence[str]], vocabulary: Vocabulary) -> list[Counter[str]]:
    """For each photo, how many of its phrases affirm each concept; where none does, minus those that deny it."""
    matcher = _Matcher(vocabulary, phrases)

    @cache
    def said(phrase: str) -> tuple[set[str], set[str]]:
        (concept, negated), (name, affirmed) = without_negation(phrase), vocabulary.look_up(phrase)
        if not concept or not negated:
            return matcher.affirmed(concept) if concept else set(), set()
        return {name} if name and affirmed else set(), matcher.denied(concept)  # a list may hold "no entry sign"

    counts = []
    for found in phrases:
        stances = list(map(said, found))
        yes = Counter(name for affirmed, _ in stances for name in sorted(affirmed))
        no = Counter(name for _, denied in stances for name in sorted(denied))
        counts.append(Counter({**{name: -count for name, count in no.items()}, **yes}))
    return counts
