"""Fitting linear probes to patches' targets, with each photo also answered by probes that never saw it."""

from dataclasses import dataclass

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from modeling_localizer.few_shot_probes import probe_logits

_FOLDS, _ITERATIONS = 5, 50
_SCALE = 10  # the features have unit length, and the optimiser does better on larger ones


@dataclass
class ProbeTask:
    """The patches of a support set, with how far each shows each concept."""

    features: torch.Tensor  # (photos, patches, dim)
    targets: torch.Tensor  # (photos, patches, concepts)
    known: torch.Tensor  # (photos, concepts): whether the targets count
    exclusions: torch.Tensor | None
    balance: float  # from 0 to 1: how far a concept's few patches are weighted up to equal the rest
    ridge: float
    groups: torch.Tensor | None = None  # photos that share a number are held out together

    def fit(self, rows: torch.Tensor | bool = True) -> torch.Tensor:
        rows = self.known.any(1) & rows  # the others teach nothing, and would only take time
        features, targets = _SCALE * self.features[rows].flatten(0, 1), self.targets[rows]
        weights = self.known[rows, None].expand_as(targets).flatten(0, 1).float()
        targets = targets.flatten(0, 1)
        share = ((targets * weights).sum(0) / weights.sum(0).clamp(min=1)).clamp(1e-5, 0.5)
        probes = torch.zeros(features.shape[1] + 1, targets.shape[1], requires_grad=True)
        optimiser = torch.optim.LBFGS([probes], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            logits, lift = probe_logits(features, probes, self.exclusions), (1 / share - 1) ** self.balance
            misfit = binary_cross_entropy_with_logits(logits, targets, weights, pos_weight=lift, reduction="sum")
            total = (misfit + self.ridge * probes[:-1].square().sum()) / max(len(features), 1)
            total.backward()
            return total

        with torch.enable_grad():
            optimiser.step(loss)
        return torch.cat([_SCALE * probes[:-1], probes[-1:]]).detach()

    def held_out(self) -> torch.Tensor:
        """Logits like `targets`. They are NaN where no other fold shows the concept."""
        logits = torch.empty_like(self.targets)
        folds = (
            torch.arange(len(logits)) if self.groups is None else self.groups.unique(return_inverse=True)[1]
        ) % _FOLDS
        for fold in folds.unique():
            others = folds != fold
            found = probe_logits(self.features[~others], self.fit(others), self.exclusions)
            logits[~others] = found.where(self.targets[others].sum((0, 1)) > 0, torch.nan)
        return logits


def exclusions_of(targets: torch.Tensor, known: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """Which concepts exclude each other: any two `points`, and those that were marked apart. A head is in a person."""
    shown, count = targets * known[:, None], targets.shape[2]
    shared = torch.stack([shown.minimum(shown[..., [at]]).sum((0, 1)) for at in range(count)])
    beside = shown.sum(1).T @ (shown.sum(1) > 0).float()  # each one's area in the photos that show the other
    apart = shared < 0.5 * beside.minimum(beside.T)
    return ((apart | (points[:, None] & points)) & ~torch.eye(count, dtype=torch.bool)).float()
