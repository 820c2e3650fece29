"""POPE's yes/no questions (Li et al., 2023), rebuilt from any photos' labels."""

from typing import Any

import numpy as np

SETTINGS = ("random", "popular", "adversarial")
_ASKED = 3  # of each answer, for a photo that holds so many categories


def questions(truth: np.ndarray, setting: str) -> np.ndarray:
    """Which (photo, category) pairs are asked. The absent ones are any, the commonest, or the usual companions."""
    rng, asked = np.random.default_rng(0), np.zeros_like(truth)
    together = truth.T.astype(int) @ truth
    for photo in np.flatnonzero(truth.sum(1) >= _ASKED):
        present, absent = np.flatnonzero(truth[photo]), np.flatnonzero(~truth[photo])
        asked[photo, rng.choice(present, _ASKED, replace=False)] = True
        lures = {"random": rng.random(truth.shape[1]), "popular": truth.sum(0), "adversarial": together[present].sum(0)}
        asked[photo, absent[np.argsort(-lures[setting][absent], kind="stable")[:_ASKED]]] = True
    return asked


def best_threshold(scores: np.ndarray, truth: np.ndarray, setting: str) -> float:
    asked = questions(truth, setting)
    return float(max(np.sort(scores[asked]), key=lambda cut: ((scores[asked] >= cut) == truth[asked]).mean()))


def answered(scores: np.ndarray, truth: np.ndarray, setting: str, threshold: float) -> dict[str, Any]:
    asked = questions(truth, setting)
    said = scores[asked] >= threshold
    return {"questions": int(asked.sum()), "accuracy": (said == truth[asked]).mean(), "yes": said.mean()}
