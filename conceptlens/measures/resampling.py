"""95% intervals by resampling photos or captions."""

from collections.abc import Callable, Mapping

import numpy as np

RESAMPLES = 1000


def interval(values: np.ndarray) -> list[float]:
    return np.percentile(values, [2.5, 97.5]).tolist()


def intervals(
    counts: np.ndarray, figures: Callable[[np.ndarray], Mapping[str, float]], seed: int = 0
) -> dict[str, list[float]]:
    """Of figures that follow from the sum of `counts`, which has a row for each photo or caption."""
    rng = np.random.default_rng(seed)
    draws = [figures(counts[rng.integers(len(counts), size=len(counts))].sum(0)) for _ in range(RESAMPLES)]
    return {name: interval(np.array([draw[name] for draw in draws])) for name in draws[0]}
