"""Choosing each class's few concepts: forward steps past the wanted number, then backward steps down to it."""

import torch
from torch import nn

from conceptlens.bottleneck.heads import Head, Task, logistic

_PENALTY = 3e-4
_ROUNDS = 5  # to reach the wanted number


def _sizes(wanted: int, available: int) -> list[int]:
    """The number of concepts a class after each round. Going past it twice lets early, greedy picks be undone."""
    step = -(-wanted // _ROUNDS)
    sizes = [0]
    for target in (min(2 * wanted, available), wanted, min(wanted + 3 * step, available), wanted):
        while sizes[-1] != target:
            sizes.append(sizes[-1] + max(-step, min(step, target - sizes[-1])))
    return sizes[1:]


def _resize(task: Task, head: Head, support: torch.Tensor, size: int) -> None:
    """Add the concepts whose Newton step would gain most, or drop those whose loss the others make up best."""
    probabilities, balance = task.probabilities(head(task.features)), task.balance()
    curvatures = balance * probabilities * (1 - probabilities)
    slopes = (balance * (probabilities - task.targets)).T @ task.features
    diagonals = curvatures.T @ task.features.square() + _PENALTY
    for row, chosen in enumerate(support):
        columns = chosen.nonzero()[:, 0]
        basis = nn.functional.pad(task.features[:, columns], (0, 1), value=1.0)
        weighted = (basis * curvatures[:, row, None]).T
        inverse = torch.linalg.inv((weighted @ basis).double() + _PENALTY * torch.eye(basis.shape[1]))
        if size > len(columns):
            overlap = (weighted @ task.features).double()
            new_curvature = (diagonals[row] - (overlap * (inverse @ overlap)).sum(0)).clamp(min=_PENALTY)
            gains = (slopes[row].square() / new_curvature).masked_fill(chosen, -1)
            chosen[gains.topk(size - len(columns)).indices] = True
        else:
            costs = head.weight[row, columns].square() / inverse.diagonal()[:-1]
            chosen[columns[costs.topk(len(columns) - size, largest=False).indices]] = False


def select_concepts(task: Task, per_class: int) -> torch.Tensor:
    """A boolean (classes, concepts) with `per_class` in each row."""
    classes, concepts = task.targets.shape[1], task.features.shape[1]
    if per_class >= concepts:
        return torch.ones(classes, concepts, dtype=torch.bool)
    support = torch.zeros(classes, concepts, dtype=torch.bool)
    head = Head(torch.zeros(classes, concepts), torch.zeros(classes))
    for size in _sizes(per_class, concepts):
        _resize(task, head, support, size)
        head = logistic(task, _PENALTY, support, head, steps=20)
    return support
