"""A day's work on a large set: the first call encodes it, and the others follow in the same cache."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import conceptlens
from benchmarks.common import empty_cache, save_result, seconds_of
from benchmarks.interfaces import CONCEPTS
from benchmarks.made_photos import SMALL, made_photos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/bar"), help="labelled photos to cut from")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--backbone")
    parser.add_argument("--photos", type=int, default=10_000)
    args = parser.parse_args()
    data, chili = made_photos(args.data, args.work, SMALL, args.photos), conceptlens.load_chili(args.backbone)
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch, empty_cache():
        jobs: dict[str, Callable[[], object]] = {
            "explain": lambda: conceptlens.explain(data, concepts=CONCEPTS, model=chili),
            "explain, again": lambda: conceptlens.explain(data, concepts=CONCEPTS, model=chili),
            "explain, other concepts": lambda: conceptlens.explain(data, concepts="tree, fish, track", model=chili),
            "search": lambda: conceptlens.search(data, "water AND NOT boat", model=chili),
            "search, another query": lambda: conceptlens.search(data, "helmet", model=chili),
            "search, a described thing": lambda: conceptlens.search(data, "red car", model=chili),
            "audit, labels alone": lambda: conceptlens.audit(data, model=chili),
            "review": lambda: conceptlens.review(data, f"{scratch}/review", concepts=CONCEPTS, model=chili),
            "fit, labels alone": lambda: conceptlens.fit(data, f"{scratch}/fit", backbone=chili),
        }
        for name, job in jobs.items():
            seconds[name] = seconds_of(job)
            print("Timed", name, seconds[name], flush=True)
    save_result("many_photos", {"backbone": chili.config.backbone_id, "photos": args.photos, "seconds": seconds})


if __name__ == "__main__":
    main()
