"""What `fit` costs on CUB from an empty cache, and what a second concept list and a dropped concept cost after it."""

import argparse
import re
import shutil
import tempfile
from pathlib import Path

from benchmarks.common import Cost, cost_of, save_result
from dataset_scripts.cub import attribute_names, attribute_phrase
from modeling_common.backbone_loading import DEFAULT_BACKBONE


def _figures(cost: Cost) -> dict[str, object]:
    [expected] = re.findall("Expected time on this machine: ([^,.]+)", cost.said)
    times = {"seconds": round(cost.seconds), "waited": round(cost.waited), "expected": expected}
    return {**times, "peak_gb": round(cost.peak_gb, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/cub"))
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--dtype", default="fast")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="its birds/ is replaced")
    args = parser.parse_args()

    out, runs = args.work / "birds", {}
    shutil.rmtree(out, ignore_errors=True)
    names = [attribute_phrase(name) for name in attribute_names(args.data).values()]
    fit = ["-m", "conceptlens", "fit", args.data.resolve(), "--backbone", args.backbone]
    with tempfile.TemporaryDirectory() as scratch:
        (listed := Path(scratch, "attributes.txt")).write_text("\n".join(names), encoding="utf-8")
        fit += ["--dtype", args.dtype, "--out"]
        runs["first"] = cost_of(*fit, out, cache=scratch)
        fit += [shutil.copytree(out, Path(scratch, "birds")), "--concepts", listed]
        runs["another_list"] = cost_of(*fit, cache=scratch)
        runs["one_concept_dropped"] = cost_of(*fit, "--stage", "classifier", "--drop", names[0], cache=scratch)
    figures = {
        name: {**_figures(cost), "times_the_first": round(cost.seconds / runs["first"].seconds, 3)}
        for name, cost in runs.items()
    }
    save_result("fit_cost", {"backbone": args.backbone, "dtype": args.dtype, **figures})


if __name__ == "__main__":
    main()
