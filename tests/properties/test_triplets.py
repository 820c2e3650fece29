from hypothesis import given
from hypothesis import strategies as st

from conceptlens.celf.labelling.triplets import parse_triplets
from tests.properties.seeded import seeded

PHRASES = st.lists(st.sampled_from(["red", "crown", "long-tail", "café", "3"]), min_size=1, max_size=3).map(" ".join)


@seeded(100)
@given(
    facts=st.lists(st.tuples(PHRASES, st.booleans(), PHRASES), min_size=1, max_size=4),
    form=st.sampled_from(["({}, {}, {})", "[{},{},{}]", '("{}", "{}", "{}")', "( '{}' ,\n'{}', '{}' )"]),
    between=st.sampled_from([";", ", ", "\n- ", "\n2. "]),
    around=st.sampled_from(["{}", "[{}]", "Sure (as asked), here it is:\n```\n{}\n```"]),
    spelling=st.sampled_from([str.lower, str.upper, lambda phrase: phrase.replace(" ", "_")]),
)
def test_every_layout_gives_the_same_phrases_and_keeps_negations(facts, form, between, around, spelling):
    triplets = (
        form.format(spelling(head), "has no" if denied else "has", spelling(tail)) for head, denied, tail in facts
    )
    phrases = [phrase for head, denied, tail in facts for phrase in (head, f"no {tail}" if denied else tail)]
    assert parse_triplets(around.format(between.join(triplets))) == list(dict.fromkeys(phrases))


@seeded(150)
@given(
    st.lists(st.sampled_from([*"()[],,;' \n", " is ", " not ", " None ", " object ", " owl "]) | st.text(max_size=2))
)
def test_any_answer_gives_clean_phrases_that_it_holds_or_is_malformed(pieces):
    answer = "".join(pieces)
    for text in (answer, f"({answer}, is, {answer})"):
        phrases = parse_triplets(text) or []
        assert len(set(phrases)) == len(phrases)
        for phrase in phrases:
            assert phrase == " ".join(phrase.lower().split()) != ""
            spelt_out = text.lower().replace("w/o", "without").replace("w/", "with").replace("n't", "not")
            assert all(
                word in spelt_out or word in text.lower() for word in set(phrase.split()) - {"no"} if word.isascii()
            )
