"""From the answers to edited copies, to what each segment adds: Shapley values of a logistic surrogate."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

COPIES = 64
_RIDGE, _ORDERS = 0.3, 256
_FLOORS = (1e-6, 1e-3)  # nearer to certainty than this, differences in log odds would drown those that matter


class Contributions(NamedTuple):
    """In probability, for each segment. `fit` is the share of the log odds' variance that held-out copies confirm."""

    values: np.ndarray
    fit: float


def kept_segments(count: int) -> np.ndarray:
    """(copies, segments): all, none, and then halves, each with its other half."""
    halves = np.random.default_rng(0).random((COPIES // 2, count)).argsort(1) < count // 2
    return np.concatenate([np.ones((1, count), bool), np.zeros((1, count), bool), halves, ~halves])


def _shapley(weights: np.ndarray, bias: float) -> np.ndarray:
    """What each segment adds to the probability when it comes, averaged over random orders and their reverses."""
    orders = np.random.default_rng(0).random((_ORDERS // 2, len(weights))).argsort(1)
    orders = np.concatenate([orders, orders[:, ::-1]])
    after = bias + weights[orders].cumsum(1)
    gains = expit(after) - expit(after - weights[orders])
    return np.take_along_axis(gains, orders.argsort(1), 1).mean(0)


def contributions(kept: np.ndarray, probabilities: np.ndarray) -> Contributions:
    """Log odds still move where the probability no longer does, so each answer tells more in them."""
    floor = np.clip(min(probabilities[0], 1 - probabilities[0]) / 10, *_FLOORS)
    odds = logit(probabilities.clip(floor, 1 - floor))
    if not np.ptp(odds):
        return Contributions(np.zeros(kept.shape[1]), 1.0)
    inputs = np.column_stack([kept, np.ones(len(kept))])
    penalty = np.diag([_RIDGE] * kept.shape[1] + [0])
    solver = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T)
    weights = solver @ odds
    held_out = (odds - inputs @ weights) / (1 - np.einsum("ij,ji->i", inputs, solver))
    fit = 1 - np.square(held_out[2:]).mean() / max(odds[2:].var(), 1e-12)
    return Contributions(_shapley(weights[:-1], weights[-1]), float(fit))
