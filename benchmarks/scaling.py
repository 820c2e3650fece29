"""How time and peak memory grow with the images, the concepts and the captions, on a tiny random backbone.

Each case is one command in a fresh process. Its time is CPU time, without the imports, which would hide growth.
"""

import argparse
import csv
import importlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.common import peak_bytes, save_result

SIZES, CONCEPT_COUNTS = (1_000, 10_000), (100, 1_000)
CONCEPTS = [
    " ".join(words)
    for words in product(
        ("small", "large", "old", "new", "wet", "dry", "round", "flat", "long", "short"),
        ("red", "green", "blue", "black", "white", "brown", "grey", "pink", "yellow", "orange"),
        ("dog", "cat", "car", "bus", "cup", "bird", "boat", "chair", "table", "plant"),
    )
]


def run_case(arguments: list[str]) -> None:
    from conceptlens.cli import main

    importlib.import_module(f"conceptlens.workflows.{arguments[0]}ing")
    for late in ("models.siglip.modeling_siglip", "models.auto.tokenization_auto"):
        importlib.import_module(f"transformers.{late}")
    start = time.process_time()
    if main(arguments):
        sys.exit(1)
    seconds = time.process_time() - start
    print(json.dumps({"seconds": round(seconds, 2), "peak_mb": round(peak_bytes() / 1e6)}))


def measured(*arguments: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as out:
        command = [*map(str, arguments), "--out", f"{out}/result", "--device", "cpu"]
        one_thread = {**os.environ, "OMP_NUM_THREADS": "1", "CONCEPTLENS_CACHE": f"{out}/cache"}
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.scaling", "--case", *command],
            env=one_thread,
            stdout=subprocess.PIPE,
            check=True,
        )
    return json.loads(done.stdout.splitlines()[-1])


def prepare(work: Path) -> None:
    """A backbone and two models on it; distinct photos and captions; concept lists."""
    from conceptlens.english import english_lexicon
    from modeling_celf import CelfExtractor, CelfRetriever

    tiny = importlib.import_module("tests.tiny")
    backbone = tiny.save_backbone(work / "backbone", "siglip")
    extractor = CelfExtractor.from_backbone(backbone)
    extractor.lexicon = english_lexicon()
    extractor.save_pretrained(work / "extractor")
    vocabulary = {"entries": [{"name": name} for name in CONCEPTS[:100]]}
    CelfRetriever.from_backbone(backbone, vocabulary=vocabulary, token_counts=[3] * 100).save_pretrained(work / "model")
    for count in CONCEPT_COUNTS:
        (work / f"{count}.txt").write_text("\n".join(CONCEPTS[:count]), encoding="utf-8")
    for size in SIZES:
        (work / str(size)).mkdir()
        for index in range(size):
            tiny.noise(seed=index).save(work / str(size) / f"{index}.jpg")
        phrases = random.Random(0)
        captions = ["A {} near a {}, with no {}.".format(*phrases.sample(CONCEPTS[:200], 3)) for _ in range(size)]
        with (work / f"{size}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([caption] for caption in ("caption", *captions))


def growth(small: dict[str, float], large: dict[str, float]) -> dict[str, Any]:
    ratios = {"time": large["seconds"] / small["seconds"], "memory": large["peak_mb"] / small["peak_mb"]}
    return {"small": small, "large": large, **{name: round(ratio, 2) for name, ratio in ratios.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.add_argument("--prepare", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case or args.prepare:
        return run_case(args.case) if args.case else prepare(args.prepare)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        # Elsewhere, since a child starts with its parent's peak memory.
        subprocess.run([sys.executable, "-m", "benchmarks.scaling", "--prepare", folder], check=True)
        explained = {
            (size, count): measured(
                "explain",
                work / str(size),
                "--model",
                work / "backbone",
                "--concepts",
                work / f"{count}.txt",
                "--method",
                "refined",
            )
            for size, count in product(SIZES, CONCEPT_COUNTS)
        }
        figures = {f"explain, images, {c} concepts": growth(*(explained[s, c] for s in SIZES)) for c in CONCEPT_COUNTS}
        figures |= {f"explain, concepts, {s} images": growth(*(explained[s, c] for c in CONCEPT_COUNTS)) for s in SIZES}
        no_vocabulary = ["--min-images", 10**6]  # whose fixed cost would hide the growth
        for name, command, ending, options in (
            ("predict, images", "predict", "", ["--model", work / "model"]),
            ("extract, captions, labeller", "extract", ".csv", no_vocabulary),
            ("extract, captions, extractor", "extract", ".csv", ["--model", work / "extractor", *no_vocabulary]),
            ("extract, captions, labeller and vocabulary", "extract", ".csv", []),
        ):
            figures[name] = growth(*(measured(command, work / f"{size}{ending}", *options) for size in SIZES))
    return save_result("scaling", {"backbone": "tiny, with random weights", **figures})


if __name__ == "__main__":
    main()
