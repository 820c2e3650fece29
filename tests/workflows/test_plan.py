import logging

import numpy as np
import pytest
import torch

from conceptlens.celf.training import retriever
from conceptlens.celf.training.loop import Objective, train
from conceptlens.workflows.fitting.plan import announce

QUICK = retriever.PRESETS["quick"]  # before a fixture shortens it


class Hopeless(Objective):
    def __init__(self):
        super().__init__()
        self.weight, self.steps = torch.nn.Parameter(torch.ones(1)), 0

    def loss(self, examples):
        self.steps += 1
        return self.weight.sum()

    def validate(self):
        return -1.0


@pytest.mark.parametrize(("stage", "steps"), [("alignment", 4), ("head", 6)])
def test_training_that_gains_nothing_ends_where_the_plan_says(stage, steps):
    schedule, objective = getattr(QUICK.paper, stage), Hopeless()
    train(objective, 64, schedule, torch.device("cpu"), 0, starting_score=0.0)
    assert objective.steps == schedule.fewest_steps(64) == steps < schedule.steps(64)


@pytest.mark.parametrize(
    ("seconds", "said"),
    [
        ([5, 59], "under a minute"),
        ([10, 410], "about 1 to 7 min"),
        ([115, 125], "about 2 min"),
        ([3600, 9900], "about 1 to 3 hours"),
    ],
)
def test_the_plan_gives_the_least_and_the_most_of_what_is_left(seconds, said, caplog):
    caplog.set_level(logging.INFO, "conceptlens")
    announce(["extractor", "retriever"], {"extractor": np.full(2, 900), "retriever": np.array(seconds)}, ["extractor"])
    assert f"Expected time on this machine: {said}, plus" in caplog.text
