"""The classes in DATA, and whether there are enough photos to learn them."""

import json
from collections import Counter
from dataclasses import dataclass

from conceptlens.data import Data
from conceptlens.messages import InputError, logger

_LEAST_PHOTOS = 3  # in two classes at least, outside the test split
_FEW_PHOTOS = 5
_STRAY_SHARE = 0.1  # up to here, rows that add a second label are mistakes rather than one row for each label


@dataclass
class LabelledData:
    """The photos for a classifier, with its classes."""

    data: Data
    classes: list[str]
    multi_label: bool

    def where(self, test: bool) -> Data:
        return self.data.where(lambda sample: (sample.split == "test") == test)


def with_labels(data: Data) -> Data:
    """The labelled photos. Where some have several labels, a photo without any is one to which none applies."""
    photos = data.where(lambda sample: sample.source is not None)
    return photos if _has_several(photos) else photos.where(lambda sample: sample.labels)


def _has_several(data: Data) -> bool:
    return any(len(set(sample.labels)) > 1 or sample.unknown_labels for sample in data)


def require_classes(data: Data) -> None:
    names = sorted({label for sample in data for label in sample.labels})
    if len(names) < 2:
        raise InputError(
            f"All labelled photos in '{data.name}' have the one class '{names[0]}', so a classifier has nothing to "
            "tell apart. Add photos of another class, or fit no classifier: --stage retriever."
        )
    several = [sample for sample in data if len(sample.labels) > 1]
    if several and all(sample.relabelled for sample in several) and len(several) <= max(_STRAY_SHARE * len(data), 1):
        raise InputError(
            f"{several[0].relabelled}. That would let every photo have several labels. Keep one of the two, or if "
            f"both are meant, list them in one cell: {json.dumps(several[0].labels, ensure_ascii=False)}."
        )


def learnable_classes(data: Data) -> Counter[str]:
    """Each class's photos outside the test split."""
    counts = Counter(label for sample in data if sample.split != "test" for label in set(sample.labels))
    if sum(count >= _LEAST_PHOTOS for count in counts.values()) < 2:
        found = ", ".join(f"'{name}' has {count}" for name, count in counts.most_common(2)) or "there are none"
        raise InputError(
            f"'{data.name}' has too few examples for a classifier. Two classes need {_LEAST_PHOTOS} readable photos "
            f"each outside the test split, and {found}. Add photos, 20 a class if you can, or use "
            "`conceptlens explain`, which needs no training."
        )
    return counts


def labelled_data(data: Data) -> LabelledData:
    """For data whose splits are assigned."""
    data = with_labels(data)
    counts = learnable_classes(data)
    if rare := sorted(name for name, count in counts.items() if count < _FEW_PHOTOS):
        logger.warning(
            "These classes have fewer than %d training photos, so they are learnt poorly: %s. Add photos of them.",
            _FEW_PHOTOS,
            ", ".join(rare),
        )
    first = {sample.content_hash(): sample for sample in reversed(data.samples)}
    if copies := [sample for sample in data if set(first[sample.content_hash()].labels) != set(sample.labels)]:
        names = copies[0].name, first[copies[0].content_hash()].name
        logger.warning(
            "%d photos are copies of others but have other labels, such as '%s' of '%s'.", len(copies), *names
        )
    if bare := sum(not sample.labels and not sample.unknown_labels for sample in data):
        logger.info("Some photos have several labels, so the %d without any count as having none of them.", bare)
    return LabelledData(data, sorted(counts), _has_several(data))
