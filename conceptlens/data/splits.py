"""The one split that all stages share: by image, stratified by label, with groups and duplicates kept together."""

import csv
import hashlib
import io
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import networkx as nx

from conceptlens.data import Data, Sample
from conceptlens.data.text import read_text
from conceptlens.messages import InputError, logger
from conceptlens.storage.keys import digest
from conceptlens.storage.tables import from_cell, table_text
from modeling_common.images import UnreadableImageError

HELD_OUT_SHARE = 0.15
_KEPT_IN_TRAIN = 2
Things = Sequence[Collection[str]] | None


def _content(sample: Sample) -> str:
    """What tells a photo, or a row of captions alone, under any name."""
    return (
        digest([caption.text for caption in sample.captions]) if sample.source is None else sample.content_hash()[:16]
    )


def _units(samples: Sequence[Sample]) -> list[list[int]]:
    """Samples that must share a split."""
    joined = nx.utils.UnionFind()
    for index, sample in enumerate(samples):
        content = None if sample.source is None else sample.content_hash()
        joined.union(index, *(f"{kind} {key}" for kind, key in (("group", sample.group), ("image", content)) if key))
    units = defaultdict(list)
    for index in range(len(samples)):
        units[joined[index]].append(index)
    return list(units.values())


class _Spares:
    """How many more training photos each thing can lose, of those that enough photos show to be worth keeping."""

    def __init__(self, things: Things, units: list[list[int]]) -> None:
        self.things = things
        shown = Counter(thing for unit in units for thing in self._of(unit).elements())
        self.left = {thing: count - _KEPT_IN_TRAIN for thing, count in shown.items() if count > _KEPT_IN_TRAIN}

    def _of(self, unit: list[int]) -> Counter[str]:
        return Counter(thing for index in unit for thing in (self.things[index] if self.things else ()))

    def take(self, stratum: list[list[int]]) -> list[int]:
        """Remove the last unit that leaves every thing its photos, or else the last."""
        fitting = (
            at
            for at in reversed(range(len(stratum)))
            if all(count <= self.left.get(thing, count) for thing, count in self._of(stratum[at]).items())
        )
        unit = stratum.pop(next(fitting, -1))
        self.left |= {thing: self.left[thing] - count for thing, count in self._of(unit).items() if thing in self.left}
        return unit


def _carve(samples: list[Sample], units: list[list[int]], wanted: list[str], seed: int, things: Things) -> None:
    """Move a share of each label's units from train into each wanted split, leaving every label some training."""

    def shuffled(unit: list[int]) -> bytes:
        return hashlib.sha256(f"{seed} {samples[unit[0]].name}".encode(errors="replace")).digest()

    frequency = Counter(label for sample in samples for label in sample.labels)
    strata = defaultdict(list)
    for unit in sorted(units, key=shuffled):
        labels = {label for index in unit for label in samples[index].labels}
        strata[min(labels, key=lambda label: (frequency[label], label), default="")].append(unit)
    owed = dict.fromkeys(wanted, 0.0)  # rounding is carried on, so that many small classes still fill a split
    spares = _Spares(things, units)
    for _, stratum in sorted(strata.items()):
        size = sum(map(len, stratum))
        for split in wanted:
            owed[split] += HELD_OUT_SHARE * size
            while len(stratum) > 1 and owed[split] >= len(stratum[-1]) / 2:
                taken = spares.take(stratum)
                owed[split] -= len(taken)
                for index in taken:
                    samples[index].split = split
    spare = [unit for stratum in strata.values() for unit in stratum]
    for split in wanted:
        if len(spare) > 1 and not any(sample.split == split for sample in samples):
            for index in spare.pop():
                samples[index].split = split


def assign_splits(data: Data, seed: int, things: Things = None, quiet: bool = False) -> Data:
    """Keep DATA's own splits and carve the missing ones from train. A lone validation split serves as the test.

    `things` are what each sample shows. Rare ones keep some photos in train, where the other photos allow it.
    """
    samples = [replace(sample, split=sample.split or "train") for sample in data]
    if "validation" in data.splits and "test" not in data.splits:
        if not quiet:
            logger.info("There is no test split, so the validation split is held out as one.")
        samples = [replace(sample, split="test") if sample.split == "validation" else sample for sample in samples]
    present = {sample.split for sample in samples}
    if "train" not in present:
        raise InputError(f"'{data.name}' has no train split. Mark some rows as train, or remove the splits.")
    units = _units(samples)
    leaks = [unit for unit in units if len({samples[index].split for index in unit}) > 1]
    if leaks and not quiet:
        logger.warning(
            "%d duplicate images or groups lie in more than one split, which flatters the results; for instance %s.",
            len(leaks),
            " and ".join({samples[index].split: samples[index].name for index in leaks[0]}.values()),
        )
    training = [kept for unit in units if (kept := [index for index in unit if samples[index].split == "train"])]
    _carve(samples, training, [split for split in ("validation", "test") if split not in present], seed, things)
    result = replace(data, samples=samples)
    if len(result.splits) < 3:
        raise InputError(
            f"'{data.name}' has {len(units)} distinct images or groups, too few for training, validation and test. "
            "Bring a few dozen at least, or use `conceptlens explain`, which needs no training."
        )
    return result


def splits_table(data: Data) -> str:
    rows = ([sample.name, sample.split or "", sample.group or "", _content(sample)] for sample in data)
    return table_text([["image", "split", "group", "content"], *rows])


def recorded_splits(path: Path, data: Data) -> list[str | None]:
    """Each sample's split in a `splits_table`, or None."""
    table = csv.DictReader(io.StringIO(read_text(path)))
    rows = [{heading: from_cell(cell or "") for heading, cell in row.items() if heading} for row in table]
    if not rows or not {"image", "split"} <= rows[0].keys():
        raise InputError(f"'{path}' is not as `fit` wrote it. Run `fit` again, or delete it to score every photo.")
    by_name = {row["image"]: row for row in rows}
    # Of copies in several splits, one that was trained on counts.
    by_content = {row.get("content"): row for row in sorted(rows, key=lambda row: row["split"] != "test")}

    def split_of(sample: Sample) -> str | None:
        row = by_name.get(sample.name, {})
        with suppress(UnreadableImageError):
            content = _content(sample)
            if not row or row.get("content", content) != content:
                row = by_content.get(content, {})
        return row.get("split")

    return [split_of(sample) for sample in data]
