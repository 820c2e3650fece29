"""`fit` with the tests' short schedules, as a script: DATA OUT BACKBONE [SAVE_AT_WHICH_TO_DIE]."""

import os
import signal
import sys
import time
from itertools import count

import pytest
from transformers import TrainerState

import conceptlens
from conceptlens.training.examples import SureGain
from tests.celf.conftest import shorten_presets

if __name__ == "__main__":
    data, out, backbone, *deadly = sys.argv[1:]
    shorten_presets(pytest.MonkeyPatch())
    # Every check counts as a gain, so that the models compared are trained ones.
    SureGain.__call__ = lambda self, logits: time.time()
    saves, save = count(1), TrainerState.save_to_json

    def save_or_die(state, path):
        if [str(next(saves))] == deadly:  # in the middle of a checkpoint
            os.kill(os.getpid(), signal.SIGKILL)
        save(state, path)

    TrainerState.save_to_json = save_or_die
    conceptlens.fit(data, out, backbone=backbone, device="cpu")
