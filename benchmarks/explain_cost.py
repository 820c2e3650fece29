"""The whole default `explain` beside transformers' own encoding, with two runtimes as they come."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from PIL import Image
from transformers import AutoImageProcessor

from benchmarks.common import cost_of, empty_cache, fast_precision, processor_kind, save_result
from benchmarks.interfaces import CONCEPTS
from benchmarks.made_photos import LARGE, SMALL, made_photos
from benchmarks.scaling import CONCEPTS as MANY_CONCEPTS
from conceptlens.localization.loading import load_chili
from conceptlens.models import openvino
from conceptlens.workflows.explaining import explain
from modeling_chili import ChiliModel

# The report draws at most 52 photos, so the later ones add little drawing. Far apart, since one figure is a difference.
COUNTS = {SMALL: (100, 600), LARGE: (80, 240)}
BATCH = 8
Encode = Callable[[], torch.Tensor]


def peak_gb(photos: Path, backbone: str | None) -> float:
    with tempfile.TemporaryDirectory() as out:
        options = ["--out", out, "--concepts", ",".join(MANY_CONCEPTS), *(["--model", backbone] if backbone else [])]
        return cost_of("-m", "conceptlens", "explain", photos, *options, cache=out).peak_gb


def _seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def stock_runtimes(model: ChiliModel, pixels: torch.Tensor) -> dict[str, Encode]:
    """The image encoder alone, on one thread: in ONNX Runtime's dynamic int8, and in OpenVINO's default precision."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    settings = {name: openvino._settings()[name] for name in ("INFERENCE_PRECISION_HINT", "INFERENCE_NUM_THREADS")}
    with tempfile.TemporaryDirectory() as folder:
        plain, rounded = f"{folder}/plain.onnx", f"{folder}/int8.onnx"
        torch.onnx.export(model.backbone.model.vision_model, (pixels,), plain, input_names=["pixels"], dynamo=False)
        quantize_dynamic(plain, rounded, op_types_to_quantize=["MatMul"])
        session = onnxruntime.InferenceSession(rounded, options)
        compiled = openvino._core().compile_model(plain, "CPU", settings)
    return {
        "onnxruntime_int8": lambda: torch.from_numpy(session.run(None, {"pixels": pixels.numpy()})[0]),
        "openvino": lambda: torch.from_numpy(compiled(pixels.numpy())[0]),
    }


def encoders(plain: ChiliModel, fast: ChiliModel, pixels: torch.Tensor) -> dict[str, Any]:
    def ours() -> torch.Tensor:
        tokens = fast.backbone.activations(pixels, fast.backbone.depth)
        return fast.backbone.model.vision_model.post_layernorm(tokens)

    jobs: dict[str, Encode] = {
        "float32": lambda: plain.backbone.model.get_image_features(pixel_values=pixels).last_hidden_state,
        "fast": ours,
        **stock_runtimes(plain, pixels),
    }
    tokens = {name: job() for name, job in jobs.items()}
    rounds = [{name: _seconds(job) for name, job in jobs.items()} for _ in range(3)]
    return {
        name: {
            "times_as_fast": round(fmean(each["float32"] / each[name] for each in rounds), 2),
            "token_cosine": round(float(torch.cosine_similarity(tokens[name], tokens["float32"], -1).mean()), 4),
        }
        for name in jobs
    }


def whole(fast: ChiliModel, baseline: Callable[[], object], photos: list[Path], few: int) -> dict[str, float]:
    """`baseline` takes a batch. It is timed around each run, as a shared machine's speed drifts."""
    plain, taken = [_seconds(baseline)], []
    for count in (few, len(photos)):
        with empty_cache():
            taken.append(_seconds(partial(explain, photos[:count], concepts=CONCEPTS, model=fast)))
        plain += [_seconds(baseline) for _ in range(2)]
    plain_photo = fmean(plain) / BATCH
    return {
        "photos": len(photos),
        "baseline_ms": round(1000 * plain_photo),
        "all_included": round(plain_photo * len(photos) / taken[1], 2),
        "each_further_photo": round(plain_photo * (len(photos) - few) / (taken[1] - taken[0]), 2),
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/bar"), help="labelled photos to cut from")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--backbone")
    parser.add_argument("--small-only", action="store_true", help="without large photos, and without the memory")
    args = parser.parse_args()

    def photos(size: tuple[int, int]) -> list[Path]:
        found = made_photos(args.data, args.work, size, COUNTS[size][1]).glob("*/*.jpg")
        return sorted(found, key=lambda path: int(path.stem))

    figures: dict[str, Any] = {}
    if not args.small_only:  # first, as a child's peak starts from its parent's memory
        few = made_photos(args.data, args.work, SMALL, 2 * BATCH)
        figures["peak_gb_1000_concepts"] = round(peak_gb(few, args.backbone), 2)
    torch.set_num_threads(1)  # so that CPU time is work, and holds on a busy machine
    plain = load_chili(args.backbone, device="cpu", dtype="float32")
    fast, small = load_chili(plain, dtype="fast"), photos(SMALL)
    with empty_cache():
        explain(small[:1], concepts=CONCEPTS, model=fast)  # it converts the encoders
    pixels, encode = plain.processor(images=small[:BATCH])["pixel_values"], plain.backbone.model.get_image_features
    figures |= {"backbone": plain.config.backbone_id, "fast": fast_precision(fast)}
    figures["encoders"] = encoders(plain, fast, pixels)
    figures["small"] = whole(fast, partial(encode, pixel_values=pixels), small, COUNTS[SMALL][0])
    if not args.small_only:
        large, processor = photos(LARGE), AutoImageProcessor.from_pretrained(plain.config.backbone_id)

        def script() -> None:
            encode(**processor(images=list(map(Image.open, large[:BATCH])), return_tensors="pt"))

        figures["large"] = whole(fast, script, large, COUNTS[LARGE][0])
    save_result(f"explain_cost_{processor_kind()}", figures)


if __name__ == "__main__":
    main()
