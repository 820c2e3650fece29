"""Choosing which predictions match which references."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

# One sample's pairs: (index of the prediction, index of the reference) to their cosine.
Links = dict[tuple[int, int], float]
Sample = tuple[Sequence[str], Sequence[str]]


def links_above(cosines: np.ndarray, threshold: float) -> Links:
    """The paper's matches: every pair whose cosine reaches the threshold."""
    return {(int(i), int(j)): float(cosines[i, j]) for i, j in np.argwhere(cosines >= threshold)}


def one_to_one(links: Links) -> Links:
    """The most links that share no prediction and no reference; among equals, those with the highest cosines."""
    if len(links) < 2:
        return dict(links)
    rows, columns = np.array(list(links)).T
    gains = np.zeros((rows.max() + 1, columns.max() + 1))
    # The offset makes one more link worth more than any difference in cosines.
    gains[rows, columns] = 2 * len(links) + np.array(list(links.values()))
    chosen = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
    return {(int(i), int(j)): links[i, j] for i, j in chosen if (i, j) in links}


def strict_links(
    samples: Sequence[Sample],
    candidates: Sequence[Links],
    opposed: Callable[[Collection[tuple[str, str]]], Collection[tuple[str, str]]],
) -> list[Links]:
    """For each sample, the best one-to-one matching that holds no pair of opposites.

    Judging a pair is the costly step, so only chosen links are judged, and a sample that loses one chooses again.
    A matching that survives is as good as if every candidate had been judged first.
    """
    remaining = [dict(links) for links in candidates]
    chosen: list[Links] = [{} for _ in samples]
    pending = set(range(len(samples)))
    while pending:
        phrases = {}
        for index in pending:
            predicted, expected = samples[index]
            chosen[index] = one_to_one(remaining[index])
            phrases.update({(index, (i, j)): (predicted[i], expected[j]) for i, j in chosen[index]})
        refused = opposed(set(phrases.values()))
        pending = set()
        for (index, link), pair in phrases.items():
            if pair in refused:
                del remaining[index][link]
                pending.add(index)
    return chosen
