"""Clustering phrases (CELF, section 5.1.4 and appendix E.2). Phrases come commonest first, within groups too."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from hdbscan import HDBSCAN
from sklearn.cluster import BisectingKMeans
from sklearn.neighbors import NearestNeighbors

from conceptlens.celf.labelling.things import modifies, thing_and_description
from conceptlens.celf.vocabulary.meaning import PhraseSemantics, phrase_key

# Its first use compiles for over a minute. For fewer phrases, leaving it out changes about as much as its seed does.
_UMAP_FROM = 1000
_WEAK = 0.5
_BLOCK = 2000
COHESION = 0.75
_PAPER = {
    "min_cluster_size": 2,
    "cluster_selection_method": "leaf",
    "allow_single_cluster": True,
    "approx_min_span_tree": False,
    "min_samples": 1,  # the paper ran scikit-learn's, whose default of 2 counts the point itself
}


def _hdbscan(points: np.ndarray, metric: str = "euclidean") -> tuple[np.ndarray, np.ndarray]:
    if len(points) < 3:
        return np.zeros(len(points), dtype=int), np.ones(len(points))
    found = HDBSCAN(metric=metric, core_dist_n_jobs=1, **_PAPER).fit(points)
    return found.labels_, found.probabilities_


def _reduced(vectors: np.ndarray, seed: int) -> np.ndarray:
    if len(vectors) < _UMAP_FROM:
        return vectors
    threads = torch.get_num_threads()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from umap import UMAP

        points = UMAP(n_components=10, metric="cosine", min_dist=0.0, random_state=seed).fit_transform(vectors)
    torch.set_num_threads(threads)  # numba shares torch's OpenMP, and has given it every core
    return points


def _by_label(indices: Iterable[int], labels: Iterable[int]) -> dict[int, list[int]]:
    groups = defaultdict(list)
    for index, label in zip(indices, labels, strict=True):
        groups[int(label)].append(int(index))
    return groups


def density_clusters(vectors: np.ndarray, seed: int) -> list[list[int]]:
    """HDBSCAN on `_reduced`; then weak clusters and noise once more, in the original space. Noise stays single."""
    labels, confidence = _hdbscan(_reduced(vectors, seed))
    clusters, weak = [], []
    for label, members in _by_label(range(len(vectors)), labels).items():
        if label < 0 or confidence[members].mean() < _WEAK:
            weak += members
        else:
            clusters.append(members)
    weak.sort()
    # Distances between all weak phrases at once would not fit in memory.
    blocks = np.zeros(len(weak))
    if len(weak) > _BLOCK:
        split = BisectingKMeans(2 * len(weak) // _BLOCK, bisecting_strategy="largest_cluster", random_state=seed)
        blocks = split.fit_predict(vectors[weak])
    for block in _by_label(weak, blocks).values():
        points = vectors[block].astype(np.float64)
        distances = np.sqrt(np.maximum(2 - 2 * points @ points.T, 0))
        for label, members in _by_label(block, _hdbscan(distances, "precomputed")[0]).items():
            clusters += [members] if label >= 0 else [[member] for member in members]
    return clusters


def _follow_leaders(
    count: int, links: Iterable[tuple[int, int]], fits: Callable[[int, list[int]], bool]
) -> list[list[int]]:
    """Each item joins the first earlier leader that it links to and fits, or leads a group of its own."""
    options = defaultdict(list)
    for item, earlier in links:
        options[item].append(earlier)
    groups: dict[int, list[int]] = {}
    for item in range(count):
        leader = next((other for other in options[item] if other in groups and fits(item, groups[other])), item)
        groups.setdefault(leader, []).append(item)
    return list(groups.values())


def _can_name(leader: str, member: str) -> bool:
    """Not if it says more ("long tail" of "tail"), drops the whole description, or names a neighbouring thing."""
    bares = thing_and_description(member)[1] and not thing_and_description(leader)[1]
    return not (
        bares or phrase_key(leader) > phrase_key(member) or modifies(leader, member) or modifies(member, leader)
    )


def _join_compatible(names: Sequence[str], links: list[tuple[int, int]], semantics: PhraseSemantics) -> list[list[int]]:
    allowed = semantics.compatible((names[a], names[b]) for a, b in links if _can_name(names[b], names[a]))

    def fits(item: int, group: list[int]) -> bool:
        # "open door" and "closed door" both suit the leader "door", but not each other.
        pairs = {(names[item], names[member]) for member in group[1:]}
        return semantics.compatible(sorted(pairs)) == pairs

    return _follow_leaders(len(names), [(a, b) for a, b in links if (names[a], names[b]) in allowed], fits)


def coherent(
    clusters: list[list[int]], names: Sequence[str], vectors: np.ndarray, semantics: PhraseSemantics
) -> list[list[int]]:
    """Split off phrases that are far from, or contradict, the commoner ones: density alone joins opposites."""
    links = []
    for members in clusters:
        for rank, item in enumerate(members):
            earlier = members[: min(rank, 50)]
            closeness = vectors[earlier] @ vectors[item]
            links += [(item, earlier[i]) for i in np.argsort(-closeness, kind="stable")[:5] if closeness[i] >= COHESION]
    return _join_compatible(names, links, semantics)


def _close_earlier(centres: np.ndarray, threshold: float) -> list[tuple[int, int]]:
    search = NearestNeighbors(n_neighbors=min(10, len(centres)), algorithm="brute").fit(centres)
    distances, neighbours = search.kneighbors(centres)
    return [
        (item, int(other))
        for item, (row, others) in enumerate(zip(1 - distances**2 / 2, neighbours, strict=True))
        for cosine, other in zip(row, others, strict=True)
        if other < item and cosine > threshold
    ]


def centroids(groups: list[list[int]], vectors: np.ndarray) -> np.ndarray:
    centres = np.stack([vectors[group].mean(0) for group in groups])
    return centres / np.linalg.norm(centres, axis=1, keepdims=True)


def merged(
    groups: list[list[int]], names: Sequence[str], vectors: np.ndarray, semantics: PhraseSemantics, threshold: float
) -> list[list[int]]:
    """Join groups whose centroids' cosine exceeds the threshold, unless their names contradict."""
    links = _close_earlier(centroids(groups, vectors), threshold)
    joined = _join_compatible([names[group[0]] for group in groups], links, semantics)
    return [sorted(member for index in indices for member in groups[index]) for indices in joined]


def families(centres: np.ndarray, threshold: float) -> list[list[int]]:
    """Looser groups, which may hold opposites: the parent clusters."""
    return _follow_leaders(len(centres), _close_earlier(centres, threshold), lambda item, group: True)
