"""Macro AUROC with bootstrap intervals (section 5.1 of the CHILI paper)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from conceptlens.measures.resampling import RESAMPLES, interval


class Contrast(NamedTuple):
    """Images with a concept against images without it, as row numbers."""

    concept: str
    present: np.ndarray
    absent: np.ndarray


def _aurocs(scores: np.ndarray, contrast: Contrast, counts: np.ndarray) -> np.ndarray:
    """The AUROC of each resample, given how often it holds each image. NaN where it lacks one kind of case."""
    order = contrast.absent[np.argsort(scores[contrast.absent])]
    below = np.pad(counts[:, order].cumsum(1), ((0, 0), (1, 0)))
    wins = sum(below[:, np.searchsorted(scores[order], scores[contrast.present], side)] for side in ("left", "right"))
    weights = counts[:, contrast.present]
    with np.errstate(invalid="ignore"):
        return (weights * wins).sum(1) / (2 * weights.sum(1) * below[:, -1])


def macro_aurocs(
    table: Mapping[str, Mapping[str, np.ndarray]], images: int, contrasts: Sequence[Contrast], seed: int
) -> tuple[dict, list[dict[str, float]]]:
    """Each method's mean over the contrasts, and each contrast's own figures. `table` is by method and concept.

    Whole images are resampled, alike for all methods, so that `gain_interval` is a paired comparison with the first.
    """
    counts = np.random.default_rng(seed).multinomial(images, np.full(images, 1 / images), RESAMPLES)
    counts = np.vstack([np.ones(images, dtype=counts.dtype), counts])  # the first row is the data as it stands
    methods: dict[str, dict[str, Any]] = {}
    singles: list[dict[str, float]] = [{} for _ in contrasts]
    first = None
    for name, scores in table.items():
        aurocs = np.stack([_aurocs(scores[contrast.concept], contrast, counts) for contrast in contrasts])
        macro = np.nanmean(aurocs[:, ~np.isnan(aurocs).all(0)], 0)
        methods[name] = {"auroc": float(macro[0]), "interval": interval(macro[1:])}
        if first is None:
            first = macro
        else:
            methods[name]["gain_interval"] = interval((macro - first)[1:])
        for single, value in zip(singles, aurocs[:, 0].tolist(), strict=True):
            single[name] = value
    return methods, singles
