"""Looking into a backbone, and adding to it, for the length of one call. Other threads see it unchanged."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

Hook = Callable[[torch.Tensor, torch.Tensor], torch.Tensor | None]


@contextmanager
def hooked(hooks: Mapping[nn.Module, Hook]) -> Iterator[None]:
    """Pass each module's input and output to its hook, which may return another output."""
    thread = threading.get_ident()

    def call(module: nn.Module, inputs: Any, output: torch.Tensor) -> torch.Tensor | None:
        return hooks[module](inputs[0], output) if threading.get_ident() == thread else None

    with ExitStack() as stack:
        for module in hooks:
            stack.enter_context(module.register_forward_hook(call))
        yield


def observed(observers: Mapping[nn.Module, Callable[[torch.Tensor], None]]) -> AbstractContextManager[None]:
    """Show each module's output to its observer."""

    def show(observer: Callable[[torch.Tensor], None], _input: torch.Tensor, output: torch.Tensor) -> None:
        observer(output)

    return hooked({module: partial(show, observer) for module, observer in observers.items()})
