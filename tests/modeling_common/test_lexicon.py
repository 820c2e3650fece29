"""The lemmatiser, and the words on which the grammars of captions and of typed concepts must agree."""

import pytest

from conceptlens import default_labeller
from conceptlens.celf.lists import listed_vocabulary
from conceptlens.celf.vocabulary import mention_counts
from conceptlens.english import english_lexicon, lemma, lemma_line
from modeling_celf.words import without_negation
from modeling_common.lexicon import BASIC_ATTRIBUTE, COLOURS, MATERIALS
from modeling_localizer.concept_grammar import parse_concept, remark
from modeling_localizer.concept_parser import taught_name

INFLECTED = (
    "flips/flip flipped/flip tiled/tile capped/cap caped/cape striped/stripe speckled/speckle lying/lie bellies/belly "
    "pies/pie boxes/box buses/bus horses/horse bites/bite stares/stare potatoes/potato shoes/shoe knives/knife men/man "
    "feet/foot leaves/leaf nuclei/nucleus vacuoles/vacuole tarsuses/tarsus buildings/building horizontally/horizontal"
)
UNINFLECTED = "mane cube belly cape kite glasses shorts building crossing ground rose red bed moss iris species rugged"


@pytest.mark.parametrize(("form", "base"), [pair.split("/") for pair in INFLECTED.split()])
def test_an_inflection_is_undone(form, base):
    assert lemma(form) == lemma(base) == base


@pytest.mark.parametrize("word", UNINFLECTED.split())
def test_a_word_that_only_looks_inflected_stays(word):
    assert lemma(word) == word


def test_no_two_singular_nouns_share_a_lemma():
    nouns = [word for word, tag in english_lexicon().items() if tag == "N" and not word.endswith("s")]
    assert {word for word in nouns if lemma(word) != word} <= {"people", "bacteria", "mice", "lice", "oxen", "feet"}
    assert lemma_line("Long-Striped wings") == " long stripe wing "


@pytest.mark.pretrained
def test_a_phrase_mentions_no_concept_that_only_shares_its_letters():
    vocabulary = listed_vocabulary(["man", "cub", "bell", "glass", "red cap", "mane", "belly"])
    counts = mention_counts(
        [["long mane", "ice cube", "white bellies", "glasses", "red cape"], ["red caps"]], vocabulary
    )
    assert list(map(sorted, counts)) == [["belly", "mane"], ["red cap"]]


@pytest.mark.parametrize("sign", ["no parking sign", "no entry signs", "No smoking sign", "do not enter sign"])
def test_what_a_sign_says_denies_nothing_in_either_grammar(sign):
    [phrases] = default_labeller()([f"There is a street with {sign}."])
    assert phrases and not any(without_negation(phrase)[1] for phrase in [*phrases, sign])
    assert not parse_concept(sign).negated and not parse_concept(f"street with {sign}").negated
    assert remark(sign) == ""
    assert [phrase.text for phrase in parse_concept(f"street without a {sign}").negated] == [sign]


@pytest.mark.parametrize("word", sorted((COLOURS | MATERIALS) & BASIC_ATTRIBUTE.keys()))
def test_a_captions_colour_or_material_is_checked_in_a_concept(word):
    assert default_labeller()([f"The table is {word}."]) == [[f"{word} table"]]
    [phrase] = parse_concept(f"{word} table").affirmed
    assert (phrase.thing, phrase.attributes) == ("table", (BASIC_ATTRIBUTE[word],))


@pytest.mark.parametrize(
    ("concept", "attributes"), [("wood table", ("wooden",)), ("silver car", ("grey",)), ("olive tree", ())]
)
def test_attributes_are_checked_as_their_basic_word(concept, attributes):
    assert parse_concept(concept).subject.attributes == attributes


@pytest.mark.parametrize(
    ("text", "name"),
    [("long beaks", "beak"), ("feet", "foot"), ("wing", "wings"), ("glasses", None), ("eye rings", "Eye_Ring"),
     ("ring", "ring"), ("spring", None)],
)  # fmt: skip
def test_a_taught_name_answers_in_either_number(text, name):
    assert taught_name(text, ["beak", "foot", "wings", "glass", "ring", "Eye_Ring"]) == name
