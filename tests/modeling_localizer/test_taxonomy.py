import re
from collections import Counter

import pytest

from conceptlens.localization.words import built_in_lines, kind_of
from modeling_localizer.concept_parser import taught_name
from modeling_localizer.taxonomy import read_taxonomy

WORDS = read_taxonomy(built_in_lines())


def related(word, field):
    return {WORDS.words[number] for number in getattr(WORDS.relatives(WORDS.number(word)), field)}


def test_a_sibling_is_neither_broader_nor_narrower_nor_equal_nor_a_whole():
    assert {"dog", "puppy", "tiger", "sparrow"} <= related("cat", "siblings")
    assert not {"animal", "pet", "mammal", "cat", "kitten", "tabby cat", "sofa", "paw"} & related("cat", "siblings")
    assert related("poodle", "siblings") - related("dog", "siblings") >= {"husky", "beagle"}
    assert "puppy" not in related("poodle", "siblings")
    assert related("animal", "siblings") == related("paw", "siblings") == related("wheel", "siblings") == set()


def test_only_a_narrower_word_speaks_for_another():
    assert {"puppy", "poodle"} <= related("dog", "narrower")
    assert related("puppy", "narrower") == set()


def test_siblings_are_mutual_and_each_word_has_one_place():
    for number in range(len(WORDS.words)):
        assert all(number in WORDS.relatives(other).siblings for other in WORDS.relatives(number).siblings[::25])
    lines = built_in_lines()[built_in_lines().index("[taxonomy]") + 1 :]
    kinds = Counter(word for line in lines for word in re.split(r" \| |, ", line.partition(": ")[2]))
    assert max(kinds.values()) == 1


@pytest.mark.parametrize(
    ("text", "word"),
    [("Dogs", "dog"), ("a dog", "dog"), ("hot_dog", "hot dog"), ("mice", "mouse"), ("suv", "SUV"), ("grape", "grapes")],
)
def test_a_word_is_found_as_it_is_typed(text, word):
    assert WORDS.words[WORDS.number(text)] == word


@pytest.mark.parametrize(
    ("seen", "asked", "said"),
    [
        ("Siamese cat", "dog", "that is a cat"),
        ("kitten", "tiger", "that is a cat"),
        ("kitten", "bird", "that is a cat"),
        ("husky", "poodle", "that is a husky"),
        ("airliner", "bus", "that is an airplane"),
        ("skis", "snowboard", "those are skis"),
        ("broccoli", "carrot", "that is broccoli"),
        ("unicycle", "bicycle", "that is a unicycle"),
    ],
)
def test_what_was_seen_is_named_plainly(seen, asked, said):
    assert WORDS.pointed_at(WORDS.plain_name(WORDS.number(seen), WORDS.number(asked)), is_sure=True) == said


def test_a_word_of_the_taxonomy_alone_is_not_one_of_discovery():
    assert (kind_of("mammal"), kind_of("Dog")) == (None, "thing")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("legs", "leg"),
        ("the dog", "dog"),
        ("long leg", "leg"),
        ("broken nose", "nose"),
        ("olive leg", "leg"),
        ("table leg", None),
        ("horse's leg", None),
        ("hot dog", None),
        ("hot dogs", None),
        ("prairie dog", None),
        ("airplane nose", None),
        ("dog bed", None),
    ],
)
def test_a_taught_name_captures_only_what_it_means(text, name):
    assert taught_name(text, ["leg", "dog", "nose"], WORDS) == name
