"""The patch encoder, DINOv2: self-supervised, it knows no words, but its patches group by object and by part."""

import os
import warnings
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch.nn.functional import interpolate, normalize
from transformers import AutoModel, PreTrainedModel
from transformers.utils import cached_file

from modeling_common.backbone import Backbone, BackboneIdentity, finite
from modeling_common.backbone_loading import fingerprint
from modeling_common.errors import InputError, ResourceError
from modeling_common.images import ImagePreparation
from modeling_common.offline import NO_HUB_KERNELS, how_to_get, one_download, reachable_copy
from modeling_common.runtime import Pass, Runtime, Tensors

DEFAULT_PATCH_ENCODER = "facebook/dinov2-small"
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TRIAL_GRID, _LEAST_COSINE = 8, 0.98


@dataclass
class PatchEncoder:
    """Not a module, so that it stays out of the weights of the model that uses it."""

    model: PreTrainedModel
    identity: BackboneIdentity
    _faithful: dict[torch.dtype, bool] = field(default_factory=lambda: {torch.float32: True})

    @property
    def width(self) -> int:
        return self.model.config.hidden_size

    def preparation(self, grid: int) -> ImagePreparation:
        """For `grid` patches a side, with values from 0 to 1."""
        return ImagePreparation(grid * self.model.config.patch_size, (0, 0, 0), (1, 1, 1))

    def _layers(self, tokens: torch.Tensor) -> Tensors:
        for layer in self.model.encoder.layer:
            tokens = layer(tokens)
        return (self.model.layernorm(tokens),)

    def _features(self, rgb: torch.Tensor, device: torch.device, dtype: torch.dtype, runtime: Runtime) -> torch.Tensor:
        mean, std = torch.tensor([_MEAN, _STD], device=device)[..., None, None]
        model, halved = self.model.to(device), dtype.itemsize == 2
        work = Pass(self.identity.fingerprint, self._layers, model, [model.encoder, model.layernorm], [[1]])
        with torch.autocast(device.type, dtype if halved else None, enabled=halved):
            [tokens] = runtime.run(work, model.embeddings((rgb.to(device) - mean) / std))
        return normalize(tokens[:, 1:].float(), dim=-1)

    def _is_faithful(self, backbone: Backbone) -> bool:
        """Tried on fixed blots of colour, so that the answer does not depend on which photo comes first."""
        colours = torch.rand(1, 3, 5, 5, generator=torch.Generator().manual_seed(0))
        blots = interpolate(colours, self.preparation(_TRIAL_GRID).size, mode="bilinear")
        ours = self._features(blots, backbone.device, backbone.precision, backbone.runtime)
        exact = self._features(blots, backbone.device, torch.float32, Runtime())
        if not (faithful := bool((ours * exact).sum(-1).mean() >= _LEAST_COSINE)):
            message = f"{backbone.precision} changes '{self.identity.id}' too much, so it runs in float32."
            warnings.warn(message, stacklevel=2)
        return faithful

    @torch.no_grad()
    def features(self, rgb: torch.Tensor, backbone: Backbone) -> torch.Tensor:
        """Unit features, (images, patches, dim), of (images, 3, size, size) from 0 to 1. It runs as `backbone` does."""
        if (dtype := backbone.precision) not in self._faithful:
            self._faithful[dtype] = self._is_faithful(backbone)
        dtype, runtime = (dtype, backbone.runtime) if self._faithful[dtype] else (torch.float32, Runtime())
        return finite(self._features(rgb, backbone.device, dtype, runtime))


@one_download()
def load_patch_encoder(source: str | os.PathLike, **hub: Any) -> PatchEncoder:
    """A DINOv2 from a Hub id or a folder. `hub` takes `revision`, `subfolder`, `token` and the like."""
    source, local = str(source), Path(source).is_dir()
    place = reachable_copy(source, **hub)
    try:
        config_file = Path(cached_file(place, "config.json", **hub) or "")
        model, report = AutoModel.from_pretrained(
            place, dtype=torch.float32, output_loading_info=True, trust_remote_code=False, **NO_HUB_KERNELS, **hub
        )
    except (OSError, ValueError, SafetensorError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ResourceError(
            f"Cannot load '{source}', which sharp maps, `teach` and `fit` need: {cause} {how_to_get(source)}"
        ) from error
    if model.config.model_type != "dinov2" or report["missing_keys"]:
        raise InputError(
            f"'{source}' is not a whole DINOv2, so it cannot outline sharp maps. Use '{DEFAULT_PATCH_ENCODER}'."
        )
    revision = None if local else config_file.parents[len(Path(hub.get("subfolder", "")).parts)].name
    return PatchEncoder(model.requires_grad_(False).eval(), BackboneIdentity(source, revision, fingerprint(model)))


_shared = lru_cache(maxsize=2)(load_patch_encoder)


def checked_against(pin: dict[str, Any] | None, encoder: PatchEncoder) -> PatchEncoder:
    if pin and pin["fingerprint"] != encoder.identity.fingerprint:
        raise InputError(f"This model learnt on other weights than '{encoder.identity.id}' has. Teach or fit it again.")
    return encoder


def pinned_patch_encoder(pin: dict[str, Any] | None, **hub: Any) -> PatchEncoder:
    """The one that a model was taught on, or else the default."""
    source = pin or {"id": os.environ.get("CONCEPTLENS_GUIDE") or DEFAULT_PATCH_ENCODER, "revision": None}
    return checked_against(pin, _shared(source["id"], revision=source["revision"], **hub))
