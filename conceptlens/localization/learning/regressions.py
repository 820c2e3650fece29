"""Regressions for many concepts at once, whose results are linear in a photo's features."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn.functional import pad

from conceptlens.measures.detection import evidence_weights

_RIDGES = (0.01, 0.1, 0.3, 1.0, 3.0, 10.0)  # times a row's squared length
_FEW_ROWS, _RIDGE_OF_FEW = 100, 0.4  # so few cannot choose a ridge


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


class Regression:
    """Ridge regressions on features along some `axes`. A photo that they learn from is answered as if left out."""

    def __init__(self, features: torch.Tensor, rows: torch.Tensor, axes: torch.Tensor) -> None:
        self.features, self.rows, self.mean = features, rows, features[rows].mean(0)
        design = (features[rows] - self.mean) @ axes
        self.left, self.sizes, right = torch.linalg.svd(design, False)
        self.right, self.width = right @ axes.T, max(float(design.square().sum(1).mean()), 1e-9)

    def fit(self, targets: torch.Tensor) -> tuple[Linear, torch.Tensor]:
        """With each column's held-out error."""
        targets, count = targets - targets.mean(0), len(targets)
        projected, least = self.left.T @ targets, torch.full(targets.shape[1:], torch.inf)
        weights, held_out = torch.zeros_like(projected), torch.zeros_like(targets)
        for ridge in _RIDGES if count >= _FEW_ROWS else [_RIDGE_OF_FEW]:
            gains = self.sizes / (self.sizes**2 + ridge * self.width)
            leverage = self.left**2 @ (gains * self.sizes) + 1 / count
            errors = (targets - self.left @ ((gains * self.sizes)[:, None] * projected)) / (1 - leverage[:, None])
            better = (loss := errors.square().sum(0)) < least
            least, weights = least.minimum(loss), torch.where(better, gains[:, None] * projected, weights)
            # Leaving a photo out also moves the mean away from its own target, which would give that away.
            held_out = torch.where(better, targets - errors + targets / (count - 1), held_out)
        directions = weights.T @ self.right
        values = (self.features - self.mean) @ directions.T
        values[self.rows] = held_out
        return Linear(torch.zeros(len(directions)), directions, -directions @ self.mean, values), least


def joined(
    cues: Sequence[Linear], rows: torch.Tensor, shares: torch.Tensor, slopes: torch.Tensor, precision: float
) -> Linear:
    """Each concept's logistic regression on the cues, by Newton steps. `slopes` are the prior, and none is negative."""
    truth = shares > 0
    trust = evidence_weights(truth, shares < 0).T.float()[:, None] if (shares < 0).any() else None
    design = pad(torch.stack([cue.values[rows].T for cue in cues], 1), (0, 0, 0, 1), value=1.0)  # concepts, cues, rows
    prior, firmness = pad(slopes.expand(len(design), len(cues)), (0, 1)), torch.tensor([precision] * len(cues) + [0.0])
    weights, known = torch.zeros_like(prior), truth.T.float().contiguous()
    moving = (truth.any(0) & ~truth.all(0)).nonzero()[:, 0]
    weights[:, -1] = known.mean(1).logit(1e-3)
    for _ in range(20):
        own, now = design[moving], weights[moving]
        probabilities = (own * now[..., None]).sum(1, keepdim=True).sigmoid()
        weighed = own if trust is None else own * trust[moving]
        gradient = (weighed * (probabilities - known[moving, None])).sum(-1) + (now - prior[moving]) * firmness
        free = ((now > 0) | (gradient < 0) | (firmness == 0)).float()
        curvature = (weighed * (probabilities * (1 - probabilities))) @ own.mT * free[:, None] * free[..., None]
        step = torch.linalg.solve(curvature + torch.diag(firmness + 0.01), gradient * free).clamp(-1, 1)
        weights[moving] -= step
        weights[:, :-1].clamp_(min=0)
        moving = moving[step.abs().amax(1) > 1e-4]
    first, *others = (cue.scaled(slope) for cue, slope in zip(cues, weights.T, strict=False))
    return sum(others, first).scaled(1, weights[:, -1])
