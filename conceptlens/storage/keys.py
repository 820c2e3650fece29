"""The hashes by which stored work is found again, or known to be out of date."""

import hashlib
import json
import time
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conceptlens.version import __version__
from modeling_common.ownership import file_digest

if TYPE_CHECKING:
    import torch

_ROOT = Path(__file__).parents[2]  # the checkout, or where the wheel is installed
_SOURCES = (".py", ".txt", ".csv")  # word lists decide results too
_SETTLED_NS = 2 * 10**9  # the coarsest step of a file system's clock
_LIBRARIES = ("torch", "transformers", "pillow")
_PARTS = (
    "english.py", "data", "models", "encoding", "measures", "celf", "chili", "localization", "bottleneck", "workflows",
)  # fmt: skip
_COMPUTING = (
    "modeling_common", "modeling_celf", "modeling_chili", "modeling_localizer", "evaluate_metrics",
    *(f"conceptlens/{part}" for part in _PARTS),
)  # fmt: skip


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:16]


def file_stamp(path: Path) -> tuple[Any, ...] | None:
    """What changes whenever the file does. A file written just now could change again within one tick."""
    status = path.stat()
    if abs(time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns)) < _SETTLED_NS:
        return None
    return path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def tensors_digest(tensors: Iterable["torch.Tensor"]) -> str:
    contents = (tensor.detach().cpu().double().numpy().tobytes() for tensor in tensors)
    return digest([hashlib.sha256(content).hexdigest() for content in contents])


def weights_sample(weights: Iterable["torch.Tensor"]) -> str:
    """A fingerprint dates from loading. A few numbers of each weight show whether they were rounded or tuned since."""
    return tensors_digest(weight.flatten()[:: weight.numel() // 61 + 1] for weight in weights)


@cache
def code_version(*folders: str) -> str:
    """Our source in `folders`, by default all that computes, and the libraries. Source changes between releases too."""
    places = [_ROOT / folder for folder in folders or _COMPUTING]
    paths = (path for place in places for path in [place, *sorted(place.rglob("*"))])
    files = [path for path in paths if path.suffix in _SOURCES and path.is_file()]
    return digest(__version__, list(map(version, _LIBRARIES)), list(map(file_digest, files)))
