"""`--dtype fast`: the fastest precision that this machine runs faithfully, by a brief trial that is remembered."""

import platform
import timeit
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import cosine_similarity, linear

from conceptlens.messages import logger
from conceptlens.storage.keys import code_version, digest
from conceptlens.storage.tensors import TensorCache
from modeling_common.backbone import Backbone
from modeling_common.errors import NumericalError
from modeling_common.images import ImagePreparation, open_image
from modeling_common.precision import precision_of

FAST = "fast"
_PRECISIONS = (torch.float32, torch.int8, torch.bfloat16, torch.float16)
_LEAST_GAIN = 1.2
_ROUNDS = 3  # the choice is remembered, so a busy moment must not make it
_LEAST_WIDTH = 128  # below it, timing a layer measures noise
_LEAST_COSINES = (0.995, 0.98, 0.995)  # to float32's image embeddings, patches and text embeddings
_PHOTOS = ("astronaut.png", "coffee.png")
_TEXTS = ("a photo of a dog.", "rust", "two small boats under a stone bridge")


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _candidates(device: torch.device) -> list[torch.dtype]:
    """Only what the processor has instructions for: the rest is so slow that its trial would not be brief."""
    if device.type != "cpu":
        return [torch.float16, torch.bfloat16]
    if not torch.backends.mkldnn.is_available():
        return []
    integers = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return [torch.int8] * integers + [torch.bfloat16] * torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _seconds(job: Callable[[], torch.Tensor]) -> float:
    return min(timeit.repeat(lambda: job().sum().item(), number=1, repeat=4))  # `item` waits for a GPU


def _layer_seconds(backbone: Backbone) -> float:
    photos = 2 if backbone.device.type == "cpu" else 32
    hidden = torch.ones(photos, backbone.grid**2, backbone.width, device=backbone.device)
    return _seconds(partial(backbone.finish, hidden, backbone.depth - 1))


def _readings(backbone: Backbone) -> tuple[torch.Tensor, ...]:
    from skimage import data_dir

    preparation = ImagePreparation.of(backbone.image_settings)
    pixels = torch.stack([preparation.pixels(open_image(Path(data_dir, name))) for name in _PHOTOS])
    final = backbone.activations(pixels, backbone.depth)
    ids = backbone.tokenize(backbone.tokenizer, _TEXTS, backbone.window)
    return backbone.pool(final), backbone.embed_patches(final), backbone.embed_tokens(ids)


def _is_faithful(backbone: Backbone, exact: tuple[torch.Tensor, ...]) -> bool:
    with suppress(NumericalError):
        pairs = zip(_readings(backbone), exact, _LEAST_COSINES, strict=True)
        return all(cosine_similarity(ours, theirs, dim=-1).mean() >= least for ours, theirs, least in pairs)
    return False


@torch.no_grad()
def _tried(backbone: Backbone) -> torch.dtype:
    plain, times = [], defaultdict(list)
    for _ in range(_ROUNDS):
        plain.append(_layer_seconds(backbone))
        for dtype in _candidates(backbone.device):
            with suppress(AttributeError, RuntimeError, TypeError):  # this build of torch lacks the kernel
                seconds = _layer_seconds(backbone.in_precision(dtype))
                times[dtype].append(seconds)
    gains = {dtype: min(plain) / min(taken) for dtype, taken in times.items()}
    # A near tie goes to the first candidate, so that noise does not decide the results.
    merits = {dtype: gain / _LEAST_GAIN**place for place, (dtype, gain) in enumerate(gains.items())}
    quicker = sorted((dtype for dtype in gains if gains[dtype] >= _LEAST_GAIN), key=lambda dtype: -merits[dtype])
    exact = _readings(backbone) if quicker else ()
    for dtype in quicker:
        if _is_faithful(backbone.in_precision(dtype), exact):
            logger.info("The fast precision here is %s: %.1f times as fast as float32.", _name(dtype), gains[dtype])
            return dtype
        logger.info("%s would be faster here, but changes this backbone's answers too much.", _name(dtype))
    return torch.float32


def _machine(device: torch.device) -> list[object]:
    if device.type == "cuda":
        return [torch.cuda.get_device_name(device)]
    return [device.type, platform.machine(), torch.backends.cpu.get_cpu_capability(), _candidates(device)]


def fastest(backbone: Backbone) -> Backbone:
    """The backbone itself if it is in a lower precision already, or if none is both faster and faithful."""
    if precision_of(backbone.model) != torch.float32 or backbone.width < _LEAST_WIDTH:
        return backbone
    code = code_version("modeling_common", "conceptlens/models/fast.py")
    key = f"{FAST} {digest(backbone.identity.fingerprint, _machine(backbone.device), code)}"
    chosen = _PRECISIONS[TensorCache().agreed(key, lambda: torch.tensor(_PRECISIONS.index(_tried(backbone))))]
    if chosen == torch.float32:
        logger.info("No precision is both faster and faithful on this machine, so the backbone runs in float32.")
        return backbone
    return backbone.in_precision(chosen)


def warn_if_slow(dtype: torch.dtype | None, device: torch.device) -> None:
    """A processor without instructions for half precision imitates it."""
    if device.type == "cpu" and dtype in (torch.float16, torch.bfloat16):
        square = torch.ones(384, 384)
        plain, asked = (_seconds(partial(linear, each, each)) for each in (square, square.to(dtype)))
        if asked > _LEAST_GAIN * plain:
            message = "%s takes %.1f times as long as float32 on this processor. Use --dtype fast."
            logger.warning(message, _name(dtype), asked / plain)
