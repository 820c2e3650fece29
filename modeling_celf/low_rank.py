"""Trained LoRA updates, kept apart from the backbone so that it stays shareable and the saved model slim."""

from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import nn

from modeling_common.backbone import Backbone
from modeling_common.hooks import hooked


class LowRankUpdates(nn.Module):
    """One update `up @ down` for each of the backbone's attention projections named in `targets`."""

    down: torch.Tensor  # (targets, rank, width)
    up: torch.Tensor  # (targets, width, rank), with LoRA's scale folded in

    def __init__(self, targets: list[str], rank: int, width: int) -> None:
        super().__init__()
        self.targets = targets
        self.register_buffer("down", torch.zeros(len(targets), rank, width))
        self.register_buffer("up", torch.zeros(len(targets), width, rank))

    def _add(self, index: int, inputs: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
        return output + inputs @ self.down[index].T.to(output.dtype) @ self.up[index].T.to(output.dtype)

    def applied_to(self, backbone: Backbone) -> AbstractContextManager[None]:
        modules = [backbone.model.get_submodule(backbone.projection_path(name)) for name in self.targets]
        return hooked({module: partial(self._add, index) for index, module in enumerate(modules)})
