"""From each image's phrases to a vocabulary."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import accumulate

import numpy as np

from conceptlens.celf.labelling.things import says_nothing, thing_and_description
from conceptlens.celf.vocabulary.bare_words import settle_bare_words
from conceptlens.celf.vocabulary.entries import Entry, Vocabulary
from conceptlens.celf.vocabulary.meaning import DEFAULT_ENCODER, PhraseSemantics, phrase_key
from conceptlens.celf.vocabulary.mentions import mention_counts
from conceptlens.celf.vocabulary.synonyms import synonyms
from conceptlens.english import lemma, lemma_line
from conceptlens.messages import InputError, logger
from modeling_celf.words import without_negation
from modeling_common.lexicon import singulars

COVERAGE = 0.97
_ALWAYS_KEPT = 50
_PARENT_COSINE = 0.6


def is_blocked(phrase: str, blocklist: Iterable[str]) -> bool:
    return any(lemma_line(blocked) in lemma_line(phrase) for blocked in blocklist)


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
    phrases_by_caption: Iterable[Iterable[str]] | None = None,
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
        phrases_by_caption: The same by caption, where images have several. Things that one caption lists side by side
            are no synonyms.

    >>> conceptlens.build_vocabulary([["red crown"], ["red cap", "long tail"]], min_images=1).names
    """
    if min_images < 1 or not (0 < merge_threshold <= 1 and 0 < coverage <= 1):
        raise InputError("min_images must be 1 or more, and coverage and merge_threshold above 0 and at most 1.")
    present: dict[str, set[int]] = defaultdict(set)
    absent: dict[str, set[int]] = defaultdict(set)
    images: list[list[str]] = []
    for phrases in phrases_by_image:
        if isinstance(phrases, str):
            raise InputError(f"Give a list of phrases for each image, as in [[{phrases!r}]].")
        if said := list(phrases):  # a photo without captions would thin out every share
            images.append(said)
        for concept, negated in map(without_negation, said):
            (absent if negated else present)[concept].add(len(images))
    settle_bare_words(present, absent, len(images))
    blocked = [blocklist] if isinstance(blocklist, str) else list(blocklist)
    least = max(min_images, min_frequency * len(images))
    kept = [
        phrase
        for phrase in sorted(present.keys() | absent.keys(), key=lambda p: (-len(present[p]), len(p), p))
        if phrase and len(present[phrase] | absent[phrase]) >= least
        if not (says_nothing(phrase) or is_blocked(phrase, blocked))
    ]
    if not kept:
        logger.warning("No phrase occurs with %d images or more, so the vocabulary is empty. See --min-images.", least)
        return Vocabulary([], encoder)

    semantics = PhraseSemantics(encoder, device)
    vectors = semantics.embed(kept)
    points = [[index] for index in range(len(kept))]
    if cluster:
        captions = images if phrases_by_caption is None else phrases_by_caption
        points = _with_synonyms(_variants(kept), kept, synonyms(kept, captions, images, semantics))
    leaders = [point[0] for point in points]
    groups, families = _grouped([kept[i] for i in leaders], vectors[leaders], semantics, cluster, merge_threshold, seed)

    entries = []
    for group in groups:
        members = sorted(
            (kept[variant] for index in group for variant in points[index]), key=lambda p: -len(present[p])
        )
        entries.append(Entry(_name(members), {phrase: len(present[phrase]) for phrase in members}))
    for family in families:
        for index in family if len(family) > 1 else ():
            entries[index].parent = entries[family[0]].name
    entries = counted(Vocabulary(entries, encoder), mention_counts(images, Vocabulary(entries, encoder))).entries
    return Vocabulary(_without_tail(sorted(entries, key=lambda entry: (-entry.images, entry.name)), coverage), encoder)


def _name(members: list[str]) -> str:
    """The commonest, but "short beak" for "very short beak", and a bare thing in the singular."""
    first = members[0]
    plainer = first.removeprefix("very ") if " " in first else lemma(first)
    return plainer if plainer in members and (" " in first or plainer in singulars(first)) else first


def counted(vocabulary: Vocabulary, mentions: Iterable[Mapping[str, float]]) -> Vocabulary:
    """With the images that affirm and that deny each entry."""
    images = Counter((name, count > 0) for said in mentions for name, count in said.items())
    entries = [replace(e, images=images[e.name, True], absent_images=images[e.name, False]) for e in vocabulary]
    return Vocabulary(entries, vocabulary.encoder)


def _without_tail(entries: list[Entry], coverage: float) -> list[Entry]:
    """Equally common entries stay or go together."""
    needed = coverage * sum(entry.images for entry in entries)
    held = accumulate(entry.images for entry in entries)
    last = next(index for index, total in enumerate(held) if total >= needed)
    least = 0 if coverage == 1 or len(entries) <= _ALWAYS_KEPT else entries[max(last, _ALWAYS_KEPT - 1)].images
    return [entry for entry in entries if entry.images >= least]


def _variants(phrases: list[str]) -> list[list[int]]:
    """Variants of one wording count as one point, since HDBSCAN invents clusters among near-duplicates."""
    points: dict[frozenset[str], list[int]] = {}
    spelt: dict[str, frozenset[str]] = {}
    for index, phrase in enumerate(phrases):
        key = spelt.setdefault(re.sub("[ -]", "", lemma(phrase)), phrase_key(phrase))  # "eye ring" is "eyering"
        points.setdefault(key, []).append(index)
    return list(points.values())


def _with_synonyms(points: list[list[int]], phrases: list[str], commoner: Mapping[str, str]) -> list[list[int]]:
    """Joins the points that describe one thing in one way, under two names."""
    joined: dict[object, list[int]] = {}
    for point in points:
        thing, description = thing_and_description(phrases[point[0]])
        name = lemma(thing or "")
        has_synonym = name in commoner or name in commoner.values()
        key = (commoner.get(name, name), phrase_key(description or "")) if has_synonym else point[0]
        joined.setdefault(key, []).extend(point)
    return list(joined.values())


def _grouped(
    names: list[str], vectors: np.ndarray, semantics: PhraseSemantics, cluster: bool, merge_threshold: float, seed: int
) -> tuple[list[list[int]], list[list[int]]]:
    """The groups of names, and the families of groups."""
    from conceptlens.celf.vocabulary import clustering  # scikit-learn is not needed to read a vocabulary

    groups = [[index] for index in range(len(names))]
    if cluster:
        groups = clustering.coherent(clustering.density_clusters(vectors, seed), names, vectors, semantics)
    if merge_threshold < 1:
        groups = clustering.merged(groups, names, vectors, semantics, merge_threshold)
    return groups, clustering.families(clustering.centroids(groups, vectors), _PARENT_COSINE)
