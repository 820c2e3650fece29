"""A model in another precision. `torch.int8` stands for float32 weights whose products are taken in 8-bit integers."""

import copy
import math
from functools import cache, cached_property, partial
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear
from transformers.activations import GELUTanh

Module = TypeVar("Module", bound=nn.Module)
_BLOCK = 32  # channels that are mixed: 16 lose more digits, and 64 keep no more
_AT_ONCE = 2**18  # numbers that are rounded together, so that they stay in the processor's cache
_MLP_TOKENS = 800  # with more, an MLP's inner values take fresh pages of memory in every layer
_ZERO = 128  # inputs are unsigned, as oneDNN's signed kernel can be thousands of times slower


def _product(inputs: torch.Tensor, packed: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
    zeros = torch.zeros(len(steps), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        inputs, 1.0, _ZERO, packed, steps, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def largest_weight() -> int:
    """Without VNNI a processor adds pairs of products in 16 bits, which only weights up to 64 cannot overflow."""
    packed = torch.ops.onednn.qlinear_prepack(torch.full((64, 64), 127, dtype=torch.int8), None)
    sums = _product(torch.full((64, 64), _ZERO + 127, dtype=torch.uint8), packed, torch.ones(64))
    return 127 if (sums == 64 * 127 * 127).all() else 64


@cache
def _rotation(size: int) -> torch.Tensor:
    """A Hadamard matrix. Its columns have mixed signs, so that an offset common to all channels is spread too."""
    with torch.inference_mode(False):
        matrix = torch.ones(1, 1)
        while len(matrix) < size:
            matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
        signs = torch.randint(2, (size,), generator=torch.Generator().manual_seed(0)) * 2 - 1
        return matrix * signs / size**0.5


def _in_steps(rows: torch.Tensor, largest: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows rotated and scaled to `largest`, and each one's step.

    A few channels of a transformer are far larger than the rest, and would leave those no digits. Rotating inputs and
    weights alike spreads them and keeps the product. A step for each row keeps a result free of its batch.
    """
    block = math.gcd(rows.shape[1], _BLOCK)
    blocks = rows.reshape(-1, block)
    # `@` is far slower than oneDNN on AMD's processors.
    rows = torch.ops.mkldnn._linear_pointwise(blocks, _rotation(block), None, "none", [], "").view(rows.shape)
    steps = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-30) / largest
    return rows.div_(steps), steps


class _IntegerMatrix:
    """A weight matrix in int8, packed for oneDNN."""

    def __init__(self, weight: torch.Tensor) -> None:
        rows, steps = _in_steps(weight.detach(), largest_weight())
        self.packed, self.steps = torch.ops.onednn.qlinear_prepack(rows.round_().to(torch.int8), None), steps[:, 0]

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        """`inputs @ weight.T`."""
        rows = inputs.float().flatten(0, -2)
        whole, steps = torch.empty(rows.shape, dtype=torch.uint8), torch.empty(len(rows), 1)
        count = _AT_ONCE // rows.shape[1]
        for start in range(0, len(rows), count):
            scaled, steps[start : start + count] = _in_steps(rows[start : start + count], 127)
            whole[start : start + count] = scaled.add_(_ZERO + 0.5)
        return _product(whole, self.packed, self.steps).mul_(steps).view(*inputs.shape[:-1], -1)


class _Linear(torch.autograd.Function):
    """Gradients pass the rounding as if it were not there, so that LoRA layers train through a frozen encoder."""

    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, layer: "IntegerLinear") -> torch.Tensor:
        ctx.layer, outputs = layer, layer.ahead(inputs)
        return outputs if layer.bias is None else outputs.add_(layer.bias)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ctx.layer.back(gradient), None


class IntegerLinear(nn.Linear):
    """It keeps its float32 weights, which are what is saved, and rounds them on first use."""

    @cached_property
    def ahead(self) -> _IntegerMatrix:
        return _IntegerMatrix(self.weight)

    @cached_property
    def back(self) -> _IntegerMatrix:
        return _IntegerMatrix(self.weight.T)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        # A pooled token's last digits vary with its batch, and rounding would magnify that.
        pooled = inputs.dim() < 3 or inputs.shape[-2] == 1
        if pooled or not inputs.is_cpu or self.weight.requires_grad or not inputs.numel():
            return super().forward(inputs)
        return _Linear.apply(inputs, self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in ("ahead", "back")}


class _ErfGelu(GELUTanh):
    """The function that the tanh form imitates, to within 0.0005. oneDNN computes it several times as fast."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return nn.functional.gelu(inputs)


def _in_slices(mlp: nn.Module, hidden: torch.Tensor) -> torch.Tensor:
    """A few photos or texts at a time, which in integers gives the same bits."""
    count = max(_MLP_TOKENS // hidden.shape[1:-1].numel(), 1)
    return torch.cat([type(mlp).forward(mlp, some) for some in hidden.split(count)])


_TO_INTEGERS: dict[type, type] = {
    nn.Linear: IntegerLinear,
    NonDynamicallyQuantizableLinear: IntegerLinear,
    GELUTanh: _ErfGelu,
}
_FROM_INTEGERS: dict[type, type] = {IntegerLinear: nn.Linear, _ErfGelu: GELUTanh}


def precision_of(model: nn.Module) -> torch.dtype:
    in_integers = any(isinstance(module, IntegerLinear) for module in model.modules())
    return torch.int8 if in_integers else next(model.parameters()).dtype


def in_precision(model: Module, dtype: torch.dtype) -> Module:
    """A frozen copy, which shares the weights' memory where their type stays the same."""
    shared = {id(weight): nn.Parameter(weight.data, requires_grad=False) for weight in model.parameters()}
    twin = copy.deepcopy(model, shared).to(torch.float32 if dtype == torch.int8 else dtype)
    kinds = _TO_INTEGERS if dtype == torch.int8 else _FROM_INTEGERS
    for module in twin.modules():
        module.__class__ = kinds.get(type(module), type(module))
        if isinstance(getattr(module, "fc1", None), nn.Linear):
            vars(module).pop("forward", None)
            if dtype == torch.int8:
                module.forward = partial(_in_slices, module)
    return twin
