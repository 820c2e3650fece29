"""From each image's phrases to a vocabulary."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

import numpy as np

from conceptlens.celf.vocabulary.entries import Entry, Vocabulary
from conceptlens.celf.vocabulary.meaning import DEFAULT_ENCODER, Meaning, wording
from conceptlens.messages import InputError, logger
from modeling_celf.words import stem_line, without_negation

COVERAGE = 0.97
_ALWAYS_KEPT = 50
_VARIANT_COSINE = 0.55
_PARENT_COSINE = 0.6


def is_blocked(phrase: str, blocklist: Iterable[str]) -> bool:
    return any(stem_line(blocked) in stem_line(phrase) for blocked in blocklist)


def build_vocabulary(
    phrases_by_image: Iterable[Iterable[str]],
    *,
    min_images: int = 2,
    min_frequency: float = 1e-4,
    coverage: float = COVERAGE,
    blocklist: Iterable[str] = (),
    encoder: str = DEFAULT_ENCODER,
    cluster: bool = True,
    merge_threshold: float = 0.9,
    seed: int = 0,
    device: str = "cpu",
) -> Vocabulary:
    """Cluster phrases into the entries of a vocabulary.

    Args:
        phrases_by_image: One collection of phrases for each image.
        min_images: The images that a phrase needs.
        min_frequency: The share of all images that it needs.
        coverage: Past the first 50 entries, the list ends once it holds this share of all mentions.
        blocklist: Words and phrases that no entry may contain.
        encoder: The sentence-transformers model that embeds the phrases.
        cluster: False skips HDBSCAN.
        merge_threshold: Clusters merge above this cosine, so 1 skips the merging.
        seed: Of the clustering.
        device: Where the encoder runs.

    >>> conceptlens.build_vocabulary([["red crown"], ["red cap", "long tail"]], min_images=1).names
    """
    if min_images < 1 or not (0 < merge_threshold <= 1 and 0 < coverage <= 1):
        raise InputError("min_images must be 1 or more, and coverage and merge_threshold above 0 and at most 1.")
    present: dict[str, set[int]] = defaultdict(set)
    absent: dict[str, set[int]] = defaultdict(set)
    total = 0
    for total, phrases in enumerate(phrases_by_image, 1):
        if isinstance(phrases, str):
            raise InputError(f"Give a list of phrases for each image, as in [[{phrases!r}]].")
        for concept, negated in map(without_negation, phrases):
            (absent if negated else present)[concept].add(total)
    blocked = [blocklist] if isinstance(blocklist, str) else list(blocklist)
    least = max(min_images, min_frequency * total)
    kept = [
        phrase
        for phrase in sorted(present.keys() | absent.keys(), key=lambda p: (-len(present[p]), len(p), p))
        if phrase and len(present[phrase] | absent[phrase]) >= least and not is_blocked(phrase, blocked)
    ]
    if not kept:
        logger.warning("No phrase occurs with %d images or more, so the vocabulary is empty. See --min-images.", least)
        return Vocabulary([], encoder)

    meaning = Meaning(encoder, device)
    vectors = meaning.embed(kept)
    points = _variants(kept, vectors) if cluster else [[index] for index in range(len(kept))]
    leaders = [point[0] for point in points]
    groups, families = _grouped([kept[i] for i in leaders], vectors[leaders], meaning, cluster, merge_threshold, seed)

    entries = []
    for group in groups:
        members = sorted(
            (kept[variant] for index in group for variant in points[index]), key=lambda p: -len(present[p])
        )
        images, without = (len(set().union(*(found[phrase] for phrase in members))) for found in (present, absent))
        entries.append(Entry(members[0], {phrase: len(present[phrase]) for phrase in members}, images, without))
    for family in families:
        for index in family if len(family) > 1 else ():
            entries[index].parent = entries[family[0]].name
    return Vocabulary(_without_tail(sorted(entries, key=lambda entry: (-entry.images, entry.name)), coverage), encoder)


def _without_tail(entries: list[Entry], coverage: float) -> list[Entry]:
    """Equally common entries stay or go together."""
    needed = coverage * sum(entry.images for entry in entries)
    held = accumulate(entry.images for entry in entries)
    last = next(index for index, total in enumerate(held) if total >= needed)
    least = 0 if coverage == 1 or len(entries) <= _ALWAYS_KEPT else entries[max(last, _ALWAYS_KEPT - 1)].images
    return [entry for entry in entries if entry.images >= least]


def _variants(phrases: list[str], vectors: np.ndarray) -> list[list[int]]:
    """Variants of one wording count as one point, since HDBSCAN invents clusters among near-duplicates."""
    points: dict[object, list[int]] = {}
    for index, phrase in enumerate(phrases):
        first = points.get(wording(phrase), [index])[0]
        alike = vectors[first] @ vectors[index] >= _VARIANT_COSINE  # "kit" and "kite" share only a stem
        points.setdefault(wording(phrase) if alike else index, []).append(index)
    return list(points.values())


def _grouped(
    names: list[str], vectors: np.ndarray, meaning: Meaning, cluster: bool, merge_threshold: float, seed: int
) -> tuple[list[list[int]], list[list[int]]]:
    """The groups of names, and the families of groups."""
    from conceptlens.celf.vocabulary import clustering  # scikit-learn is not needed to read a vocabulary

    groups = [[index] for index in range(len(names))]
    if cluster:
        groups = clustering.coherent(clustering.density_clusters(vectors, seed), names, vectors, meaning)
    if merge_threshold < 1:
        groups = clustering.merged(groups, names, vectors, meaning, merge_threshold)
    return groups, clustering.families(clustering.centroids(groups, vectors), _PARENT_COSINE)
