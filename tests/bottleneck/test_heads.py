from functools import partial

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from conceptlens.bottleneck import heads
from conceptlens.bottleneck.additive import Additive
from conceptlens.bottleneck.concepts import concept_checks, naming_a_class
from conceptlens.bottleneck.heads import Task
from conceptlens.bottleneck.selection import select_concepts
from conceptlens.bottleneck.validation import choose_head, signed_heads, validation_folds
from conceptlens.data import Sample
from conceptlens.localization.learning.weak_labels import WeakLabels
from conceptlens.measures.classification import classification_figures


def blobs(counts, separation=1.5, width=12, seed=0):
    """Class c raises feature c; all features share one noise."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.repeat_interleave(torch.tensor(counts))
    noise = torch.randn(len(labels), width + 1, generator=generator)
    features = noise[:, 1:] + 0.5 * noise[:, :1] + separation * torch.eye(width)[labels]
    return Task(features, torch.eye(len(counts))[labels], False), labels


def chosen(task, **options):
    rows = len(task.targets)
    return choose_head(
        task,
        validation_folds(task.targets, [False] * rows, list(map(str, range(rows)))),
        partial(signed_heads, **options),
    )


def test_the_dense_heads_equal_scikit_learns():
    task, labels = blobs([60, 30, 10])
    theirs = LogisticRegression(C=1 / (0.01 * 100), class_weight="balanced", tol=1e-8).fit(task.features, labels)
    ours = heads.logistic(task, 0.01)(task.features).softmax(1)
    np.testing.assert_allclose(ours, theirs.predict_proba(task.features), atol=2e-3)

    task, labels = blobs([40, 40, 40])
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2).fit(task.features, labels)
    ours = heads.discriminant(task, 0.2, reweightings=0)(task.features).softmax(1)
    np.testing.assert_allclose(ours, theirs.predict_proba(task.features), atol=1e-4)


def test_wild_photos_hardly_move_the_discriminant():
    task, _ = blobs([60, 60])
    test, labels = blobs([500, 500], seed=1)
    task.features[:3, :2] += torch.tensor([-20.0, 20.0])
    plain, robust = ((heads.discriminant(task, 0.02, n)(test.features).argmax(1) == labels).sum() for n in (0, 2))
    assert robust > plain + 100


def test_selection_finds_each_classs_own_concept():
    task, _ = blobs([200] * 6, width=30)
    assert select_concepts(task, 1).nonzero().tolist() == [[index, index] for index in range(6)]
    assert select_concepts(task, 7).sum(1).tolist() == [7] * 6
    assert select_concepts(task, 99).all()


def test_a_class_adds_up_only_concepts_that_it_has():
    task, labels = blobs([80] * 4, separation=4)
    probabilities = (task.features - 2).sigmoid()
    probabilities[:, 4] = probabilities[:, 0]  # a copy that is barred
    means, trust = probabilities.mean(0), torch.ones(4, 12).index_fill(1, torch.tensor([4]), 0)
    centred = Task(probabilities - means, task.targets, False)
    for head in Additive(means, trust, 2)(centred).values():
        assert head.weight.min() == head.weight[:, 4].max() == 0
        assert head.weight.count_nonzero(1).max() <= 2
        assert head.weight.argmax(1).tolist() == [0, 1, 2, 3]
        assert (head(centred.features).argmax(1) == labels).float().mean() > 0.95


def test_very_many_concepts_need_no_covariance(monkeypatch):
    monkeypatch.setattr(heads, "_gaussian", None)
    task, labels = blobs([10, 10], separation=30, width=4001)
    for per_class in (None, 2):
        assert all(
            (head(task.features).argmax(1) == labels).all() for head in signed_heads(task, None, per_class).values()
        )


def test_probabilities_are_calibrated_and_a_rare_class_is_found():
    head = chosen(blobs([300, 300, 20])[0]).head
    test, labels = blobs([1500, 1500, 100], seed=1)
    confidence, answers = head(test.features).softmax(1).max(1)
    assert confidence.mean().item() == pytest.approx((answers == labels).float().mean().item(), abs=0.04)
    assert (answers[labels == 2] == 2).float().mean() > 0.55


def test_a_few_right_answers_give_no_certainty():
    task, _ = blobs([4, 4], separation=30)
    assert 0.8 < chosen(task).head(task.features).softmax(1).amax(1).mean() < 0.99


def test_several_labels_get_their_real_odds():
    generator = torch.Generator().manual_seed(0)
    targets = (torch.rand(1200, 3, generator=generator) < torch.tensor([0.5, 0.2, 0.05])).float()
    task = Task(torch.randn(1200, 6, generator=generator) + 2 * targets @ torch.eye(3, 6), targets, True)
    for options in ({}, {"per_class": 1}):
        result = chosen(task, **options)
        torch.testing.assert_close(result.head(task.features).sigmoid().mean(0), targets.mean(0), atol=0.02, rtol=0)
        assert ((result.head(task.features) >= result.thresholds) == targets).float().mean() > 0.8
    assert result.head.weight.nonzero().tolist() == [[0, 0], [1, 1], [2, 2]]


def test_folds_keep_groups_together():
    task, _ = blobs([20, 20])
    groups = np.arange(40) // 4
    folds = validation_folds(task.targets, [False] * 40, groups.astype(str).tolist())
    assert torch.stack(folds).sum(0).tolist() == [1] * 40
    assert not any(set(groups[fold]) & set(groups[~fold]) for fold in folds)


def test_class_names_are_recognised():
    concepts = ["Melanomas", "dark melanoma", "albatross", "sooty", "sooty wing", "melanin", "red"]
    assert naming_a_class(concepts, ["melanoma", "Sooty_Albatross", "red winged blackbird", "?"]) == concepts[:3]
    assert naming_a_class(["two tennis courts", "court"], ["tenniscourt"]) == ["two tennis courts"]


def test_a_concept_that_the_scores_miss_is_weak():
    draw = np.random.default_rng(0)
    truth = draw.random((200, 3)) < [0.3, 0.3, 0.005]
    said = WeakLabels(torch.arange(200), [dict.fromkeys(np.flatnonzero(row).tolist(), 1.0) for row in truth])
    scores = torch.from_numpy(draw.normal(size=(200, 3)) + truth * [2, 0, 2])
    checks = concept_checks(["seen", "missed", "rare"], scores, said)
    assert {name: check["weak"] for name, check in checks.items()} == {"seen": False, "missed": True}


def test_figures_weigh_classes_alike_and_miss_an_unknown_label():
    samples = [Sample("", labels=[name]) for name in "aaaabbc"]
    predicted = np.eye(2, dtype=bool)[[0, 0, 0, 0, 0, 1, 1]]
    figures = classification_figures(["a", "b"], samples, 0.1 + 0.8 * predicted, predicted, multi=False)
    assert figures["accuracy"] == pytest.approx(5 / 7)
    assert figures["balanced_accuracy"] == pytest.approx((1 + 0.5 + 0) / 3)
    assert figures["calibration_error"] == pytest.approx(0.9 - 5 / 7)
    assert figures["classes"]["a"]["recall_interval"] == pytest.approx([0.51, 1], abs=0.01)
    assert [(row["label"], row["predicted"]) for row in figures["confusions"]] == [("b", "a"), ("c", "b")]
