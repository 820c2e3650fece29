"""What every benchmark shares: timing by ratio, and the results file."""

import argparse
import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

RESULTS_VARIABLE, SUFFIX_VARIABLE = "BENCHMARK_RESULTS", "BENCHMARK_SUFFIX"
PAPER_DTYPE = "float32"  # of the benchmarks that repeat a paper's table
RESULTS = Path(os.environ.get(RESULTS_VARIABLE) or Path(__file__).parent / "results")


def _commit() -> str | None:
    """With a plus if the source differs from it, and None outside a checkout."""
    git = partial(subprocess.check_output, cwd=Path(__file__).parents[1], text=True, stderr=subprocess.DEVNULL)
    try:
        changed = git(["git", "status", "--porcelain", "--", "*.py", ":!tests"])
        return git(["git", "rev-parse", "--short", "HEAD"]).strip() + "+" * bool(changed)
    except (OSError, subprocess.CalledProcessError):
        return None


_COMMIT = _commit()  # now, as the checkout may move on during a long run


def median_seconds(jobs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Time the jobs in turn, after one warm-up round, so that a drifting machine affects them alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


@contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, CONCEPTLENS_CACHE=empty):
        yield


def seconds_of(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return round(time.perf_counter() - start, 2)


def peak_bytes(usage: resource.struct_rusage | None = None) -> int:
    """By default, of this process."""
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Cost(NamedTuple):
    """What one run of a command took, and what it printed."""

    seconds: float  # of the processor's time, which other work on the machine hardly stretches
    waited: float
    peak_gb: float
    said: str


def cost_of(*arguments: object, cache: object) -> Cost:
    """Of Python with these arguments, on one thread."""
    environment = {**os.environ, "CONCEPTLENS_CACHE": str(cache), "OMP_NUM_THREADS": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled, as the libraries are
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        said = "".join(process.stderr or ())
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(said)
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, peak_bytes(usage) / 1e9, said)


def save_result(name: str, figures: Mapping[str, Any]) -> None:
    """Print the figures and keep them in `NAME.json`, with any suffix. They name their "backbone" if they have one."""
    machine = {"cores": os.cpu_count(), "processor": f"{platform.machine()} {processor_kind()}"}
    machine["preloaded"] = Path(os.environ.get("LD_PRELOAD", "")).name or None  # such as the manual's mend for MKL
    libraries = {library: version(library) for library in ("torch", "transformers", "openvino") if find_spec(library)}
    # Every benchmark uses seed 0, but for rows that name another.
    origin = {"commit": _COMMIT, "seed": 0, **machine, "python": platform.python_version(), **libraries}
    text = json.dumps({"backbone": None, **figures, "measured_on": origin}, indent=1)
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}{os.environ.get(SUFFIX_VARIABLE, '')}.json").write_text(text + "\n", encoding="utf-8")
    print(text)


def processor_kind() -> str:
    """As far as it decides the speed of `--dtype fast`."""
    import torch

    from conceptlens.models.openvino import has_bfloat16

    kind = torch.backends.cpu.get_cpu_capability().lower()
    return f"{kind}_vnni" if has_bfloat16() else kind  # every processor with the one has the other


def fast_precision(model: Any) -> str:
    """What `fast` chose for a loaded model. Float32 beside itself would pass for a result, so it ends the run."""
    if (chosen := str(model.backbone.precision)) == "torch.float32":
        raise SystemExit("Here `fast` stays in float32. To try it anew, set CONCEPTLENS_CACHE to an empty folder.")
    return chosen


def work_folder(root: Path, backbone: str | None, *data: object) -> Path:
    """A folder for steps that were made with exactly this backbone, data and code."""
    from conceptlens import load_chili
    from conceptlens.encoding import Scorer
    from conceptlens.storage.keys import code_version, digest

    return root / digest(
        Scorer(load_chili(backbone, dtype="float32")).identity, code_version("benchmarks"), list(map(data_stamp, data))
    )


def data_stamp(source: object) -> object:
    path = Path(str(source))
    files = filter(Path.is_file, [path, *sorted(path.rglob("*"))])
    return [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files] or source


def cached(path: Path, compute: Callable[[], Any]) -> Any:
    """A long step's JSON result, kept so that a benchmark resumes. `path` lies in a `work_folder`."""
    if not path.exists():
        text = json.dumps(compute())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return json.loads(path.read_bytes())


def celf_parser(description: str | None) -> argparse.ArgumentParser:
    """The options of CELF's benchmarks, which share their fitted models through one work folder."""
    from modeling_common.backbone_loading import DEFAULT_BACKBONE

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for fitted models and steps")
    parser.add_argument("--cmnist", type=Path, help="a built C-MNIST (default: 3,000 complex rows, made in --work)")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds coco, cub and visual_genome")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    return parser


def celf_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """With `cmnist` set, and `work` narrowed to the backbone and the data."""
    args = parser.parse_args()
    own_digits, args.cmnist = args.cmnist, args.cmnist or args.work / "complex-3000"
    args.work = work_folder(args.work, args.backbone, args.data, own_digits)
    return args


def built_cmnist(folder: Path, variant: str = "complex", size: int = 3000, seed: int = 0) -> Path:
    from conceptlens.workflows.building import build_dataset

    return folder if (folder / "README.md").exists() else build_dataset("c-mnist", folder, variant, size, seed)


def percent(figures: Mapping[str, Any], keys: Iterable[str]) -> dict[str, float]:
    return {key: round(100 * figures[key], 1) for key in keys}
