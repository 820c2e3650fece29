"""What `fit` costs on CUB from an empty cache, and what a second concept list and a dropped concept cost after it."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import save_result
from dataset_scripts.cub import attribute_names, attribute_phrase


def _fit(arguments: list[object], cache: str) -> dict[str, float]:
    """One thread's processor time, which other work on the machine does not stretch and more cores only shorten."""
    environment = {**os.environ, "CONCEPTLENS_CACHE": cache, "OMP_NUM_THREADS": "1"}
    process = subprocess.Popen([sys.executable, "-m", "conceptlens", "fit", *map(str, arguments)], env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("`fit` failed; its message is above.")
    return {"seconds": round(usage.ru_utime + usage.ru_stime), "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="../shared/data/cub")
    parser.add_argument("--backbone", default="google/siglip-base-patch16-224")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="its birds/ is replaced")
    args = parser.parse_args()

    out = args.work / "birds"
    shutil.rmtree(out, ignore_errors=True)
    names = [attribute_phrase(name) for name in attribute_names(args.data).values()]
    with tempfile.TemporaryDirectory() as scratch:
        (listed := Path(scratch, "attributes.txt")).write_text("\n".join(names), encoding="utf-8")
        common = [args.data, "--backbone", args.backbone, "--out"]
        first = _fit([*common, out], scratch)
        again = [*common, shutil.copytree(out, Path(scratch, "birds")), "--concepts", listed]
        second = _fit(again, scratch)
        dropped = _fit([*again, "--stage", "classifier", "--drop", names[0]], scratch)
    runs = {"first": first, "another_list": second, "one_concept_dropped": dropped}
    ratio = round(second["seconds"] / first["seconds"], 3)
    save_result("fit_cost", {"backbone": args.backbone, **runs, "ratio": ratio})


if __name__ == "__main__":
    main()
