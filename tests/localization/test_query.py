from itertools import product

import pytest
import torch

from conceptlens import InputError
from conceptlens.localization.query import parse_query


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("water AND NOT boat", "water AND NOT boat"),
        ("water and not boat", "water AND NOT boat"),
        ("water NOT boat", "water AND NOT boat"),
        *(
            (f"water {but} boat", "water AND NOT boat")
            for but in ("but not", "BUT NO", "except for", "without", "minus")
        ),
        ("(lake or sea), but not (boat)", "(lake OR sea) AND NOT boat"),
        ("anything but water", "NOT water"),
        ('"man without hat" OR butter', '"man without hat" OR butter'),
        ("water&&!boat", "water AND NOT boat"),
        (" tennis  court\tOR\u00a0car AND road", "tennis court OR (car AND road)"),
        ("[cat | dog] AND NOT(sofa)", "(cat OR dog) AND NOT sofa"),
        ("black and white dog AND ball", "black and white dog AND ball"),
        ("red AND white", "red AND white"),
        ('“fish and chips” OR "no entry" sign', '“fish and chips” OR "no entry" sign'),
        ("android or notebook", "android OR notebook"),
        ("child's drawing OR 猫", "child's drawing OR 猫"),
    ],
)
def test_a_query_is_read_as_it_was_meant(typed, read):
    assert str(parse_query(typed)) == read


@pytest.mark.parametrize(
    ("typed", "fault"),
    [
        (" ", "it is empty"),
        ("water AND", "missing at its end"),
        ("OR water", "missing before 'OR'"),
        ("water AND OR boat", "missing before 'OR'"),
        ("(water OR boat", "not closed"),
        ("water)", "closes no bracket"),
        ("(water]", "closes no bracket"),
        ("()", r"missing before '\)'"),
        ("water (boat)", "AND or OR is missing"),
        ('"water" "boat"', "AND or OR is missing"),
        ('"water AND boat', "quotation mark"),
        ('"" OR boat', "is no concept"),
        ("photos/a.PNG", "right path alone"),
        ("water, boat", "could mean AND or OR"),
        ("water -boat", "write NOT"),
        ("(" * 5000, "more than 200"),
    ],
)
def test_a_broken_query_names_its_fault(typed, fault):
    with pytest.raises(InputError, match=fault):
        parse_query(typed)


@pytest.mark.parametrize(
    "text", ["a and not b", "a or b and c", "not (a or b) or c", "a and not a", "a and b or a and c"]
)
def test_the_probability_is_that_of_the_cases_in_which_it_holds(text):
    probabilities, expected = {"a": 0.9, "b": 0.3, "c": 0.6}, 0.0
    for case in product((True, False), repeat=3):
        weight = torch.tensor(
            [p if there else 1 - p for p, there in zip(probabilities.values(), case, strict=True)]
        ).prod()
        expected += float(weight) * eval(text, dict(zip(probabilities, case, strict=True)))
    found = parse_query(text).probability({name: torch.tensor([p]) for name, p in probabilities.items()})
    assert float(found) == pytest.approx(expected, abs=1e-6)
