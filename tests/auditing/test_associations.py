from itertools import combinations, product

import numpy as np
import pytest
import torch
from scipy.stats import binomtest, fisher_exact

from conceptlens.auditing.associations import failures, hidden
from conceptlens.auditing.cases import Case, Evidence
from conceptlens.auditing.merging import merged
from conceptlens.data import Sample
from conceptlens.data.predictions import Answer
from conceptlens.measures.association import compare, wilson


def evidence(labels, wrong, present, judged=None):
    judged = np.ones(len(labels), bool) if judged is None else judged
    cases = [
        Case(Sample(""), str(label), bool(asked), Answer("other" if miss else str(label)))
        for label, miss, asked in zip(labels, wrong, judged, strict=True)
    ]
    return Evidence(cases, [f"c{at}" for at in range(present.shape[1])], present.astype(float), present)


def test_one_stratum_is_fishers_test_with_newcombes_interval():
    group, hit = np.arange(150)[:, None] < 70, np.r_[np.arange(70) < 56, np.arange(80) < 48][:, None]
    for result in (compare(group, hit), compare(group, hit, np.zeros(150))):
        assert result.p[0] == pytest.approx(fisher_exact([[56, 14], [48, 32]], "greater").pvalue)
        assert (result.low[0], result.high[0]) == pytest.approx((0.0524, 0.3339), abs=1e-4)  # Newcombe, 1998
    assert wilson(np.array(3), np.array(11)) == pytest.approx(tuple(binomtest(3, 11).proportion_ci(method="wilson")))


def test_the_stratified_test_counts_the_ways_to_deal_each_stratums_hits():
    group, hit = np.tile(np.arange(9) < 4, 2), np.array([1, 1, 1, 0, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 1], bool)
    ways = [group[[*one, *two]].sum() for one, two in product(combinations(range(9), 4), combinations(range(9, 18), 3))]
    assert compare(group[:, None], hit[:, None], np.arange(18) // 9).p[0] == pytest.approx(np.mean(np.array(ways) >= 5))


def test_errors_dealt_at_random_give_no_findings():
    alarms = 0
    for random in map(np.random.default_rng, range(60)):
        labels, present = random.integers(0, 4, 300), random.random((300, 40)) < random.uniform(0.05, 0.7, 40)
        alarms += bool(failures(evidence(labels, random.random(300) < 0.3, present))[0])
    assert alarms <= 2


def test_a_hard_class_does_not_make_its_concepts_findings():
    random = np.random.default_rng(0)
    labels = random.integers(0, 3, 900)
    present = (random.random(900) < np.where(labels == 0, 0.9, 0.1))[:, None]
    found, tests = failures(evidence(labels, random.random(900) < np.where(labels == 0, 0.7, 0.1), present))
    assert tests and not found


@pytest.mark.parametrize(("classes", "expected"), [([0, 1, 2, 3], None), ([2], "2")])
def test_a_planted_cause_is_found_where_it_is(classes, expected):
    random = np.random.default_rng(1)
    labels, present = random.integers(0, 4, 600), random.random((600, 30)) < 0.4
    wrong = random.random(600) < np.where(~present[:, 7] & np.isin(labels, classes), 0.7, 0.1)
    found, _ = failures(evidence(labels, wrong, present))
    found, false = (
        [f for f in found if (f.concept, f.condition) == ("c7", "absent")],
        [f for f in found if f.concept != "c7"],
    )
    assert len(false) <= 1
    assert {each.label for each in found} == ({expected} if expected else {None, *"0123"})
    assert all(each.low < 0.6 < each.high for each in found)


def test_what_draws_other_classes_to_one_is_a_finding_of_that_class():
    random = np.random.default_rng(3)
    labels, present = random.integers(0, 4, 400), random.random((400, 10)) < 0.3
    answers = np.where(present[:, 2] & (random.random(400) < 0.6), 0, labels)
    cases = [Case(Sample(""), str(label), True, Answer(str(said))) for label, said in zip(labels, answers, strict=True)]
    found, _ = failures(Evidence(cases, list("abcdefghij"), present.astype(float), present))
    [lure] = [each for each in found if each.condition == "lure"]
    assert (lure.label, lure.concept, lure.other_share) == ("0", "c", 0)
    assert lure.photos == (present[:, 2] & (labels != 0)).sum()


def test_only_what_goes_with_a_label_in_training_alone_is_hidden():
    labels, judged = np.arange(200) % 2, np.arange(200) >= 100
    shortcut, honest, everywhere = (labels == 0) & ~judged, labels == 0, ~judged
    found = hidden(evidence(labels, np.zeros(200), np.stack([shortcut, honest, everywhere], 1), judged))
    assert [(each.label, each.concept, each.share, each.other_share) for each in found] == [("0", "c0", 1, 0)]


def test_a_concept_is_merged_into_a_wider_one_unless_it_makes_a_difference_there():
    random = np.random.default_rng(2)
    wide = random.random(2000) < 0.5
    idle, worse = (wide & (random.random(2000) < share) for share in (0.4, 0.2))
    wrong = random.random(2000) < np.where(worse, 0.75, np.where(wide, 0.6, 0.05))
    photos = evidence(np.zeros(2000), wrong, np.stack([wide, idle, worse], 1))
    found = merged(failures(photos)[0], photos, torch.eye(3))
    assert [(each.concept, each.also) for each in found] == [("c0", ["c1"]), ("c2", [])]
