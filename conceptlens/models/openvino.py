"""Frozen passes on OpenVINO, with weights in int8. Each is traced from its torch code, once, into the cache."""

import importlib
import os
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel

from conceptlens.models.int8_graphs import round_products, round_weights
from conceptlens.storage.keys import code_version, digest, weights_sample
from conceptlens.storage.tensors import TensorCache
from modeling_common.runtime import Pass, Runtime, Tensors

_GROUP = 128  # of a token's activations, those that share a scale
_KEPT = 8  # compiled passes, of up to 100 MB each for a B/16
_lock = threading.Lock()
_compiled: OrderedDict[tuple[str, int], Any] = OrderedDict()


def is_installed() -> bool:
    return find_spec("openvino") is not None


@cache
def _openvino() -> ModuleType:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or its import and each conversion would report to Intel
    return importlib.import_module("openvino")


@cache
def _core() -> Any:
    return _openvino().Core()


@cache
def has_bfloat16() -> bool:
    """Instructions for it, where other processors imitate it slowly. torch is asked too, as it can be held to AVX2."""
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_wide and "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@cache
def _processor() -> str:
    name, instructions = _core().get_property("CPU", "FULL_DEVICE_NAME"), torch.backends.cpu.get_cpu_capability()
    return digest(_openvino().__version__, name, instructions, has_bfloat16())


def _settings() -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if has_bfloat16() else "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": _GROUP,
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,  # processes that share a run would all take the first cores
    }


class _Traceable(nn.Module):
    """The converter takes only modules."""

    def __init__(self, function: Callable[..., Tensors]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Tensors:
        return self.function(*inputs)


def _converted(work: Pass, inputs: Tensors) -> Any:
    as_written = torch.autocast("cpu", enabled=False)  # the graph is kept, so no mode of the caller's may shape it
    with warnings.catch_warnings(), torch.inference_mode(False), torch.no_grad(), as_written:
        warnings.simplefilter("ignore")  # of checks that the trace leaves out, and the caller repeats
        examples = tuple(each[:1].clone() for each in inputs)
        shapes = [
            [-1 if axis in free else size for axis, size in enumerate(example.shape)]
            for example, free in zip(examples, work.free_axes, strict=True)
        ]
        traced = torch.jit.trace(_Traceable(work.function), examples, check_trace=False)
        graph = _openvino().convert_model(traced, example_input=examples, input=shapes)
    # Every processor with bfloat16 has VNNI, and the other way runs on all.
    (round_weights if has_bfloat16() else round_products)(graph, _openvino().opset13)
    return _core().compile_model(graph, "CPU", _settings())


def _loaded(key: str, work: Pass, inputs: Tensors) -> Any:
    store = TensorCache()
    if (kept := store.get(key)) is not None:
        return _core().import_model(kept.numpy().tobytes(), "CPU", _settings())
    compiled = _converted(work, inputs)
    store.put(key, torch.frombuffer(compiled.export_model().getbuffer(), dtype=torch.uint8))
    return compiled


def _is_frozen(work: Pass, inputs: Tensors) -> bool:
    """A compiled pass would give no gradients, and would leave out the hooks and layers that LoRA adds."""
    modules = [module for part in work.parts for module in part.modules()]
    with _lock:  # another thread's conversion has hooks of its own
        if any(module._forward_hooks or module._forward_pre_hooks for module in modules):
            return False
    weights = (weight for module in modules for weight in module.parameters(recurse=False))
    return not any(each.requires_grad for each in (*inputs, *weights))


class OpenVino(Runtime):
    """For a float32 model on the CPU. A pass that is not frozen stays in torch, in bfloat16 where that is fast."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}

    def _serves(self, model: PreTrainedModel) -> bool:
        return model.device.type == "cpu" and model.dtype == torch.float32

    def precision(self, model: PreTrainedModel) -> torch.dtype:
        return torch.int8 if self._serves(model) else model.dtype

    def identity(self, model: PreTrainedModel) -> str:
        code = code_version("conceptlens/models/openvino.py", "conceptlens/models/int8_graphs.py")
        return f"int8 {_processor()} {code}" if self._serves(model) else super().identity(model)

    def _key(self, work: Pass) -> str:
        if work.name not in self._keys:
            weights = weights_sample(weight for part in work.parts for weight in part.parameters())
            model = work.name, weights, work.model.config.to_json_string()
            code = code_version("modeling_common", "modeling_localizer/patch_encoder.py")
            self._keys[work.name] = f"openvino {digest(model, self.identity(work.model), code)}"
        return self._keys[work.name]

    def _request(self, work: Pass, inputs: Tensors) -> Any:
        with _lock:
            place = self._key(work), torch.get_num_threads()
            _compiled[place] = _compiled.pop(place, None) or _loaded(place[0], work, inputs)
            if len(_compiled) > _KEPT:
                _compiled.popitem(last=False)
            return _compiled[place].create_infer_request()

    def run(self, work: Pass, *inputs: torch.Tensor) -> Tensors:
        if not self._serves(work.model) or torch.jit.is_tracing() or not inputs[0].numel():
            return work.function(*inputs)
        if not _is_frozen(work, inputs):
            with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16()):
                return tuple(each.float() for each in work.function(*inputs))
        inputs = tuple(each.float() for each in inputs)  # a caller's autocast may have halved them
        # One photo or text at a time: it is hardly slower, and its result cannot depend on its batch.
        request, rows = self._request(work, inputs), zip(*(each.split(1) for each in inputs), strict=True)
        outputs = [request.infer([each.numpy() for each in row]).to_tuple() for row in rows]
        return tuple(torch.from_numpy(np.concatenate(parts)) for parts in zip(*outputs, strict=True))
