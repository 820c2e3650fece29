"""Linear heads on standardised features, with every class weighted alike."""

from dataclasses import dataclass, replace

import torch
from torch import nn

_IMAGINED_ROWS = 6000


@dataclass
class Head:
    """A linear map from features to the classes' logits."""

    weight: torch.Tensor  # (classes, features)
    bias: torch.Tensor

    def __call__(self, features: torch.Tensor) -> torch.Tensor:
        return features @ self.weight.T + self.bias


@dataclass
class Task:
    """The rows from which a head learns."""

    features: torch.Tensor  # (rows, features)
    targets: torch.Tensor  # (rows, classes), 0 or 1
    multi_label: bool
    unknown: torch.Tensor | None = None  # for several labels: the targets that nobody stated, which teach nothing

    def pick(self, rows: torch.Tensor) -> "Task":
        unknown = None if self.unknown is None else self.unknown[rows]
        return replace(self, features=self.features[rows], targets=self.targets[rows], unknown=unknown)

    def known(self) -> torch.Tensor:
        """1 where a target counts, in a shape that fits the losses."""
        return torch.ones(len(self.targets), 1) if self.unknown is None else 1 - self.unknown.float()

    def balance(self) -> torch.Tensor:
        """Loss weights by which each class counts alike, (rows, 1); for several labels each side, (rows, classes)."""
        positives = self.targets / self.targets.sum(0).clamp(min=1)
        if self.multi_label:
            negatives = self.known() - self.targets
            return (positives + negatives / negatives.sum(0).clamp(min=1)) / 2
        return positives.sum(1, keepdim=True) / positives.sum()

    def probabilities(self, logits: torch.Tensor) -> torch.Tensor:
        return logits.sigmoid() if self.multi_label else logits.softmax(1)

    def losses(self, logits: torch.Tensor) -> torch.Tensor:
        if self.multi_label:
            return nn.functional.binary_cross_entropy_with_logits(logits, self.targets, reduction="none")
        return nn.functional.cross_entropy(logits, self.targets, reduction="none")[:, None]


def logistic(
    task: Task, penalty: float, support: torch.Tensor | None = None, start: Head | None = None, steps: int = 100
) -> Head:
    """L2-penalised logistic regression. Only the weights in `support`, (classes, features), may differ from zero."""
    classes, width = task.targets.shape[1], task.features.shape[1]
    start = start or Head(torch.zeros(classes, width), torch.zeros(classes))
    used = slice(None) if support is None else support.any(0)
    features, balance = task.features[:, used], task.balance()
    allowed = torch.ones(()) if support is None else support[:, used].float()
    weight, bias = (start.weight[:, used] * allowed).contiguous(), start.bias.clone()
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=steps, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        logits = features @ weight.T + bias
        errors = balance * (task.probabilities(logits) - task.targets)
        weight.grad, bias.grad = (errors.T @ features + penalty * weight) * allowed, errors.sum(0)
        return (balance * task.losses(logits)).sum() + penalty / 2 * weight.square().sum()

    optimiser.step(loss)
    head = Head(torch.zeros(classes, width), bias.detach())
    head.weight[:, used] = weight
    return head


def _gaussian(task: Task, shrinkage: float, reweightings: int = 0) -> tuple[Head, torch.Tensor]:
    """The features' mean as a linear function of the labels, and their shrunk covariance around it, in float64.

    Each reweighting gives less say to the rows that lie far out, as in a fit of Student's t.
    """
    labels, features = nn.functional.pad(task.targets.double(), (0, 1), value=1.0), task.features.double()
    weights = torch.ones(len(labels), 1, dtype=torch.float64)
    for left in reversed(range(reweightings + 1)):
        weighted = (weights * labels).T
        effects = torch.linalg.pinv(weighted @ labels, hermitian=True) @ (weighted @ features)
        residuals = features - labels @ effects
        covariance = (weights * residuals).T @ residuals / weights.sum()
        sphere = torch.eye(len(covariance)) * covariance.diagonal().mean().clamp(min=1e-4)
        covariance = (1 - shrinkage) * covariance + shrinkage * sphere
        if left:
            distances = (residuals @ torch.linalg.inv(covariance) * residuals).sum(1, keepdim=True)
            weights = 1 / (0.1 + distances / distances.mean().clamp(min=1e-12))
    return Head(effects[:-1].T, effects[-1]), covariance


def discriminant(task: Task, shrinkage: float, reweightings: int = 2) -> Head:
    """Linear discriminant analysis, for single labels. Concepts' scores are so correlated that it often wins.

    Object scores scatter much more in some photos than in others, hence the reweighting.
    """
    mean_of, covariance = _gaussian(task, shrinkage, reweightings)
    means = mean_of(torch.eye(task.targets.shape[1], dtype=torch.float64))
    weight = torch.linalg.solve(covariance, means.T).T
    bias = -(weight * means).sum(1) / 2
    # A softmax ignores what all classes share, so that must not pass for a reason.
    return Head((weight - weight.mean(0)).float(), (bias - bias.mean()).float())


def with_imagined_rows(task: Task, seed: int) -> Task:
    """Fill a small task up with draws from a Gaussian around each class, so that no concept is picked for its noise."""
    if (count := _IMAGINED_ROWS - len(task.targets)) <= 0:
        return task
    mean_of, covariance = _gaussian(task, 0.03)
    filled = task.pick(torch.cat([torch.arange(len(task.targets)), torch.arange(count) % len(task.targets)]))
    targets = filled.targets[len(task.targets) :]
    noise = torch.randn(count, len(covariance), generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    features = (mean_of(targets.double()) + noise @ torch.linalg.cholesky(covariance).T).float()
    return replace(filled, features=torch.cat([task.features, features]))
