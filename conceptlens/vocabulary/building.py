"""From each image's phrases to a vocabulary."""

import logging
from collections import defaultdict
from collections.abc import Iterable

from conceptlens.vocabulary.entries import Entry, Vocabulary
from conceptlens.vocabulary.meaning import DEFAULT_ENCODER, Meaning, wording
from modeling_celf.words import split_words, stem, without_negation

logger = logging.getLogger(__name__)
_PARENT_COSINE = 0.6


def stem_line(phrase: str) -> str:
    """A phrase's stems between spaces, so that `in` finds whole words in any inflection."""
    return f" {' '.join(stem(word.text) for word in split_words(phrase.replace('-', ' ')) if word.is_word)} "


def build_vocabulary(
    phrases_by_image: Iterable[Iterable[str]],
    *,
    min_images: int = 2,
    min_frequency: float = 1e-4,
    blocklist: Iterable[str] = (),
    encoder: str = DEFAULT_ENCODER,
    cluster: bool = True,
    merge_threshold: float = 0.9,
    seed: int = 0,
    device: str = "cpu",
) -> Vocabulary:
    """Cluster phrases into entries. `phrases_by_image` has one collection of phrases for each image.

    A phrase needs `min_images` images and `min_frequency` of all images, and must contain nothing on the blocklist.
    `cluster=False` skips HDBSCAN, and `merge_threshold=1` the merging.
    """
    if min_images < 1 or not 0 < merge_threshold <= 1:
        raise ValueError("min_images must be 1 or more, and merge_threshold above 0 and at most 1.")
    present: dict[str, set[int]] = defaultdict(set)
    absent: dict[str, set[int]] = defaultdict(set)
    total = 0
    for total, phrases in enumerate(phrases_by_image, 1):
        if isinstance(phrases, str):
            raise ValueError(f"Give a list of phrases for each image, as in [[{phrases!r}]].")
        for concept, negated in map(without_negation, phrases):
            (absent if negated else present)[concept].add(total)
    blocked = [stem_line(phrase) for phrase in ([blocklist] if isinstance(blocklist, str) else blocklist)]
    least = max(min_images, min_frequency * total)
    kept = [
        phrase
        for phrase in sorted(present.keys() | absent.keys(), key=lambda p: (-len(present[p]), len(p), p))
        if phrase
        and len(present[phrase] | absent[phrase]) >= least
        and not any(b in stem_line(phrase) for b in blocked)
    ]
    if not kept:
        logger.warning("No phrase occurs with %d images or more, so the vocabulary is empty. See --min-images.", least)
        return Vocabulary([], encoder)

    # Variants of one wording count as one point: HDBSCAN invents clusters among near-duplicates.
    variants = defaultdict(list)
    for phrase in kept:
        variants[wording(phrase) if cluster else phrase].append(phrase)
    points = list(variants.values())
    groups, families = _grouped([p[0] for p in points], Meaning(encoder, device), cluster, merge_threshold, seed)

    entries = []
    for group in groups:
        members = sorted((phrase for index in group for phrase in points[index]), key=lambda p: -len(present[p]))
        images, without = (len(set().union(*(found[phrase] for phrase in members))) for found in (present, absent))
        entries.append(Entry(members[0], {phrase: len(present[phrase]) for phrase in members}, images, without))
    for family in families:
        for index in family if len(family) > 1 else ():
            entries[index].parent = entries[family[0]].name
    return Vocabulary(sorted(entries, key=lambda entry: (-entry.images, entry.name)), encoder)


def _grouped(
    names: list[str], meaning: Meaning, cluster: bool, merge_threshold: float, seed: int
) -> tuple[list[list[int]], list[list[int]]]:
    """The groups of names, and the families of groups."""
    from conceptlens.vocabulary import clustering  # scikit-learn is not needed to read a vocabulary

    vectors = meaning.embed(names)
    groups = [[index] for index in range(len(names))]
    if cluster:
        groups = clustering.coherent(clustering.density_clusters(vectors, seed), names, vectors, meaning)
    if merge_threshold < 1:
        groups = clustering.merged(groups, names, vectors, meaning, merge_threshold)
    return groups, clustering.families(clustering.centroids(groups, vectors), _PARENT_COSINE)
