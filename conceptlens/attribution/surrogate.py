"""From the answers to edited copies, to what each segment adds: the Shapley values of an additive surrogate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

COPIES = 64
_KEPT = (0.2, 0.5)  # the share of the segments in the smaller copy of a pair
_RIDGE, _ORDERS = 0.3, 256
_BLANK = 0.05  # the weight of the blank picture, which is unlike all the others
_FLOORS = (1e-6, 1e-3)  # nearer to certainty than this, differences in log odds would drown those that matter


class Contributions(NamedTuple):
    """In probability, for each segment. `fit` is the share of the answers' variance that held-out copies confirm."""

    values: np.ndarray
    fit: float


def kept_segments(count: int) -> np.ndarray:
    """(copies, segments): all, none, and then random ones, each with its complement."""
    sizes = (count * np.linspace(*_KEPT, COPIES // 2)).round()[:, None]
    some = np.random.default_rng(0).random((COPIES // 2, count)).argsort(1) < sizes
    return np.concatenate([np.ones((1, count), bool), np.zeros((1, count), bool), some, ~some])


def _shapley(weights: np.ndarray, bias: float, link: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """What each segment adds to the probability when it comes, averaged over random orders and their reverses."""
    orders = np.random.default_rng(0).random((_ORDERS // 2, len(weights))).argsort(1)
    orders = np.concatenate([orders, orders[:, ::-1]])
    after = bias + weights[orders].cumsum(1)
    gains = link(after) - link(after - weights[orders])
    return np.take_along_axis(gains, orders.argsort(1), 1).mean(0)


def _fitted(kept: np.ndarray, answers: np.ndarray, link: Callable[[np.ndarray], np.ndarray]) -> Contributions:
    """A ridge regression, whose held-out errors follow from its leverages."""
    inputs, trust = np.column_stack([kept, np.ones(len(kept))]), np.where(kept.any(1), 1, _BLANK)
    penalty = np.diag([_RIDGE] * kept.shape[1] + [0])
    solver = np.linalg.solve(trust * inputs.T @ inputs + penalty, trust * inputs.T)
    weights = solver @ answers
    errors = (answers - inputs @ weights) / (1 - np.einsum("ij,ji->i", inputs, solver))
    fit = 1 - np.square(errors[2:]).mean() / max(answers[2:].var(), 1e-18)
    return Contributions(_shapley(weights[:-1], weights[-1], link), float(fit))


def contributions(kept: np.ndarray, probabilities: np.ndarray) -> Contributions:
    """Segments add up in log odds, which still move near certainty, unless probabilities fit far better."""
    floor = np.clip(min(probabilities[0], 1 - probabilities[0]) / 10, *_FLOORS)
    odds = logit(probabilities.clip(floor, 1 - floor))
    if not np.ptp(odds):
        return Contributions(np.zeros(kept.shape[1]), 1.0)
    logistic, linear = _fitted(kept, odds, expit), _fitted(kept, probabilities, np.asarray)
    return linear if 2 * (1 - linear.fit) < 1 - logistic.fit else logistic
