"""The one split that all stages share: by image, stratified by label, with groups and duplicates kept together."""

import csv
import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import networkx as nx

from conceptlens.data import Data, Sample
from conceptlens.output import to_cell

logger = logging.getLogger(__name__)
HELD_OUT_SHARE = 0.15


def _units(samples: Sequence[Sample], hashes: Sequence[str | None]) -> list[list[int]]:
    """Samples that must share a split."""
    joined = nx.utils.UnionFind()
    for index, (sample, content) in enumerate(zip(samples, hashes, strict=True)):
        joined.union(index, *(f"{kind} {key}" for kind, key in (("group", sample.group), ("image", content)) if key))
    units = defaultdict(list)
    for index in range(len(samples)):
        units[joined[index]].append(index)
    return list(units.values())


def _carve(samples: list[Sample], units: list[list[int]], wanted: list[str], seed: int) -> None:
    """Move a share of each label's units from train into each wanted split, leaving every label some training."""

    def shuffled(unit: list[int]) -> bytes:
        return hashlib.sha256(f"{seed} {samples[unit[0]].name}".encode(errors="replace")).digest()

    frequency = Counter(label for sample in samples for label in sample.labels)
    strata = defaultdict(list)
    for unit in sorted(units, key=shuffled):
        labels = {label for index in unit for label in samples[index].labels}
        strata[min(labels, key=lambda label: (frequency[label], label), default="")].append(unit)
    owed = dict.fromkeys(wanted, 0.0)  # rounding is carried on, so that many small classes still fill a split
    for _, stratum in sorted(strata.items()):
        size = sum(map(len, stratum))
        for split in wanted:
            owed[split] += HELD_OUT_SHARE * size
            while len(stratum) > 1 and owed[split] >= len(stratum[-1]) / 2:
                owed[split] -= len(stratum[-1])
                for index in stratum.pop():
                    samples[index].split = split
    spare = [unit for stratum in strata.values() for unit in stratum]
    for split in wanted:
        if len(spare) > 1 and not any(sample.split == split for sample in samples):
            for index in spare.pop():
                samples[index].split = split


def assign_splits(data: Data, hashes: Sequence[str | None], seed: int) -> Data:
    """Keep DATA's own splits and carve the missing ones from train. A lone validation split serves as the test."""
    samples = [replace(sample, split=sample.split or "train") for sample in data]
    if "validation" in data.splits and "test" not in data.splits:
        logger.info("There is no test split, so the validation split is held out as one.")
        samples = [replace(sample, split="test") if sample.split == "validation" else sample for sample in samples]
    present = {sample.split for sample in samples}
    if "train" not in present:
        raise ValueError(f"'{data.name}' has no train split. Mark some rows as train, or remove the splits.")
    units = _units(samples, hashes)
    if leaks := [unit for unit in units if len({samples[index].split for index in unit}) > 1]:
        logger.warning(
            "%d duplicate images or groups lie in more than one split, which flatters the results; for instance %s.",
            len(leaks),
            " and ".join({samples[index].split: samples[index].name for index in leaks[0]}.values()),
        )
    training = [kept for unit in units if (kept := [index for index in unit if samples[index].split == "train"])]
    _carve(samples, training, [split for split in ("validation", "test") if split not in present], seed)
    result = Data(data.name, samples)
    if len(result.splits) < 3:
        raise ValueError(
            f"'{data.name}' has {len(units)} distinct images or groups, too few for training, validation and test. "
            "Bring a few dozen at least, or use `conceptlens explain`, which needs no training."
        )
    return result


def write_splits(data: Data, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        table = csv.writer(file)
        table.writerow(["image", "split", "group"])
        table.writerows([to_cell(sample.name), sample.split, to_cell(sample.group or "")] for sample in data)
