"""Tuning patterns so that each is found in its class and not in others, while it stays near its start."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize, one_hot

from conceptlens.bottleneck.heads import Task
from conceptlens.bottleneck.visual.space import Patches
from modeling_localizer.patch_patterns import BEST_PATCHES, STEEPNESS, best_match

_STEPS, _BATCH, _RATE = 80, 64, 0.01
_SCALE = 10.0  # of a class's logit, which is the mean of its patterns' probabilities
_OWN_CLASS, _HELD_NEAR, _MARKED = 0.3, 0.1, 2.0  # weights in the loss
_LENIENCE = 0.22  # of the gap between the class and the rest: new photos match less well than those tuned on
_MARKED_BATCH = 16
_AT_ONCE = 8  # photos, whose patches stay in a processor's cache


def match_scores(patches: Patches, rows: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
    """(photos, patterns)."""
    return torch.cat([best_match(directions @ patches[some].mT) for some in rows.split(_AT_ONCE)])


def _best_patches(embedded: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
    """The mean of those that match each pattern best, (photos, patterns, dim)."""
    best = (directions @ embedded.mT).topk(BEST_PATCHES, sorted=False).indices
    photos = torch.arange(len(embedded))[:, None]
    return reduce(torch.add, (embedded[photos, places] for places in best.unbind(-1))) / BEST_PATCHES


def _differentiable_scores(patches: Patches, rows: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
    """Only the best patches have a gradient, so the backward pass reads no others."""
    distinct, places = rows.unique(return_inverse=True)  # a batch of a small set draws each photo many times
    means = torch.cat([_best_patches(patches[some], directions.detach()) for some in distinct.split(_AT_ONCE)])
    return (means[places] * directions).sum(-1)


@dataclass
class Tuned:
    """`gaps` say by how much each pattern matches its class better than other photos."""

    directions: torch.Tensor
    thresholds: torch.Tensor
    gaps: torch.Tensor

    def probabilities(self, patches: Patches, rows: torch.Tensor) -> torch.Tensor:
        return (STEEPNESS * (match_scores(patches, rows, self.directions) - self.thresholds)).sigmoid()


@dataclass
class Tuning:
    """`marks` is (photos, patterns): 1 or 0 where a person said whether a photo shows a pattern, and else NaN."""

    patches: Patches
    task: Task
    starts: torch.Tensor  # (patterns, dim)
    labels: torch.Tensor  # the class that each speaks for
    seed: int
    marks: torch.Tensor | None = None

    def _levels(self, rows: torch.Tensor, directions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean score of other photos, and by how much that of the class's own is higher."""
        scores, own = match_scores(self.patches, rows, directions), self.task.targets[rows][:, self.labels]
        low = (scores * (1 - own)).sum(0) / (1 - own).sum(0).clamp(min=1)
        high = torch.where(own.any(0), (scores * own).sum(0) / own.sum(0).clamp(min=1), (1 + low) / 2)
        return low, (high - low).clamp(min=1e-3)

    def _loss(self, rows: torch.Tensor, logits: torch.Tensor, biases: torch.Tensor) -> torch.Tensor:
        task, classes = self.task.pick(rows), len(biases)
        own, known = task.targets[:, self.labels], task.known().expand_as(task.targets)[:, self.labels]
        if self.marks is not None:
            known = torch.where(self.marks[rows].isnan(), known, _MARKED)
            own = torch.where(self.marks[rows].isnan(), own, self.marks[rows])
        lift = torch.tensor(max(classes - 1, 1) ** 0.5)
        loss = _OWN_CLASS * classes**0.5 * binary_cross_entropy_with_logits(logits, own, known, pos_weight=lift)
        if task.multi_label or self.marks is not None:  # then the classes do not compete
            return loss
        members = normalize(one_hot(self.labels, classes).float(), 1, 0)
        return loss + cross_entropy(_SCALE * logits.sigmoid() @ members + biases, task.targets)

    def on(self, usable: torch.Tensor) -> Tuned:
        """Tuned on the `usable` photos, of which each class is drawn equally often."""
        generator, targets = torch.Generator().manual_seed(self.seed), self.task.targets * usable[:, None]
        groups = torch.cat([targets, (usable & ~targets.any(1))[:, None]], 1)
        chances = (groups / groups.sum(0).clamp(min=1)).sum(1)
        count = min(max(4 * _BATCH, 5 * targets.shape[1]), int(usable.sum()))
        gauged = torch.multinomial(chances, count, generator=generator)
        is_marked = torch.zeros_like(usable) if self.marks is None else ~self.marks.isnan().all(1)
        marked = (usable & is_marked).nonzero()[:, 0]
        low, gaps = self._levels(gauged, self.starts)
        weights = directions, thresholds, biases = self.starts.clone(), low + gaps / 2, torch.zeros(targets.shape[1])
        optimiser = torch.optim.Adam([weight.requires_grad_() for weight in weights], _RATE)
        for step in range(_STEPS):
            optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 - 2 * step / _STEPS)
            rows = torch.multinomial(chances, _BATCH, replacement=True, generator=generator)
            rows = torch.cat([rows, marked[torch.randperm(len(marked), generator=generator)[:_MARKED_BATCH]]])
            with torch.enable_grad():
                units = normalize(directions, dim=1)
                logits = STEEPNESS * (_differentiable_scores(self.patches, rows, units) - thresholds)
                drift = 1 - (units * self.starts).sum(1).mean()
                optimiser.zero_grad()
                (self._loss(rows, logits, biases) + _HELD_NEAR * drift).backward()
            optimiser.step()
        units = normalize(directions.detach(), dim=1)
        _, gaps = self._levels(gauged, units)
        return Tuned(units, thresholds.detach() - _LENIENCE * gaps * (self.marks is None), gaps)

    def cross_fitted(self, folds: Sequence[torch.Tensor]) -> tuple[Tuned, torch.Tensor]:
        """Tuned on all photos, with their probabilities. Those in a fold come from patterns that never saw it."""
        everything = torch.ones(len(self.task.targets), dtype=torch.bool)
        tuned, probabilities = self.on(everything), torch.empty(len(everything), len(self.starts))
        folds = [fold for fold in folds if fold.any() and not fold.all()]
        for fold in folds:
            probabilities[fold] = self.on(~fold).probabilities(self.patches, fold.nonzero()[:, 0])
            everything &= ~fold
        if everything.any():
            probabilities[everything] = tuned.probabilities(self.patches, everything.nonzero()[:, 0])
        return tuned, probabilities
