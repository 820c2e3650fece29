"""Remembering a checkpoint's fingerprint. Hashing SigLIP 2 takes a second, and pages in 0.8 GB that is hardly used."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from conceptlens.storage.keys import code_version, digest, file_stamp
from conceptlens.storage.tensors import TensorCache
from modeling_common.backbone_loading import fingerprint_memory


def _remembered(folder: Path, compute: Callable[[], str]) -> str:
    stamps = [file_stamp(path.resolve()) for path in sorted(folder.iterdir()) if path.is_file()]
    if None in stamps:
        return compute()
    key = f"fingerprint {digest(stamps, code_version('modeling_common'))}"
    kept = TensorCache().agreed(key, lambda: torch.tensor(list(bytes.fromhex(compute()))))
    return bytes(kept.tolist()).hex()


@contextmanager
def remembering_fingerprints() -> Iterator[None]:
    """Within, a backbone whose files have not changed is not hashed again."""
    token = fingerprint_memory.set(_remembered)
    try:
        yield
    finally:
        fingerprint_memory.reset(token)
