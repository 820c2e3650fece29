"""What runs an encoder's passes. Here it is torch itself, so that a saved model needs nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import nn
from transformers import PreTrainedModel

Tensors = tuple[torch.Tensor, ...]


@dataclass
class Pass:
    """A function from tensors to tensors, each with a row for each photo or text. A runtime may compile it."""

    name: str  # with the model's fingerprint, and all else that `function` depends on
    function: Callable[..., Tensors]
    model: PreTrainedModel
    parts: Sequence[nn.Module]  # those of the model's modules that it runs
    free_axes: Sequence[Sequence[int]]  # of each input, the further axes whose length varies between calls


class Runtime:
    """Runs a pass as it is written."""

    def precision(self, model: PreTrainedModel) -> torch.dtype:
        return model.dtype

    def identity(self, model: PreTrainedModel) -> str:
        """All of it that decides a result's digits."""
        return str(model.dtype)

    def run(self, work: Pass, *inputs: torch.Tensor) -> Tensors:
        return work.function(*inputs)
