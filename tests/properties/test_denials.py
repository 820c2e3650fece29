"""Sentences are built from a small grammar, so what each affirms and denies is known."""

from hypothesis import given
from hypothesis import strategies as st

from conceptlens import default_labeller
from conceptlens.celf.lists import listed_vocabulary
from conceptlens.celf.vocabulary.meaning import phrase_key
from modeling_celf.words import without_negation
from tests.properties.seeded import seeded

THINGS = ["goat", "lamb", "tractor", "fence", "kettle", "wagon", "ladder", "basket", "pigeon", "lamp", "helmet", "door"]
QUALITIES = ["red", "green", "yellow", "wet", "rusty", "small", "dirty", "empty"]
# A sentence, what it affirms, and what it denies. a, b and c are things, and q is a quality.
FORMS = [
    ("the {a} is {q}", "{q} {a}", ""),
    ("the {a} is{nt} {q}", "", "{q} {a}"),
    ("the {a}s were{nt} {q}", "", "{q} {a}s"),
    ("the {a} is anything but {q}", "", "{q} {a}"),
    ("the {a} is far from {q}", "", "{q} {a}"),
    ("the {a} is no longer {q}", "", "{q} {a}"),
    ("the {a} and the {b} are {q}", "{q} {a}, {q} {b}", ""),
    ("the {a} and the {b} are{nt} {q}", "", "{q} {a}, {q} {b}"),
    ("its {a}, its {b} and its {c} are{nt} {q}", "", "{q} {a}, {q} {b}, {q} {c}"),
    ("neither the {a} nor the {b} is {q}", "", "{q} {a}, {q} {b}"),
    ("neither the {a} nor the {b} has a {c}", "{a}, {b}", "{c}"),
    ("there is neither a {a} nor a {b}", "", "{a}, {b}"),
    ("none of the {a}s are {q}", "", "{q} {a}s"),
    ("the {a} is {q}, but the {b} is{nt}", "{q} {a}", "{q} {b}"),
    ("the {a} is {q} but the {b} and the {c} are{nt}", "{q} {a}", "{q} {b}, {q} {c}"),
    ("the {a} is {q}, but not the {b}", "{q} {a}", "{q} {b}"),
    ("the {a} is{nt} {q}, but the {b} is", "{q} {b}", "{q} {a}"),
    ("the {a} is{nt} {q}, nor is the {b}", "", "{q} {a}, {q} {b}"),
    ("the {a} is {q} and so is the {b}", "{q} {a}, {q} {b}", ""),
    ("the {a} does{nt} have a {q} {b}", "{a}", "{q} {b}"),
    ("the {a}s do{nt} have any {b}s or {c}s", "{a}s", "{b}s, {c}s"),
    ("there is{nt} a {a} near the {b}", "{b}", "{a}"),
    ("we could{nt} see any {a}s", "", "{a}s"),
    ("a {a} without a {b}", "{a}", "{b}"),
    ("a {a} minus the {q} {b}", "{a}", "{q} {b}"),
    ("a {a} with everything but {b}s", "{a}", "{b}s"),
    ("the {a} is{nt} pulling the {b}", "{a}, {b}", "pulling {b}"),
    ("the {a} is{nt} on the {b}", "{a}, {b}", ""),
    ("the {a} is on", "{a} on", ""),
    ("the {a}s are{nt} on", "", "{a}s on"),
    ("no one is on the {a}", "{a}", "people"),
    ("nobody is wearing a {a}", "", "{a}"),
]


@st.composite
def captions(draw):
    things, sentences, known = iter(draw(st.permutations(THINGS))), [], {}
    for sentence, affirmed, denied in draw(st.lists(st.sampled_from(FORMS), min_size=1, max_size=3)):
        words = {slot: next(things) for slot in "abc"} | {"q": draw(st.sampled_from(QUALITIES))}
        words["nt"] = draw(st.sampled_from([" not", "n't", "n\u2019t", "nt", " n't", "n t"]))
        sentences.append(sentence.format(**words).capitalize())
        for concepts, is_denied in ((affirmed, False), (denied, True)):
            known |= dict.fromkeys(filter(None, concepts.format(**words).split(", ")), is_denied)
    spelt = draw(st.sampled_from([str, str.lower, str.upper]))
    return spelt(". ".join(sentences) + draw(st.sampled_from(["", ".", " .", "!"]))), known


@seeded(800)
@given(captions())
def test_a_caption_affirms_and_denies_exactly_what_it_was_built_to(built):
    caption, known = built
    assert set(map(without_negation, default_labeller()([caption])[0])) == set(known.items())


@seeded(100)
@given(st.lists(st.sampled_from(THINGS), min_size=2, max_size=5, unique=True), st.data())
def test_tags_between_spaces_are_separate_concepts(things, data):
    openings = [data.draw(st.sampled_from(QUALITIES)) + "_"]
    openings += [data.draw(st.sampled_from(["", "no_", "red_", "wet_"])) for _ in things[1:]]
    tags = data.draw(st.permutations([opening + thing for opening, thing in zip(openings, things, strict=True)]))
    assert default_labeller()([" ".join(tags)]) == [[tag.replace("_", " ") for tag in tags]]


def test_a_state_is_another_concept_than_its_thing():
    assert len({phrase_key(phrase) for phrase in ("lamps", "lamps on", "lamps off")}) == 3
    assert listed_vocabulary(["lamps", "lamps on"]).look_up("no lamps on") == ("lamps on", False)
