"""CELF's Tables 5 to 7 for a built C-MNIST: examples, and how often each concept and label occurs in each split."""

from collections import Counter
from typing import Any

from benchmarks.common import built_cmnist, celf_parser, save_result
from conceptlens import read_data
from conceptlens.data import Data

EXAMPLES = 3


def tables(data: Data) -> dict[str, Any]:
    splits = {name: data.split(name) for name in ("train", "validation", "test")}
    figures: dict[str, Any] = {"sizes": {name: len(split) for name, split in splits.items()}}
    for kind in ("concepts", "labels"):
        counts = {name: Counter(each for s in split for each in getattr(s, kind)) for name, split in splits.items()}
        commonest = sum(counts.values(), Counter[str]()).most_common()
        figures[kind] = {each: {name: found[each] for name, found in counts.items()} for each, _ in commonest}
    examples = [{"caption": s.captions[0].text, "concepts": s.concepts} for s in splits["train"].samples[:EXAMPLES]]
    return {**figures, "examples": examples}


def main() -> None:
    args = celf_parser(__doc__).parse_args()
    save_result("cmnist_tables", tables(read_data(built_cmnist(args.cmnist or args.work / "complex-3000"))))


if __name__ == "__main__":
    main()
