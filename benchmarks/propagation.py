"""The steps of a transformer, with what their backward pass carries: gradients, or LRP's relevance."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

_TINY = 1e-12


class Gradients:
    """The plain operations, through which gradients flow. Relevance propagation overrides them."""

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return linear(inputs, weight, bias)

    def sum(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second

    def product(self, first: Tensor, second: Tensor) -> Tensor:
        return first @ second

    def through(self, function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """An activation, a normalisation or a softmax."""
        return function(inputs)


def _per_unit(relevance: Tensor, outputs: Tensor) -> Tensor:
    return relevance / (outputs + torch.full_like(outputs, _TINY).copysign(outputs))


class _Ruled(torch.autograd.Function):
    """Gives `outputs`, and hands their relevance to the inputs by `rule`."""

    @staticmethod
    def forward(ctx: Any, rule: Callable[[Tensor], tuple[Tensor, ...]], outputs: Tensor, *_inputs: Tensor) -> Tensor:
        ctx.rule = rule
        return outputs.clone()

    @staticmethod
    def backward(ctx: Any, relevance: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.rule(relevance)


class Relevance(Gradients):
    """LRP for a ViT, in which every step conserves the relevance.

    Chefer et al.'s baselines normalise a linear layer's positive and negative inputs apart, and do not conserve it.
    """

    def linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Bach et al.'s rule with α = 1 and β = 0: by the positive contributions, so that the bias gets none."""

        @cache  # for all texts
        def contributions() -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
            pairs = [(inputs.clamp(min=0), weight.clamp(min=0)), (inputs.clamp(max=0), weight.clamp(max=0))]
            return pairs, torch.add(*(linear(part, signed) for part, signed in pairs))

        def rule(relevance: Tensor) -> tuple[Tensor]:
            pairs, totals = contributions()
            shares = _per_unit(relevance, totals)
            return (torch.add(*(part * (shares @ signed) for part, signed in pairs)),)

        return _Ruled.apply(rule, linear(inputs, weight, bias).detach(), inputs)

    def sum(self, first: Tensor, second: Tensor) -> Tensor:
        total = (first + second).detach()

        def rule(relevance: Tensor) -> tuple[Tensor, Tensor]:
            shares = _per_unit(relevance, total)
            return first * shares, second * shares

        return _Ruled.apply(rule, total, first, second)

    def product(self, first: Tensor, second: Tensor) -> Tensor:
        """Half to each factor, unless one does not come from the photo, as the pooling head's query."""
        total, factors = (first @ second).detach(), first.requires_grad + second.requires_grad

        def rule(relevance: Tensor) -> tuple[Tensor, Tensor]:
            shares = _per_unit(relevance, total) / factors
            return first * (shares @ second.mT), second * (first.mT @ shares)

        return _Ruled.apply(rule, total, first, second)

    def through(self, function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        return _Ruled.apply(lambda relevance: (relevance,), function(inputs.detach()), inputs)
