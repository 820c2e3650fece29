"""Calibrations that need not be made again: those that ship, and those in the cache."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from conceptlens.encoding.identity import encoder_identity
from conceptlens.storage.cache import CALIBRATIONS, cache_folder
from conceptlens.storage.keys import code_version, digest
from modeling_chili import ChiliModel

SHIPPED = Path(__file__).parents[2] / "models" / "head_weights"
Kept = tuple[dict[str, Any], dict[str, torch.Tensor]]  # settings, and tensors of the localizer's parts


def shipped_for(model: ChiliModel) -> Iterator[Kept]:
    """For exactly its backbone, in any prompt and image preparation."""
    for path in SHIPPED.glob("*.json"):
        settings = json.loads(path.read_bytes())
        if settings["calibration"]["backbone_fingerprint"] == model.config.backbone_fingerprint:
            tensors = load_file(path.with_suffix(".safetensors"))
            yield settings, {name.removeprefix("localizer."): t for name, t in tensors.items() if name.count(".") == 2}


def cached(kind: str, model: ChiliModel, make: Callable[[], Kept]) -> Kept:
    """Made once for a backbone, its precision, its prompt and its image preparation."""
    encoder = encoder_identity(model.backbone, model.config.preparation)
    key = digest(kind, encoder, model.config.prompt_template, code_version("conceptlens/localization"))
    path = cache_folder() / CALIBRATIONS / f"{key}.safetensors"
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
        return json.loads(file.metadata()["settings"]), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    settings, tensors = make()
    with suppress(OSError, SafetensorError):  # a full or read-only cache only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file({name: each.contiguous() for name, each in tensors.items()}, path, {"settings": json.dumps(settings)})
    return settings, tensors
