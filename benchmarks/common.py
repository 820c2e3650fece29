"""What every benchmark shares: timing by ratio, and the results file."""

import argparse
import json
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def median_seconds(jobs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Time the jobs in turn, after one warm-up round, so that a drifting machine affects them alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def save_result(name: str, figures: Mapping[str, Any]) -> None:
    """Print the figures and keep them, with what they were measured on, in `results/NAME.json`."""
    machine = {"cores": os.cpu_count(), "processor": platform.machine(), "python": platform.python_version()}
    libraries = {library: version(library) for library in ("torch", "transformers")}
    text = json.dumps({**figures, "measured_on": {**machine, **libraries}}, indent=1)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(text + "\n", encoding="utf-8")
    print(text)


def remembered(path: Path, compute: Callable[[], Any]) -> Any:
    """A long step's JSON result, kept so that a benchmark resumes. Delete the work folder after changing code."""
    if not path.exists():
        text = json.dumps(compute())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return json.loads(path.read_bytes())


def celf_parser(description: str | None) -> argparse.ArgumentParser:
    """The options of CELF's benchmarks, which share their fitted models through one work folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for fitted models and steps")
    parser.add_argument("--cmnist", type=Path, help="a built C-MNIST (default: 4,000 complex rows, made in --work)")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds coco, cub and visual_genome")
    parser.add_argument("--backbone", default="google/siglip-base-patch16-224")
    return parser


def cmnist_folder(args: argparse.Namespace) -> Path:
    from conceptlens.building import build_dataset

    folder = args.cmnist or args.work / "cmnist-data"
    return folder if (folder / "README.md").exists() else build_dataset("c-mnist", folder, "complex", size=4000)


def percent(figures: Mapping[str, Any], keys: Iterable[str]) -> dict[str, float]:
    return {key: round(100 * figures[key], 1) for key in keys}
