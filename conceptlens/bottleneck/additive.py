"""The head for detectors: each class adds up a few concepts that its photos have, and no weight is negative."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import Bounds, minimize

from conceptlens.bottleneck.heads import Head, Task

PER_CLASS = 12
_OFFERED = 4  # times the wanted number: a class chooses among the concepts that its photos have most
_PENALTIES = (1e-3, 2e-4, 4e-5)
_THRIFT = 1e-4  # the L1 cost of a weight, which grows as the class has less of the concept
_COMMON = 0.2  # a concept that a class has this often may serve it, even if other classes have it more


def _weights(task: Task, columns: torch.Tensor, costs: torch.Tensor, penalty: float, start: Head) -> Head:
    """Logistic regression on each class's `columns`, whose weights have L1 `costs`; an infinite one bars a weight."""
    features, balance, size = task.features.T[columns].contiguous(), task.balance(), columns.numel()
    barred, costs = costs.isinf(), costs.nan_to_num(posinf=0)

    def unpacked(flat: np.ndarray) -> Head:
        values = torch.from_numpy(flat).float()
        return Head(values[:size].view(columns.shape), values[size:])

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weight, bias = vars(unpacked(flat)).values()
        logits = (weight[:, None] @ features)[:, 0].T + bias
        errors = balance * (task.probabilities(logits) - task.targets)
        slopes = (features @ errors.T.contiguous()[..., None])[..., 0] + penalty * weight + costs
        total = (balance * task.losses(logits)).sum() + ((penalty / 2 * weight + costs) * weight).sum()
        return float(total), torch.cat([slopes.flatten(), errors.sum(0)]).double().numpy()

    free = np.full(len(columns), np.inf)
    bounds = Bounds(np.r_[np.zeros(size), -free], np.r_[np.where(barred.flatten(), 0, np.inf), free])
    first = torch.cat([start.weight.flatten(), start.bias]).double().numpy()
    return unpacked(minimize(loss, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 60}).x)


@dataclass
class Additive:
    """Its tasks hold probabilities less their `means`. `trust` (classes, concepts) is from 0, which bars one, to 1."""

    means: torch.Tensor
    trust: torch.Tensor
    per_class: int

    def __call__(self, task: Task, only: str | None = None) -> dict[str, Head]:
        """A head for each penalty."""
        classes, width = task.targets.shape[1], task.features.shape[1]
        lifts = task.targets.T @ task.features / task.targets.sum(0).clamp(min=1)[:, None]
        usual = (lifts + self.means) * ((lifts > 0) | (lifts + self.means > _COMMON))
        merits, columns = (usual * self.trust).topk(min(_OFFERED * self.per_class, width))
        # The loss of several labels is a sum over them, that of one label a mean.
        share = 1 if task.multi_label else 10 / classes
        costs, spreads = share * _THRIFT / merits.clamp(min=0), task.features.std(0)[columns]
        head = Head(torch.zeros(columns.shape), torch.zeros(classes))
        for size in (2 * self.per_class, self.per_class):
            head = _weights(task, columns, costs, share * _PENALTIES[1], head)
            kept = (head.weight * spreads + 1e-6 * merits).topk(min(size, columns.shape[1])).indices
            columns, costs, spreads, merits, head.weight = (
                t.gather(1, kept) for t in (columns, costs, spreads, merits, head.weight)
            )
        heads = {}
        for penalty in _PENALTIES:
            if only not in heads:
                head = _weights(task, columns, costs * penalty / _PENALTIES[1], share * penalty, head)
                heads[f"non-negative, penalty {penalty:g}"] = Head(
                    torch.zeros(classes, width).scatter(1, columns, head.weight), head.bias
                )
        return heads


def averaged(parts: Sequence[Additive], task: Task, only: str | None = None) -> dict[str, Head]:
    """For each penalty, the mean of the parts' heads."""
    found = [part(task, only) for part in parts]
    heads = {name: [each[name] for each in found] for name in found[0]}
    return {
        name: Head(
            torch.stack([head.weight for head in same]).mean(0), torch.stack([head.bias for head in same]).mean(0)
        )
        for name, same in heads.items()
    }
