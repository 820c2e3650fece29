"""Logistic regression for many concepts at once."""

import torch
from torch import nn


def prior_logits(targets: torch.Tensor) -> torch.Tensor:
    return ((targets.sum(0) + 0.5) / (len(targets) + 1)).logit()


def fit_logistic(
    features: torch.Tensor,
    targets: torch.Tensor,
    base: torch.Tensor,
    strength: float,
    trust: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Weights and biases of an L2-penalised logistic regression for each column, on top of the logits `base`."""
    weight = features.new_zeros(targets.shape[1], features.shape[1], requires_grad=True)
    bias = features.new_zeros(targets.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=60, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        logits = base + features @ weight.T + bias
        value = nn.functional.binary_cross_entropy_with_logits(logits, targets, trust, reduction="sum") / len(targets)
        value = value + strength / 2 * weight.square().sum() + 1e-4 * bias.square().sum()
        value.backward()
        return value

    with torch.enable_grad():
        optimiser.step(loss)
    return weight.detach(), bias.detach()
