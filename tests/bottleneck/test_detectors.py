"""What detectors learn, and from which words."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from sklearn.metrics import roc_auc_score

from conceptlens.bottleneck.concepts import bare_parts, unreadable
from conceptlens.bottleneck.ood import fit_ood_detector
from conceptlens.celf.lists import listed_vocabulary
from conceptlens.celf.vagueness import is_vague
from conceptlens.celf.vocabulary import mention_counts
from conceptlens.localization.learning.detectors import fit_detectors, sibling_groups
from conceptlens.localization.learning.learner import Learner
from conceptlens.localization.learning.weak_labels import WeakLabels
from conceptlens.measures.reasons import reason_figures
from modeling_localizer.concept_grammar import parse_concept
from modeling_localizer.concept_parser import ParsedConcepts

NAMES = ["seen", "random", "never said"]


def draws(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def fitted_on(embeddings, truth, learnt, names=NAMES, probabilities=None):
    rows = torch.arange(len(embeddings)) < learnt
    said = WeakLabels(rows.nonzero()[:, 0], [dict.fromkeys(row.nonzero()[:, 0].tolist(), 1.0) for row in truth[rows]])
    probabilities = (
        draws(len(rows), len(names), 1, seed=2).sigmoid().expand(-1, -1, 2) if probabilities is None else probabilities
    )
    texts = 0.01 * draws(len(names), embeddings.shape[1], seed=3)
    concepts = replace(ParsedConcepts.literal(texts), parses=list(map(parse_concept, names)))
    learner = Learner(embeddings, rows, [embeddings.shape[1], 0])
    return *fit_detectors(probabilities.log(), learner, concepts, said), probabilities.log()


def test_a_detector_learns_what_is_there_and_cannot_memorise_what_is_not():
    embeddings = draws(500, 120)
    truth = torch.stack([embeddings[:, 0] > 0, draws(500, seed=1) > 0, torch.zeros(500, dtype=torch.bool)], 1)
    detectors, probabilities, cues = fitted_on(embeddings, truth, 250)
    for rows in (slice(250), slice(250, None)):
        assert roc_auc_score(truth[rows, 0], probabilities[rows, 0]) > 0.85
        assert roc_auc_score(truth[rows, 1], probabilities[rows, 1]) == pytest.approx(0.5, abs=0.12)
    torch.testing.assert_close(detectors(cues, embeddings)[250:], probabilities[250:], atol=1e-4, rtol=0)
    changed, _, _ = fitted_on(torch.cat([embeddings[:250], draws(250, 120, seed=9)]), truth, 250)
    torch.testing.assert_close(changed.state_dict(), detectors.state_dict())


def test_features_beyond_the_embedding_serve_only_concepts_that_gain_from_them():
    features = draws(400, 220)
    targets = (features[:, [0, 100]] > 0).float()
    directions = (
        Learner(features, torch.ones(400, dtype=torch.bool), [20, 200]).regress(torch.arange(400), targets).directions
    )
    assert directions.abs().argmax(1).tolist() == [0, 100]
    assert not directions[0, 20:].any()


def test_a_colour_needs_its_thing_unless_the_backbone_never_sees_that():
    car = torch.where(torch.arange(100) % 2 == 0, 0.9, 0.002)
    things = torch.stack([car, torch.full((100,), 0.01)], 1)
    probabilities = torch.stack([0.99 * things, things], -1)
    detectors, _, cues = fitted_on(
        torch.zeros(100, 4), torch.zeros(100, 2), 100, ["red car", "red nape"], probabilities
    )
    assert (detectors(cues, torch.zeros(100, 4))[:2] > 0.5).tolist() == [[True, True], [False, True]]


def test_rivals_describe_the_same_thing():
    names = ["red crown", "hooked bill", "dark blue crowns", "water", "orange bill", "no crown", "long tail"]
    assert sibling_groups(list(map(parse_concept, names))) == [[0, 2], [1, 4]]


def test_captions_say_the_users_concepts_in_their_own_words():
    vocabulary = listed_vocabulary(["Grey wing", "wing", "white eye", "red"])
    phrases = [
        ["long gray wings", "grey wing"],
        ["white eye ring", "no grey wings"],
        ["black and white eyes", "red bill"],
    ]
    expected = [{"Grey wing": 2, "wing": 2}, {"Grey wing": -1}, {"white eye": 1, "red": 1}]
    assert mention_counts(phrases, vocabulary) == list(map(Counter, expected))


def test_words_that_say_nothing_alone():
    words = ["larger", "Biggest", "long", "surrounded", "areas", "go", "striped", "litter", "rose", "larger wings"]
    assert [word for word in words if is_vague(word, listed=False)] == words[:6]
    assert [word for word in words if is_vague(word, listed=True)] == words[:2]


def test_a_bare_name_stays_where_it_tells_photos_apart():
    concepts = ["wings", "red wing", "long wings", "car", "red car", "old car", "water"]
    assert bare_parts(concepts, {"wings": {"auc": 0.7}, "car": {"auc": 0.95}}) == ["wings"]


def test_a_poor_concept_is_left_out_once_even_if_it_is_the_last():
    checks = {name: {"weak": True, "auc": 0.5} for name in "abc"}
    assert unreadable([*"abc"], checks, ["a"]) == {"vague": ["a"], "bare": [], "weak": ["b", "c"]}


def test_few_photos_of_the_same_kind_are_unfamiliar():
    basis = draws(5, 64)
    same, other = (
        draws(800, 5, seed=1) @ axes + 0.1 * draws(800, 64, seed=2) for axes in (basis, draws(5, 64, seed=3))
    )
    ood_detector = fit_ood_detector(same[:200], [torch.arange(200) % 5 == fold for fold in range(5)])
    assert ood_detector(same[200:]).float().mean() < 0.05
    assert ood_detector(other).float().mean() > 0.98


def test_reasons_are_judged_beside_chance():
    figures = reason_figures([["a", "b"], ["a", "x"], [], ["b"]], [{"a"}, {"a"}, {"a"}, {"b"}], {"a", "b"})
    assert figures == {"images": 4, "per_photo": 1.25, "judged": 4, "true": 0.75, "chance": 0.5}
