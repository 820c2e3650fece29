"""Fitting the few numbers of the refined maps and of the presence verdict."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit

from modeling_localizer.configuration_localizer import Refinement
from modeling_localizer.evidence import Cues, logits_of

_PULL = 0.05  # towards the default weights; about as strong as fifteen masks, so that two masks cannot ruin them
_VERDICT_PULL = 30.0  # these defaults suit any backbone, so only some thousands of cases move them far
_SIZE_BOUNDS = torch.tensor([0.1, 0.3])
_SHARES = torch.arange(4, 37) / 40
_NEARLY = 0.995


def _joined(parts: list[Cues]) -> Cues:
    return {name: torch.cat([cues[name] for cues in parts]) for name in parts[0]}


def _logistic(cues: Cues, truth: torch.Tensor, defaults: dict[str, float], pull: float) -> dict[str, float]:
    """Logistic regression on shares, with a ridge around `defaults`. scikit-learn's offers neither."""
    inputs = torch.stack([*cues.values(), torch.ones_like(truth)], -1).flatten(0, -2).double().numpy()
    targets, names = truth.flatten().double().numpy(), [*cues, "bias"]
    start = np.array([defaults.get(name, 0) for name in names])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, moved = inputs @ weights, weights - start
        value = (np.logaddexp(0, logits) - targets * logits).sum() + pull * moved @ moved / 2
        return value, (expit(logits) - targets) @ inputs + pull * moved

    return dict(zip(names, minimize(loss, start, jac=True, method="L-BFGS-B").x.round(4).tolist(), strict=True))


def _mask_share(maps: torch.Tensor, truth: torch.Tensor) -> float:
    """The share of the peak for the best mean IoU. Small, medium and large objects count alike, however rare."""
    sizes = torch.bucketize(truth.mean(1), _SIZE_BOUNDS)
    weights = 1 / sizes.bincount()[sizes]

    def quality(share: float) -> float:
        guess = maps > share * maps.amax(1, keepdim=True)
        overlap = (guess * truth).sum(1)
        return float(weights @ (overlap / (guess.sum(1) + truth.sum(1) - overlap)))

    qualities = torch.tensor([quality(share) for share in _SHARES.tolist()])
    # The optimum is flat, and the tightest masks on it mark the least background.
    return round(float(_SHARES[qualities >= _NEARLY * qualities.max()].max()), 3)


@dataclass
class Examples:
    """Cues and truths, an entry for each photo: (regions, patches) for where, and (concepts,) for the others."""

    where: list[Cues] = field(default_factory=list)
    covered: list[torch.Tensor] = field(default_factory=list)
    evidence: list[Cues] = field(default_factory=list)
    whether: list[Cues] = field(default_factory=list)
    present: list[torch.Tensor] = field(default_factory=list)

    def prevalence(self) -> float | None:
        """The share of present cases, or None unless there are both kinds."""
        share = float(torch.cat(self.present).mean()) if self.present else 0
        return round(share, 4) if 0 < share < 1 else None

    def fit(self, start: Refinement) -> Refinement:
        cues, covered = _joined(self.where), torch.cat(self.covered)
        weights = _logistic(cues, covered, start.cue_weights, _PULL * covered.shape[1])
        mask_share = _mask_share(logits_of(cues, weights).sigmoid(), covered)
        fitted = replace(start, cue_weights=weights, mask_share=mask_share)
        if self.prevalence() is None:
            return fitted
        present = torch.cat(self.present)
        fitted = replace(
            fitted, presence_weights=_logistic(_joined(self.evidence), present, start.presence_weights, _PULL)
        )
        if not self.whether:
            return fitted
        return replace(
            fitted, verdict_weights=_logistic(_joined(self.whether), present, start.verdict_weights, _VERDICT_PULL)
        )
