"""Regressions for many concepts at once, whose results are linear in a photo's features."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn.functional import pad

from conceptlens.measures.detection import evidence_weights, often_enough

_RIDGES = (0.01, 0.1, 0.3, 1.0, 3.0, 10.0)  # times the number of features
_LEAST_SPREAD = 0.2  # of the features beyond the embedding, so that a rare colour does not decide when it comes
_CLEARLY = 0.97  # times the error


@dataclass
class Linear:
    """A linear function of evidence and features for each concept, with its `values` (photos, concepts)."""

    weights: torch.Tensor
    directions: torch.Tensor
    biases: torch.Tensor
    values: torch.Tensor

    def scaled(self, factor: torch.Tensor | float, shift: torch.Tensor | float = 0) -> "Linear":
        factor = torch.as_tensor(factor).expand_as(self.biases)
        directions = self.directions * factor[:, None]
        return Linear(self.weights * factor, directions, self.biases * factor + shift, self.values * factor + shift)

    def standard(self, rows: torch.Tensor) -> "Linear":
        deviation, mean = torch.std_mean(self.values[rows], 0, correction=0)
        factor = torch.where(deviation > 1e-5, 1 / deviation, 0)
        return self.scaled(factor, -mean * factor)

    def __add__(self, other: "Linear") -> "Linear":
        return Linear(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


class _Regression:
    """Ridge regressions on standardised features. A photo that they learn from is answered as if left out."""

    def __init__(self, features: torch.Tensor, rows: torch.Tensor, least_spread: torch.Tensor) -> None:
        """A feature whose `least_spread` is infinite is not used."""
        self.features, self.rows = features, rows
        deviation, self.mean = torch.std_mean(features[rows], 0, correction=0)
        self.deviation, self.width = deviation.maximum(least_spread), int(least_spread.isfinite().sum())
        self.left, self.sizes, self.right = torch.linalg.svd((features[rows] - self.mean) / self.deviation, False)

    def fit(self, targets: torch.Tensor) -> tuple[Linear, torch.Tensor]:
        """With each column's held-out error."""
        targets, count = targets - targets.mean(0), len(targets)
        projected, least = self.left.T @ targets, torch.full(targets.shape[1:], torch.inf)
        weights, held_out = torch.zeros_like(projected), torch.zeros_like(targets)
        for ridge in _RIDGES:
            gains = self.sizes / (self.sizes**2 + ridge * self.width)
            leverage = self.left**2 @ (gains * self.sizes) + 1 / count
            errors = (targets - self.left @ ((gains * self.sizes)[:, None] * projected)) / (1 - leverage[:, None])
            better = (loss := errors.square().sum(0)) < least
            least, weights = least.minimum(loss), torch.where(better, gains[:, None] * projected, weights)
            # Leaving a photo out also moves the mean away from its own target, which would give that away.
            held_out = torch.where(better, targets - errors + targets / (count - 1), held_out)
        directions = weights.T @ self.right / self.deviation
        values = (self.features - self.mean) @ directions.T
        values[self.rows] = held_out
        return Linear(torch.zeros(len(directions)), directions, -directions @ self.mean, values), least


class Learner:
    """A concept is learnt from the embedding, the first `dim` features, unless all of them do clearly better."""

    def __init__(self, features: torch.Tensor, rows: torch.Tensor, dim: int) -> None:
        embedded = torch.arange(features.shape[1]) < dim
        self.ways = [_Regression(features, rows, torch.where(embedded, 1e-6, s)) for s in (torch.inf, _LEAST_SPREAD)]

    def fit(self, targets: torch.Tensor) -> Linear:
        (narrow, error), (wide, wide_error) = (way.fit(targets) for way in self.ways)
        better = (wide_error < _CLEARLY * error).float()
        return narrow.scaled(1 - better) + wide.scaled(better)


def joined(cues: Sequence[Linear], rows: torch.Tensor, shares: torch.Tensor, belief: tuple[float, float]) -> Linear:
    """Each concept's logistic regression on the cues, by Newton steps. No slope is negative."""
    truth = shares > 0
    trust = evidence_weights(truth, shares < 0).T.float()[:, None] if (shares < 0).any() else None
    design = pad(torch.stack([cue.values[rows].T for cue in cues], 1), (0, 0, 0, 1), value=1.0)  # concepts, cues, rows
    prior, firmness = (torch.tensor([value] * len(cues) + [0.0]) for value in belief)
    weights, known = torch.zeros(len(design), len(prior)), truth.T.float().contiguous()
    moving = often_enough(truth).nonzero()[:, 0]
    weights[:, -1] = known.mean(1).logit(1e-3)
    for _ in range(20):
        own, now = design[moving], weights[moving]
        probabilities = (own * now[..., None]).sum(1, keepdim=True).sigmoid()
        weighed = own if trust is None else own * trust[moving]
        slopes = (weighed * (probabilities - known[moving, None])).sum(-1) + (now - prior) * firmness
        free = ((now > 0) | (slopes < 0) | (firmness == 0)).float()
        curvature = (weighed * (probabilities * (1 - probabilities))) @ own.mT * free[:, None] * free[..., None]
        step = torch.linalg.solve(curvature + torch.diag(firmness + 0.01), slopes * free).clamp(-1, 1)
        weights[moving] -= step
        weights[:, :-1].clamp_(min=0)
        moving = moving[step.abs().amax(1) > 1e-4]
    first, *others = (cue.scaled(slope) for cue, slope in zip(cues, weights.T, strict=False))
    return sum(others, first).scaled(1, weights[:, -1])
