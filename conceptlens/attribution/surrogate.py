"""From the answers to edited copies, to what each segment adds: the Shapley values of an additive surrogate."""

from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

COPIES = 96
# Of `kept_segments`' rows, those that are filled with the mean colour. Inpainting smears what is kept, and a flat
# filling leaves the outline of what is gone, so neither decides alone.
IS_FLAT = np.concatenate([[False, False], np.tile(np.arange(COPIES // 2) % 2 == 1, 2)])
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


def _of_one_filling(kept: np.ndarray, probabilities: np.ndarray) -> Contributions:
    """Segments add up in log odds, which still move near certainty, unless probabilities fit far better."""
    floor = np.clip(min(probabilities[0], 1 - probabilities[0]) / 10, *_FLOORS)
    odds = logit(probabilities.clip(floor, 1 - floor))
    if not np.ptp(odds):
        return Contributions(np.zeros(kept.shape[1]), 1.0)
    logistic, linear = _fitted(kept, odds, expit), _fitted(kept, probabilities, np.asarray)
    return linear if 2 * (1 - linear.fit) < 1 - logistic.fit else logistic


def contributions(kept: np.ndarray, probabilities: np.ndarray) -> Contributions:
    """The mean of the two fillings' own. They share the whole photo and the blank one."""
    is_shared = np.arange(len(kept)) < 2
    parts = [_of_one_filling(kept[rows], probabilities[rows]) for rows in (~IS_FLAT, IS_FLAT | is_shared)]
    return Contributions(np.mean([part.values for part in parts], 0), fmean(part.fit for part in parts))
