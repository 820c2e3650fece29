"""`--dtype fast`: the first precision that this machine runs fast and faithfully, by a trial that is remembered."""

import platform
import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import cosine_similarity, linear

from conceptlens.messages import logger
from conceptlens.models import openvino
from conceptlens.storage.keys import code_version, digest
from conceptlens.storage.tensors import TensorCache
from modeling_common.backbone import Backbone
from modeling_common.errors import NumericalError
from modeling_common.images import ImagePreparation, open_image
from modeling_localizer.image_features import encode_images

FAST = "fast"
_PRECISIONS = (torch.float32, torch.int8, torch.bfloat16, torch.float16)
_LEAST_GAIN = 1.2
_ROUNDS = 3  # the choice is remembered, so a busy moment must not make it
_LEAST_WIDTH = 128  # below it, a pass is mostly overhead
_LEAST_COSINES = (0.995, 0.98, 0.995)  # to float32's image embeddings, patches and text embeddings
_PHOTOS = ("astronaut.png", "coffee.png")
_TEXTS = ("a photo of a dog.", "rust", "two small boats under a stone bridge")


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _candidates(device: torch.device) -> list[torch.dtype]:
    """The best first. On a processor without instructions for bfloat16, even its trial would take long."""
    if device.type != "cpu":
        return [torch.float16, torch.bfloat16]
    return [torch.int8] + [torch.bfloat16] * openvino.has_bfloat16() if openvino.is_installed() else []


def running_in(backbone: Backbone, dtype: torch.dtype) -> Backbone:
    if dtype == torch.int8:
        return backbone.in_precision(torch.float32, openvino.OpenVino())
    return backbone.in_precision(dtype)


def _seconds(job: Callable[[], torch.Tensor], repeat: int = 4) -> float:
    return min(timeit.repeat(lambda: job().sum().item(), number=1, repeat=repeat))  # `item` waits for a GPU


def photo_seconds(backbone: Backbone) -> float:
    """Of encoding one photo, in a batch that keeps the device busy."""
    photos, size = 1 if backbone.device.type == "cpu" else 32, backbone.image_settings["size"]
    pixels = torch.ones(photos, 3, size, size, device=backbone.device)
    return _seconds(lambda: encode_images(backbone, pixels).embedding, repeat=1) / photos


def _readings(backbone: Backbone) -> tuple[torch.Tensor, ...]:
    from skimage import data_dir

    preparation = ImagePreparation.of(backbone.image_settings)
    pixels = torch.stack([preparation.pixels(open_image(Path(data_dir, name))) for name in _PHOTOS])
    features = encode_images(backbone, pixels)
    ids = backbone.tokenize(backbone.tokenizer, _TEXTS, backbone.window)
    return features.embedding, features.patches, backbone.embed_tokens(ids)


def _is_faithful(backbone: Backbone, exact: tuple[torch.Tensor, ...]) -> bool:
    with suppress(NumericalError):
        pairs = zip(_readings(backbone), exact, _LEAST_COSINES, strict=True)
        return all(cosine_similarity(ours, theirs, dim=-1).mean() >= least for ours, theirs, least in pairs)
    return False


def _gain(backbone: Backbone, faster: Backbone) -> float:
    rounds = [(photo_seconds(backbone), photo_seconds(faster)) for _ in range(_ROUNDS)]
    plain, taken = map(min, zip(*rounds, strict=True))
    return plain / taken


@torch.no_grad()
def _tried(backbone: Backbone) -> torch.dtype:
    exact = _readings(backbone)
    for dtype in _candidates(backbone.device):
        faster = running_in(backbone, dtype)
        try:
            is_faithful = _is_faithful(faster, exact)
        except Exception as error:  # each runtime has its own classes
            logger.info("%s does not run here: %s", _name(dtype), str(error).strip().rpartition("\n")[2])
            continue
        if not is_faithful:
            logger.info("%s changes this backbone's answers too much.", _name(dtype))
        elif (gain := _gain(backbone, faster)) >= _LEAST_GAIN:
            logger.info("The fast precision here is %s: %.1f times as fast as float32.", _name(dtype), gain)
            return dtype
    return torch.float32


def _machine(backbone: Backbone) -> list[object]:
    device = backbone.device
    if device.type == "cuda":
        return [torch.cuda.get_device_name(device)]
    runtime = openvino.OpenVino().identity(backbone.model) if openvino.is_installed() else None
    return [device.type, platform.machine(), runtime]


def fastest(backbone: Backbone) -> Backbone:
    """The backbone itself if it is in a lower precision already, or if none is both faster and faithful."""
    if backbone.precision != torch.float32 or backbone.width < _LEAST_WIDTH:
        return backbone
    code = code_version("modeling_common", "conceptlens/models/fast.py")
    key = f"{FAST} {digest(backbone.identity.fingerprint, _machine(backbone), code)}"
    chosen = _PRECISIONS[TensorCache().agreed(key, lambda: torch.tensor(_PRECISIONS.index(_tried(backbone))))]
    if chosen == torch.float32:
        logger.info("No precision is both faster and faithful on this machine, so the backbone runs in float32.")
        return backbone
    return running_in(backbone, chosen)


def warn_if_slow(dtype: torch.dtype | None, device: torch.device) -> None:
    """A processor without instructions for half precision imitates it."""
    if device.type == "cpu" and dtype in (torch.float16, torch.bfloat16):
        square = torch.ones(384, 384)
        plain, asked = (_seconds(partial(linear, each, each)) for each in (square, square.to(dtype)))
        if asked > _LEAST_GAIN * plain:
            message = "%s takes %.1f times as long as float32 on this processor. Use --dtype fast."
            logger.warning(message, _name(dtype), asked / plain)
