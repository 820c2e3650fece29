"""C-MNIST's cost against PNG-encoding its images, its peak memory, and what a default build holds.

python -m benchmarks.cmnist_speed
"""

import io
import json
import multiprocessing
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow.parquet as pq
from PIL import Image

import dataset_scripts.cmnist.builder  # noqa: F401 - so that importing is not timed
from benchmarks.common import peak_bytes, save_result
from conceptlens.workflows.building import build_dataset
from dataset_scripts.cmnist.align import align
from dataset_scripts.cmnist.digits import load_digits
from dataset_scripts.cmnist.recipe import Recipe
from dataset_scripts.export import MANIFEST

SIZES = (1_000, 10_000)


def measure(size: int) -> dict[str, Any]:
    """The whole build is timed: loading and aligning digits, drawing, captions, both PNGs, and parquet."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        out = build_dataset("c-mnist", folder, "complex", size=size) / "complex"
        building = time.process_time() - start
        peak = peak_bytes()
        encoding = _encoding_seconds(out)
        return {
            "build_cpu_seconds": round(building, 1),
            "png_cpu_seconds": round(encoding, 1),
            "ratio": round(building / encoding, 2),
            "peak_memory_mb": round(peak / 1e6),
            "disk_mb": round(sum(path.stat().st_size for path in out.iterdir()) / 1e6),
            **_contents(out),
        }


def _encoding_seconds(out: Path) -> float:
    seconds = 0.0
    for path in out.glob("*.parquet"):
        for batch in pq.ParquetFile(path).iter_batches(100, columns=["image"]):
            images = [Image.open(io.BytesIO(row["image"]["bytes"])).convert("RGB") for row in batch.to_pylist()]
            start = time.process_time()
            for image in images:
                image.save(io.BytesIO(), "PNG")
            seconds += time.process_time() - start
    return seconds


def _contents(out: Path) -> dict[str, Any]:
    rows = pq.read_table(sorted(out.glob("*.parquet")), columns=["concepts", "mentions"]).to_pylist()
    counts = Counter(concept for row in rows for concept in row["concepts"])
    mentions = [mention for row in rows for mention in row["mentions"]]
    manifest = json.loads((out / MANIFEST).read_bytes())
    return {
        "concepts": len(counts),
        "rarest_concept_share": round(min(counts.values()) / len(rows), 4),
        "unmentioned_share": round(1 - len(mentions) / counts.total(), 4),
        "synonym_share": round(sum(mention["synonym"] for mention in mentions) / counts.total(), 4),
        "digits_drawn": manifest["digits_drawn"],
        "rejected_share": manifest["rejected_share"],
    }


def rotation_recovery() -> dict[str, Any]:
    """Set every fifth embedded digit upright, turn it by a known angle, and see what the alignment answers."""
    rng = np.random.default_rng(0)
    images, values = load_digits(None)
    errors, tried = [], 0
    for image, value in zip(images[::5], values[::5].tolist(), strict=True):
        upright, turn = align(image, value), rng.uniform(-40, 40)
        if upright.confidence > Recipe.confidence:
            tried += 1
            matrix = cv2.getRotationMatrix2D((13.5, 13.5), upright.angle + turn, 1)
            found = align(cv2.warpAffine(image, matrix, (28, 28), flags=cv2.INTER_CUBIC), value)
            if found.confidence > Recipe.confidence:
                errors.append(abs(found.angle + turn))
    median, worst_tenth = np.percentile(errors, [50, 90]).round(1)
    return {"turned": tried, "accepted": len(errors), "median_error_degrees": median, "p90_error_degrees": worst_tenth}


def main() -> None:
    figures = {}
    for size in SIZES:  # a fresh process each, since peak memory never falls
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures[f"{size} rows"] = pool.submit(measure, size).result()
    save_result("cmnist_speed", {**figures, "rotation_recovery": rotation_recovery()})


if __name__ == "__main__":
    main()
