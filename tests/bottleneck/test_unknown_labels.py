"""CheXpert's -1: a label that nobody stated teaches nothing, and is not judged."""

import numpy as np
import pandas as pd
import pytest
import torch

import conceptlens
from conceptlens.bottleneck.labels import labelled_data
from conceptlens.bottleneck.training import Training
from conceptlens.data import Data, Sample
from conceptlens.measures.classification import classification_figures


@pytest.mark.parametrize("no", [0, None])
def test_minus_one_is_unknown_where_the_table_has_another_no(no):
    table = pd.DataFrame({"image": ["a.png", "b.png", "c.png"], "edema": [1, -1, no], "mass": ["\u22121", 1, 1]})
    data = conceptlens.read_data(table)
    assert [sample.labels for sample in data] == [["edema"], ["mass"], ["mass"]]
    assert [list(sample.unknown_labels) for sample in data] == [["mass"], ["edema"], []]
    vectors = conceptlens.read_data(pd.DataFrame({"image": ["a.png", "b.png"], "label": ["[1, -1]", "[0, 1]"]}))
    assert [list(sample.unknown_labels) for sample in vectors] == [["1"], []]


def test_minus_one_is_no_where_there_is_no_other():
    data = conceptlens.read_data(pd.DataFrame({"image": ["a.png", "b.png"], "hat": [1, -1], "beard": [-1, -1]}))
    assert [(sample.labels, sample.unknown_labels) for sample in data] == [(["hat"], ()), ([], ())]


@pytest.mark.parametrize("per_class", [None, 1])
def test_a_head_learns_nothing_from_unknown_labels(per_class):
    rows = np.arange(240)
    edema, mass = rows % 2 == 0, rows // 2 % 2 == 0
    doubted = edema & (rows >= 60)  # three in four of the cases
    samples = [
        Sample(
            str(row),
            str(row).encode(),
            labels=["edema"] * int(edema[row] and not doubted[row]) + ["mass"] * int(mass[row]),
            split="train",
            unknown_labels=["edema"] * int(doubted[row]),
        )
        for row in rows
    ]
    noise = 0.1 * torch.randn(240, 2, generator=torch.Generator().manual_seed(0))
    features = torch.tensor(np.stack([edema, mass], 1)).float() + noise
    probe = Training.of(labelled_data(Data("scans", samples))).probe(features, per_class)
    assert probe.head(features).sigmoid()[edema, 0].mean() > 0.9
    assert probe.held_out == pytest.approx(1)


def test_unknown_labels_are_not_judged():
    samples = [Sample("a", labels=["x"]), Sample("b", labels=["y"]), Sample("c", labels=["y"], unknown_labels=["x"])]
    probabilities = np.array([[0.8, 0.1], [0.2, 0.9], [0.99, 0.9]])
    figures = classification_figures(["x", "y"], samples, probabilities, probabilities > 0.5, multi=True)
    assert [figures[name] for name in ("accuracy", "balanced_accuracy", "auc", "f1")] == [1, 1, 1, 1]
    assert figures["classes"]["x"]["predicted"] == 1
