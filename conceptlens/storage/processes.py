"""The processes that `accelerate launch` or `torchrun` started, or just this one, and their devices."""

import atexit
import os
from datetime import timedelta
from typing import TypeVar

import torch

from conceptlens.messages import InputError, ResourceError

T = TypeVar("T")
_WORLD_SIZES = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")


def pick_device(device: str | torch.device | None = None) -> torch.device:
    """The named device if it works here; without a name, CUDA, then MPS, then the CPU."""
    if device is None or device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device '{device}' is unknown or not available here. Use cpu, cuda or mps.") from error


def _leave() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


class Processes:
    """`device` is the one that was asked for, or this process's own GPU. With `alone`, the others are ignored."""

    def __init__(self, device: str | None = None, *, alone: bool = False) -> None:
        self.index, self.count, self.device = 0, 1, device
        # accelerate's state is fixed for the whole process once it is made, so a lone process does without it.
        if not alone and any(os.environ.get(name, "1") != "1" for name in _WORLD_SIZES):
            from accelerate import PartialState

            on_cpu = pick_device(device).type == "cpu"
            state = PartialState(cpu=on_cpu, timeout=timedelta(days=1))
            self.index, self.count = state.process_index, state.num_processes
            self.device = device if on_cpu else str(state.device)
            atexit.register(_leave)

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def gather(self, value: T) -> list[T]:
        """Wait for every process, and return the value that each gave."""
        values = [value] * self.count
        if self.count > 1:
            try:
                torch.distributed.all_gather_object(values, value)
            except RuntimeError as error:
                raise ResourceError("Another process of this run stopped. Run the command again to resume.") from error
        return values

    def wait(self) -> None:
        self.gather(None)
