"""Choosing a head's regularisation, and calibrating its probabilities, on photos that it was not fitted to."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from sklearn.model_selection import StratifiedGroupKFold

from conceptlens.bottleneck.heads import Head, Task, discriminant, logistic, with_imagined_rows
from conceptlens.bottleneck.selection import select_concepts
from conceptlens.messages import InputError
from modeling_chili.modeling_bottleneck import decide

_PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4)
_SHRINKAGES = (0.5, 0.2, 0.07, 0.02)
_FOLDS, _AMPLE_VALIDATION = 5, 1000
_WIDEST_COVARIANCE = 4000  # concepts; its memory grows with their square

Candidates = Callable[[Task, str | None], dict[str, Head]]  # by name; given a name, the others may be left out


@dataclass
class ChosenHead:
    """The candidate that validation chose, fitted on all rows."""

    head: Head  # calibrated
    thresholds: torch.Tensor  # for several labels: the logits at which the balanced head is undecided
    regularisation: str
    held_out: float  # balanced accuracy on the folds


def validation_folds(targets: torch.Tensor, is_validation: Sequence[bool], groups: Sequence[str]) -> list[torch.Tensor]:
    """The rows to hold out in turn: the validation split if it is ample, or else folds of groups until they are."""
    if sum(is_validation) >= _AMPLE_VALIDATION:
        return [torch.tensor(is_validation)]
    rarest_label = (targets / targets.sum(0).clamp(min=1)).argmax(1).numpy()
    count = min(_FOLDS, len(set(groups)), int(np.bincount(rarest_label).max()))
    if count < 2:
        raise InputError("There are too few distinct photos or groups to validate a classifier. Bring more of each.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # `fit` names such classes itself
        splits = list(StratifiedGroupKFold(count).split(rarest_label, rarest_label, groups))
    folds = [torch.from_numpy(np.isin(np.arange(len(groups)), held_out)) for _, held_out in splits if len(held_out)]
    return folds[: math.ceil(_AMPLE_VALIDATION * count / len(groups))]


def signed_heads(task: Task, only: str | None, per_class: int | None = None, seed: int = 0) -> dict[str, Head]:
    support, narrow = None, task.features.shape[1] <= _WIDEST_COVARIANCE
    if per_class is not None:
        task = with_imagined_rows(task, seed) if narrow else task
        support = select_concepts(task, per_class)
    heads: dict[str, Head] = {}
    if per_class is None and narrow and not task.multi_label:
        names = {f"discriminant, shrinkage {amount:g}": amount for amount in _SHRINKAGES}
        heads = {name: discriminant(task, amount) for name, amount in names.items() if only in (None, name)}
    previous = None
    for penalty in _PENALTIES:
        if only not in heads:
            previous = heads[f"logistic, L2 penalty {penalty:g}"] = logistic(task, penalty, support, previous)
    return heads


def _best_scale(
    held_out: Task, logits: torch.Tensor, shift: torch.Tensor, weights: torch.Tensor
) -> tuple[float, float]:
    """The inverse temperature with the least loss, and that loss.

    Targets are softened as by Platt, so that a few photos, all answered rightly, do not give certainty.
    """
    doubt = 1 / (len(logits) + 2)
    outcomes = 2 if held_out.multi_label else logits.shape[1]
    softened = replace(held_out, targets=held_out.targets.double() * (1 - doubt) + doubt / outcomes)

    def loss(log_scale: float) -> float:
        return float((weights * softened.losses(logits.double() * float(np.exp(log_scale)) + shift)).sum())

    found = minimize_scalar(loss, bounds=(-12, 5), method="bounded")
    return float(np.exp(found.x)), float(found.fun)


@torch.no_grad()
def choose_head(
    task: Task,
    folds: Sequence[torch.Tensor],
    candidates: Candidates = signed_heads,
    augment: Callable[[torch.Tensor], Task] | None = None,
) -> ChosenHead:
    """Compare the candidates by their held-out balanced loss, and fit the best on all rows.

    `augment` gives the rows to fit on, given a mask of those that may be used.
    """
    rows_of = augment or task.pick
    parts = []
    for fold in folds:
        seen = task.targets[~fold].any(0)
        # A class that lies wholly in the fold says nothing about regularisation.
        rows = (fold if task.multi_label else fold & task.targets[:, seen].any(1)).nonzero()[:, 0]
        if len(rows):
            heads = candidates(rows_of(~fold), None)
            parts.append((rows, {name: head(task.features[rows]) for name, head in heads.items()}))
    if not parts:
        raise InputError("Each class lies in one group, so nothing can be validated. Bring several groups a class.")
    held_out = task.pick(torch.cat([rows for rows, _ in parts]))
    logits = {name: torch.cat([found[name] for _, found in parts]) for name in parts[0][1]}
    best = min(logits, key=lambda name: _best_scale(held_out, logits[name], torch.zeros(()), held_out.balance())[1])

    # Balanced training sets each label's odds to even; its probability needs the real ones back.
    prevalence = (task.targets.sum(0) + 0.5) / (task.known().sum(0) + 1)
    shift = prevalence.logit() if task.multi_label else torch.zeros(len(prevalence))
    scale, _ = _best_scale(held_out, logits[best], shift, held_out.known())
    head = candidates(augment(torch.ones(len(task.targets), dtype=torch.bool)) if augment else task, best)[best]
    right = decide(logits[best], torch.zeros(()), task.multi_label)[1] == held_out.targets
    weights = held_out.balance() * (1 if task.multi_label else held_out.targets)
    accuracy = float((weights * right).sum() / weights.sum())
    return ChosenHead(Head(scale * head.weight, scale * head.bias + shift), shift, best, accuracy)
