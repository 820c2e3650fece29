"""The inner step of the decomposition: project each head's messages, filter its map, and sum over the heads."""

import warnings
from collections.abc import Callable
from functools import cached_property
from math import isqrt

import torch

from modeling_chili.median import median_filter

# From messages (images, heads, patches, head_dim), directions (heads, head_dim, concepts) and shares (parts, heads) to
# the raw maps (images, rows, columns, concepts) and the filtered ones (images, parts, rows, columns, concepts).
Sums = tuple[torch.Tensor, torch.Tensor]
HeadSums = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], Sums]

_FUSED_FROM = 2**25  # map values in a batch; for fewer, the seconds of compiling would not come back
# Otherwise the compiler writes the median's steps to memory, which is what takes the time.
_IN_REGISTERS = {"realize_reads_threshold": 99, "realize_acc_reads_threshold": 99, "realize_opcount_threshold": 999}


def _head_maps(messages: torch.Tensor, directions: torch.Tensor, grid: int) -> torch.Tensor:
    return (messages @ directions).unflatten(2, (grid, grid))


def plain_sums(messages: torch.Tensor, directions: torch.Tensor, shares: torch.Tensor) -> Sums:
    maps = _head_maps(messages, directions, isqrt(messages.shape[2]))
    return maps.sum(1), (shares @ median_filter(maps).flatten(2)).unflatten(2, maps.shape[2:])


def _fusable_sums(messages: torch.Tensor, directions: torch.Tensor, shares: torch.Tensor, grid: int) -> Sums:
    """A matrix product with the shares would need the medians in memory."""
    maps = _head_maps(messages, directions, grid)
    medians = median_filter(maps)
    return maps.sum(1), torch.stack([(medians * share[:, None, None, None]).sum(1) for share in shares], 1)


class FusedSums:
    """`plain_sums` as a product and one pass over its result, or as it is where `torch.compile` does not work."""

    failed = False

    @cached_property
    def _compiled(self) -> Callable[..., Sums]:
        return torch.compile(_fusable_sums, dynamic=True, options={**_IN_REGISTERS})

    def __call__(self, messages: torch.Tensor, directions: torch.Tensor, shares: torch.Tensor) -> Sums:
        if not self.failed:
            try:
                return self._compiled(messages, directions, shares, isqrt(messages.shape[2]))
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self.failed, cause = True, str(error).strip().partition("\n")[0]
                warnings.warn(f"Scoring is slower without Triton and a C compiler ({cause}).", stacklevel=2)
        return plain_sums(messages, directions, shares)


_fused_sums = FusedSums()


def head_sums(device: torch.device, values: int) -> HeadSums:
    """The way to sum so many map values. A CPU's cache holds the plain way's blocks, so it gains little."""
    return _fused_sums if device.type == "cuda" and values >= _FUSED_FROM else plain_sums
