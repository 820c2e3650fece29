"""Near-identical photos, such as a clip's frames. Embeddings propose pairs, and their pixels must agree."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import networkx as nx
import numpy as np
import torch
from torch.nn.functional import normalize

from conceptlens.cleaning.neighbours import centre_, nearest
from conceptlens.cleaning.overlap import Miniature, overlaps
from conceptlens.data import Sample
from conceptlens.encoding import Encoder, PhotoPass
from conceptlens.storage.keys import code_version, digest

# What the embeddings' cosine and the pixels' overlap must reach together, or the overlap alone. Chosen on five sets'
# training photos, and crops of them.
_TOGETHER, _PIXELS_ALONE = 1.5, 0.82
_NEIGHBOURS, _MISSES = 12, 2
_FEW, _MANY = 3, 10
_OF_ALL, _OF_A_CLASS = 0.1, 0.5


def _miniatures(samples: Sequence[Sample]) -> Miniature:
    """All in two arrays, whose memory goes back to the system afterwards."""
    stacked = Miniature.blank(len(samples))
    photos = PhotoPass(64, strict=True)
    for batch in photos.loop(samples, lambda each: Miniature.of(each.preview()), "Comparing photos"):
        for row, small in batch.values.items():
            stacked.grey[row], stacked.colours[row] = small
    return stacked


def _coarse(colours: np.ndarray) -> torch.Tensor:
    """Unit vectors of pixels. In a uniform set, saving a photo again moves its embedding further than these."""
    pixels = torch.from_numpy(colours).flatten(1).float()
    return centre_(normalize(pixels - pixels.mean(1, keepdim=True), dim=1))


def _alike(samples: Sequence[Sample], vectors: torch.Tensor) -> list[set[int]]:
    greys, colours = _miniatures(samples)
    joined = nx.utils.UnionFind(range(len(samples)))

    def join(row: int, other: int) -> bool:
        needed = min(_TOGETHER - float(vectors[row] @ vectors[other]), _PIXELS_ALONE)
        one, two = (Miniature(greys[at], colours[at]) for at in (row, other))
        if joined[row] != joined[other] and any(overlaps(one, view, needed) for view in (two, two.mirrored())):
            joined.union(row, other)
        return joined[row] == joined[other]

    for proposing, allowed in ((vectors, _MISSES), (_coarse(colours), 1)):
        for row, others in enumerate(nearest(proposing, _NEIGHBOURS).tolist()):
            misses = 0
            for other in others:
                misses += not join(row, other)
                if misses == allowed:
                    break
    return list(joined.to_sets())


def _is_the_usual_look(rows: set[int], labels: Sequence[str], sizes: Counter[str], share: float) -> bool:
    """Where a camera is fixed, or pictures are drawn, much of a set looks alike without being one photo."""
    label, count = Counter(labels[row] for row in rows).most_common(1)[0]
    return len(rows) > max(share * len(labels), _FEW) or count > max(_OF_A_CLASS * sizes[label], _MANY)


def originals(samples: Sequence[Sample], embeddings: torch.Tensor, usual_from: float = _OF_ALL) -> np.ndarray:
    """For each photo, the row of the first that it repeats, or else its own.

    More photos than the share `usual_from` are not one, unless they are exact copies.
    """
    copies = defaultdict[str, list[int]](list)
    for row, sample in enumerate(samples):
        copies[sample.content_hash()].append(row)
    distinct = list(copies.values())
    firsts = [rows[0] for rows in distinct]
    labels = [repr(samples[row].labels) for row in firsts]
    sizes, found = Counter(labels), np.empty(len(samples), int)
    for rows in distinct:
        found[rows] = rows[0]
    for members in _alike([samples[row] for row in firsts], centre_(embeddings[firsts].float())):
        if not _is_the_usual_look(members, labels, sizes, usual_from):
            found[[row for member in members for row in distinct[member]]] = firsts[min(members)]
    return found


def cached_originals(encoder: Encoder, samples: Sequence[Sample], embeddings: torch.Tensor) -> np.ndarray:
    """So that a later run opens no photo."""
    key = digest([(sample.content_hash(), sample.labels) for sample in samples], code_version("conceptlens/cleaning"))
    return encoder.cached("originals", [key], lambda _: [torch.from_numpy(originals(samples, embeddings))])[0].numpy()


def units(samples: Sequence[Sample], repeats: np.ndarray) -> np.ndarray:
    """A row for each photo, which it shares with its near duplicates and with its group in DATA."""
    joined = nx.utils.UnionFind()
    for row, sample in enumerate(samples):
        joined.union(row, int(repeats[row]), *([sample.group] if sample.group else []))
    firsts: dict[object, int] = {}
    return np.array([firsts.setdefault(joined[row], row) for row in range(len(samples))])
