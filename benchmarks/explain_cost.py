"""The whole `explain` run: its cost per further photo beside plain encoding, and its memory with 1,000 concepts."""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.common import cost_of, fast_precision, processor_kind, save_result
from benchmarks.scaling import CONCEPTS
from conceptlens.data import read_data
from conceptlens.localization.loading import load_chili
from conceptlens.workflows.explaining import explain
from modeling_chili import ChiliModel

# The report draws at most 52 photos, so the later ones add little drawing. Far apart, since the figure is a difference.
FEW, MANY = 40, 200
BATCH, ROUNDS = 8, 3


def peak_gb(photos: str, backbone: str | None) -> float:
    with tempfile.TemporaryDirectory() as out:
        options = ["--out", out, "--concepts", ",".join(CONCEPTS), *(["--model", backbone] if backbone else [])]
        return cost_of("-m", "conceptlens", "explain", photos, *options, cache=out).peak_gb


def _last_tokens(model: ChiliModel, pixels: torch.Tensor) -> torch.Tensor:
    return model.backbone.model.get_image_features(pixel_values=pixels).last_hidden_state


def stock_int8(model: ChiliModel, pixels: torch.Tensor) -> Callable[[], torch.Tensor]:
    """The peer: the image encoder alone under ONNX Runtime's dynamic quantisation, with its defaults, on one thread."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        plain, rounded = f"{folder}/plain.onnx", f"{folder}/int8.onnx"
        torch.onnx.export(model.backbone.model.vision_model, (pixels,), plain, input_names=["pixels"], dynamo=False)
        quantize_dynamic(plain, rounded, op_types_to_quantize=["MatMul"])
        session = onnxruntime.InferenceSession(rounded, options)
    return lambda: torch.from_numpy(session.run(None, {"pixels": pixels.numpy()})[0])


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="../shared/data/coco/val2017", help=f"a folder of {MANY} photos or more")
    parser.add_argument("--backbone")
    args = parser.parse_args()
    photos = [sample.source for sample in read_data(args.data).samples[:MANY]]
    if len(photos) < MANY:
        parser.error(f"--data has {len(photos)} photos. Name a folder of {MANY} or more.")
    with tempfile.TemporaryDirectory() as folder:
        for photo in photos[: 2 * BATCH]:
            (Path(folder) / photo.name).symlink_to(photo.resolve())
        memory = peak_gb(folder, args.backbone)

    torch.set_num_threads(1)  # so that CPU time is work, and holds on a busy machine
    plain = load_chili(args.backbone, device="cpu", dtype="float32")
    models = {"float32": plain, "fast": load_chili(plain, dtype="fast")}
    chosen = fast_precision(models["fast"])
    pixels = plain.processor(images=photos[:BATCH])["pixel_values"]
    encoders: dict[object, Callable[[], torch.Tensor]]
    encoders = {name: partial(_last_tokens, model, pixels) for name, model in models.items()}
    encoders["onnxruntime_int8"] = stock_int8(plain, pixels)
    tokens = {name: encode() for name, encode in encoders.items()}
    runs: dict[object, Callable[[], object]] = {}
    for name, model in models.items():
        run = partial(explain, concepts=CONCEPTS[:10], model=model, method="refined", batch_size=BATCH)
        run(photos[:1])
        runs |= {(name, count): partial(run, photos[:count]) for count in (FEW, MANY)}
    jobs, times = {**encoders, **runs}, defaultdict(list)
    # The encoders are timed before each run, as a shared machine's speed drifts.
    for job in [job for each in runs for job in (*encoders, each)] * ROUNDS:
        with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, CONCEPTLENS_CACHE=empty):
            start = time.process_time()
            jobs[job]()
            times[job].append(time.process_time() - start)
    seconds = {job: fmean(taken) for job, taken in times.items()}
    further = {name: np.subtract(times[name, MANY], times[name, FEW]) / (MANY - FEW) for name in models}
    plain_photo = seconds["float32"] / BATCH
    cosines = {name: torch.cosine_similarity(each, tokens["float32"], -1).mean() for name, each in tokens.items()}
    figures = {
        "backbone": plain.config.backbone_id,
        "fast": chosen,
        "encoder_times_as_fast": {name: round(seconds["float32"] / seconds[name], 2) for name in encoders},
        "token_cosine_to_float32": {name: round(float(value), 4) for name, value in cosines.items()},
        "explain_times_as_fast": {name: round(plain_photo / each.mean(), 2) for name, each in further.items()},
        "explain_by_round": {name: (plain_photo / each).round(2).tolist() for name, each in further.items()},
        "peak_gb_1000_concepts": round(memory, 2),
    }
    save_result(f"explain_cost_{processor_kind()}", figures)


if __name__ == "__main__":
    main()
