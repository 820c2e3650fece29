"""Loading a backbone from a Hub id or a folder, and saving one beside a model."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils import cached_file

from modeling_common.backbone import Backbone, BackboneIdentity
from modeling_common.backbone_bert_clip import BertClipBackbone
from modeling_common.backbone_clip import ClipBackbone
from modeling_common.backbone_siglip import SiglipBackbone
from modeling_common.errors import InputError, MissingFileError, ResourceError
from modeling_common.offline import NO_HUB_KERNELS, how_to_get, one_download, reachable_copy

DEFAULT_TEMPLATE = "a photo of a {}."
DEFAULT_BACKBONE = "google/siglip2-base-patch16-224"
ADAPTERS: dict[str, type[Backbone]] = {"clip": ClipBackbone, "siglip": SiglipBackbone, "bert-clip": BertClipBackbone}
_SUPPORTED = (
    f"Use a ViT CLIP, SigLIP or fixed-resolution SigLIP 2 in transformers' format, such as '{DEFAULT_BACKBONE}'; "
    "ResNet CLIPs have no attention heads to decompose. `conceptlens.convert_openclip` converts an OpenCLIP ViT."
)
# A caller with a cache may spare the hashing. It gets the checkpoint's folder, and the way to hash its weights.
fingerprint_memory = ContextVar[Callable[[Path, Callable[[], str]], str] | None]("fingerprint_memory", default=None)


def fingerprint(model: torch.nn.Module) -> str:
    """A hash of all weights. It ignores their names, which change between transformers releases."""
    arrays = (weight.detach().float().cpu().contiguous().numpy() for weight in model.parameters())
    digests = [hashlib.sha256(array.data).digest() for array in arrays]
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


@contextmanager
def _quiet_config() -> Iterator[None]:
    """SigLIP configs inherit CLIP's unused token ids, and transformers warns about them at every load."""

    def keep(record: logging.LogRecord) -> bool:
        return "_token_id must be" not in record.getMessage()

    logger = logging.getLogger("transformers.configuration_utils")
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)


def _image_settings(source: str, adapter: type[Backbone], size: int, hub: dict[str, Any]) -> dict[str, Any]:
    # Read as JSON, because transformers' image processors may ask for torchvision.
    saved: dict[str, Any] = {}
    for name in ("preprocessor_config.json", "processor_config.json"):
        if not saved and (path := cached_file(source, name, _raise_exceptions_for_missing_entries=False, **hub)):
            document = json.loads(Path(path).read_bytes())
            saved = document.get("image_processor", document)
    return {
        "size": size,
        "mean": list(saved.get("image_mean") or adapter.pixel_mean),
        "std": list(saved.get("image_std") or adapter.pixel_std),
        "resample": int(saved.get("resample", 3)),
    }


def _adapter_for(source: str, config_file: str) -> type[Backbone]:
    document = json.loads(Path(config_file).read_bytes())
    kind, vision = document.get("model_type"), document.get("vision_config") or {}
    if kind not in ADAPTERS:
        raise InputError(f"'{source}' is a model of type '{kind}', which is not a supported backbone. {_SUPPORTED}")
    if "resnet" in str(vision.get("model_type")) or vision.get("vision_use_head") is False:
        raise InputError(f"'{source}' has no ViT with attention pooling, so it is not supported. {_SUPPORTED}")
    return ADAPTERS[kind]


@one_download()
def load_backbone(source: str | Path, dtype: torch.dtype | None = None, **hub: Any) -> Backbone:
    """Load a frozen backbone on the CPU. `hub` takes `revision`, `subfolder`, `token` and the like."""
    source = str(source)
    local = Path(source).is_dir()
    place = reachable_copy(source, **hub)
    remedy = "" if local else f" {how_to_get(source)}"
    try:
        config_file = cached_file(place, "config.json", **hub)
        if config_file is None:
            raise MissingFileError("it has no config.json")
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ResourceError(
            f"Cannot load the backbone '{source}': {cause} Check the Hub id or folder and the connection. {_SUPPORTED}"
        ) from error
    adapter = _adapter_for(source, config_file)
    if not local:
        # Every further file comes from the same commit.
        hub["revision"] = Path(config_file).parents[len(Path(hub.get("subfolder", "")).parts)].name
    hub = {**hub, "trust_remote_code": False}
    with _quiet_config():
        config = getattr(adapter.model_class, "config_class", AutoConfig).from_pretrained(place, **hub)
    try:
        model, report = (adapter.model_class or AutoModel).from_pretrained(
            place, config=config, dtype=torch.float32, output_loading_info=True, **NO_HUB_KERNELS, **hub
        )
    except (SafetensorError, RuntimeError) as error:
        raise ResourceError(f"The weights of '{source}' are damaged ({error}). Download or save them again.") from error
    except OSError as error:
        raise ResourceError(f"Cannot load the weights of '{source}': {error}{remedy}") from error
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"The backbone '{source}' lacks {len(missing)} weights, such as {missing[0]}. {_SUPPORTED}")
    try:
        tokenizer = AutoTokenizer.from_pretrained(place, **hub)
        if tokenizer.vocab_size <= len(tokenizer.all_special_ids):  # transformers makes an empty one from no files
            raise InputError("no vocabulary")
    except (OSError, ValueError, TypeError) as error:
        remedy = remedy or " Save its tokenizer beside it."
        raise ResourceError(f"The backbone '{source}' has no usable tokenizer.{remedy}") from error
    del hub["trust_remote_code"]
    origin = str(Path(source, hub.get("subfolder", "")).resolve()) if local else source
    remember, hashed = fingerprint_memory.get(), partial(fingerprint, model)
    known = remember(Path(config_file).parent, hashed) if remember else hashed()
    identity = BackboneIdentity(origin, None if local else hub["revision"], known)
    # The patches of so400m-patch14-384 cover 378 pixels. A larger photo would lose its edge, and its maps would shift.
    size, patch = config.vision_config.image_size, config.vision_config.patch_size
    settings = _image_settings(place, adapter, size - size % patch * (adapter is SiglipBackbone), hub)
    return adapter(model.to(dtype or torch.float32), tokenizer, settings, identity).requires_grad_(False).eval()


def save_backbone(backbone: Backbone, folder: Path) -> None:
    """Write an ordinary transformers checkpoint that `load_backbone` opens."""
    backbone.exact_model.save_pretrained(folder)
    backbone.tokenizer.save_pretrained(folder)
    settings = backbone.image_settings
    document = {
        "image_mean": settings["mean"],
        "image_std": settings["std"],
        "resample": settings["resample"],
        "size": {"height": settings["size"], "width": settings["size"]},
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(document, indent=1), encoding="utf-8")
