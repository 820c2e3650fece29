"""The whole `explain` run: its cost per further photo beside plain encoding, and its memory with 1,000 concepts."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.common import save_result
from benchmarks.scaling import CONCEPTS
from conceptlens.data import read_data
from conceptlens.models.resolving import load_chili
from conceptlens.workflows.explaining import explain

FEW, MANY, BATCH = 8, 40, 8


def peak_gb(photos: str, backbone: str | None) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-m",
            "conceptlens",
            "explain",
            photos,
            "--out",
            out,
            "--concepts",
            ",".join(CONCEPTS),
        ]
        empty_cache = {**os.environ, "CONCEPTLENS_CACHE": out}
        subprocess.run([*command, *(["--model", backbone] if backbone else [])], check=True, env=empty_cache)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="../shared/data/coco/val2017", help="a folder of 40 photos or more")
    parser.add_argument("--backbone")
    args = parser.parse_args()
    photos = [sample.source for sample in read_data(args.data).samples[:MANY]]
    with tempfile.TemporaryDirectory() as folder:
        for photo in photos[: 2 * BATCH]:
            (Path(folder) / photo.name).symlink_to(photo.resolve())
        memory = peak_gb(folder, args.backbone)

    model = load_chili(args.backbone, device="cpu")
    pixels = model.processor(images=photos[:BATCH])["pixel_values"]
    run = partial(explain, concepts=CONCEPTS[:10], model=model, method="refined", batch_size=BATCH)
    jobs = {
        "plain": partial(model.backbone.model.get_image_features, pixel_values=pixels),
        "few": partial(run, photos[:FEW]),
        "many": partial(run, photos),
    }
    torch.set_num_threads(1)  # so that CPU time is work, and holds on a busy machine
    jobs["plain"]()
    run(photos[:1])
    seconds = dict.fromkeys(jobs, 0.0)
    for name in [*jobs] * 2:
        with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, CONCEPTLENS_CACHE=empty):
            start = time.process_time()
            jobs[name]()
            seconds[name] += time.process_time() - start
    ratio = (seconds["many"] - seconds["few"]) / (MANY - FEW) / (seconds["plain"] / BATCH)
    save_result("explain_cost", {"per_further_photo": round(ratio, 3), "peak_gb_1000_concepts": round(memory, 2)})


if __name__ == "__main__":
    main()
