"""Tensors with a checksum, so that a damaged copy counts as missing. Nothing that we read back is a pickle."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import torch
from safetensors.torch import load, save


def seal(tensors: Mapping[str, torch.Tensor], facts: object = None) -> bytes:
    """`facts` are JSON."""
    body = json.dumps(facts).encode() + b"\n" + save({name: tensor.contiguous() for name, tensor in tensors.items()})
    return zlib.crc32(body).to_bytes(4, "big") + body


def unseal(content: bytes) -> tuple[dict[str, torch.Tensor], Any] | None:
    if len(content) <= 4 or zlib.crc32(memoryview(content)[4:]).to_bytes(4, "big") != content[:4]:
        return None
    end_of_facts = content.index(b"\n", 4)
    return load(content[end_of_facts + 1 :]), json.loads(content[4:end_of_facts])
