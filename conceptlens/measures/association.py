"""Whether two things go together in a set of photos: exact tests, intervals and control of false discoveries."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.signal import fftconvolve
from scipy.stats import false_discovery_control, hypergeom, norm

FALSE_DISCOVERIES = 0.05
# Among tests that all lack an effect, the chance that any is reported. An audit has several such families.
FALSE_ALARMS = 0.02
REACHABLE = 1e-3  # a test whose counts rule out a smaller p could never be reported, and would only weaken the others
_LEAST_P = 1e-12  # below it lies the noise of the convolution
_Z = norm.ppf(0.975)


class Comparison(NamedTuple):
    """For each concept: the `share` of hits among the `photos` of one group, and among those of the other."""

    share: np.ndarray
    photos: np.ndarray
    other_share: np.ndarray  # with strata, as if the other group had the first one's mix of them
    other_photos: np.ndarray
    effect: np.ndarray  # how much higher the first share is
    low: np.ndarray
    high: np.ndarray
    p: np.ndarray  # one-sided; NaN where there are too few photos to tell


def wilson(hits: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% interval of shares."""
    middle, spread = hits + _Z**2 / 2, _Z * np.sqrt(hits * (count - hits) / np.maximum(count, 1) + _Z**2 / 4)
    return (middle - spread) / (count + _Z**2), (middle + spread) / (count + _Z**2)


def compare(group: np.ndarray, hit: np.ndarray, strata: np.ndarray | None = None) -> Comparison:
    """Is `hit` commoner in `group` than outside it? Both are boolean, and broadcast to (photos, concepts).

    With `strata`, photos are compared within their own stratum alone. The test is Fisher's, or the exact form of
    Cochran, Mantel and Haenszel's; the interval is Newcombe's. A stratum that lacks either group tells nothing.
    """
    group, hit = np.broadcast_arrays(group, hit)
    rows = [slice(None)] if strata is None else [strata == stratum for stratum in np.unique(strata)]
    hits, count, others, other_count = (
        np.stack([cell[some].sum(0) for some in rows]) for cell in (group & hit, group, ~group & hit, ~group)
    )
    size, all_hits = count + other_count, hits + others
    tells = (count > 0) & (other_count > 0)
    weights = count * tells / np.maximum((count * tells).sum(0), 1)
    share, other_share = hits / np.maximum(count, 1), others / np.maximum(other_count, 1)
    (low, high), (other_low, other_high) = wilson(hits, count), wilson(others, other_count)
    effect = (weights * (share - other_share)).sum(0)
    below = np.sqrt((weights**2 * ((share - low) ** 2 + (other_high - other_share) ** 2)).sum(0))
    above = np.sqrt((weights**2 * ((high - share) ** 2 + (other_share - other_low) ** 2)).sum(0))

    most = np.minimum(count, all_hits)
    if strata is None:
        p, best = (hypergeom.sf(seen[0] - 1, size[0], all_hits[0], count[0]) for seen in (hits, most))
    else:
        probabilities = (
            hypergeom.pmf(np.arange(most[at].max() + 1)[:, None], size[at], all_hits[at], count[at])
            for at in range(len(rows))
        )
        tails = reduce(partial(fftconvolve, axes=0), probabilities)[::-1].cumsum(0)[::-1]
        p, best = (tails[seen.sum(0), np.arange(tails.shape[1])] for seen in (hits, most))
    p = np.where(best <= REACHABLE, p.clip(_LEAST_P, 1), np.nan)
    totals = (each.sum(0) for each in (weights * share, tells * count, weights * other_share, tells * other_count))
    return Comparison._make([*totals, effect, effect - below, effect + above, p])


def discoveries(p: np.ndarray, alarms: float = FALSE_ALARMS) -> tuple[np.ndarray, np.ndarray]:
    """Benjamini and Hochberg's q of a family of tests, and which to report. NaN stands for a test that was not made."""
    q, made = np.ones_like(p), ~np.isnan(p)
    if made.any():
        q[made] = false_discovery_control(p[made])
    return q, (q <= FALSE_DISCOVERIES) & (q.min(initial=1) <= alarms)
