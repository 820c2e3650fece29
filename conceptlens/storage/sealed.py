"""Tensors with a checksum, so that a damaged copy counts as missing. Nothing that we read back is a pickle.

They are read as views of the bytes: copying them out, as safetensors does, took a quarter of a search's time.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import torch

_CHECKSUM, _ALIGNMENT = 4, 16  # bytes


def _padding(length: int) -> int:
    return -length % _ALIGNMENT


def seal(tensors: Mapping[str, torch.Tensor], facts: object = None) -> bytes:
    """A line of JSON with the `facts` and the tensors' layout, each tensor's bytes, and the checksum."""
    layout = [(name, str(each.dtype).removeprefix("torch."), each.shape) for name, each in tensors.items()]
    contents = (each.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy() for each in tensors.values())
    parts, checksum = list[Any](), 0
    for content in (json.dumps([facts, layout]).encode() + b"\n", *contents):
        parts += content, bytes(_padding(len(content)))
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([*parts, checksum.to_bytes(_CHECKSUM, "big")])


def unseal(content: bytearray) -> tuple[dict[str, torch.Tensor], Any] | None:
    body = memoryview(content)[:-_CHECKSUM]
    if not body or zlib.crc32(body).to_bytes(_CHECKSUM, "big") != content[-_CHECKSUM:]:
        return None
    end = content.index(b"\n") + 1
    facts, layout = json.loads(content[:end])
    memory, tensors = torch.frombuffer(content, dtype=torch.uint8), {}
    for name, kind, shape in layout:
        dtype, start = getattr(torch, kind), end + _padding(end)
        end = start + torch.Size(shape).numel() * dtype.itemsize
        tensors[name] = memory[start:end].view(dtype).view(shape)
    return tensors, facts
