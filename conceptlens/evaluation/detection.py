"""Detection: how well a score tells the images that have a concept from those that lack it."""

from typing import Any

import numpy as np

from conceptlens.evaluation.annotations import Presence
from conceptlens.evaluation.answers import ScoreTable
from conceptlens.measures.auroc import Contrast, macro_aurocs

_LEAST_POSITIVES, _HALVINGS = 3, 5


def detection_aurocs(table: ScoreTable, seed: int = 0) -> dict[str, Any]:
    """Each concept's images against all the others. Rare concepts count only where there are no commoner ones."""
    presence = Presence(table.samples)
    varied = set(presence.varied())
    contrasts = [
        Contrast(name, np.flatnonzero(present), np.flatnonzero(absent))
        for name, present, absent in zip(presence.names, presence.present.T, presence.absent.T, strict=True)
        if name in varied
    ]
    least = min(_LEAST_POSITIVES, max(len(contrast.present) for contrast in contrasts))
    contrasts = [contrast for contrast in contrasts if len(contrast.present) >= least]
    methods, singles = macro_aurocs(table.scores(), len(table.samples), contrasts, seed)
    concepts = {
        contrast.concept: {"positives": len(contrast.present), "auroc": single}
        for contrast, single in zip(contrasts, singles, strict=True)
    }
    return {
        "images": len(table.samples),
        "min_positives": least,
        "methods": methods,
        "concepts": concepts,
        "not_judged": [name for name in presence.names if name not in concepts],
    }


def spurious_heads(scores: np.ndarray, head_scores: np.ndarray, presence: Presence) -> list[int]:
    """The heads that lead wrong decisions more often than right ones: locate-then-correct's first step (Yeo et al.).

    It is adapted from classes to present and absent.
    `scores` are (images, concepts) and `head_scores` (images, concepts, heads). A decision compares the score with
    the midpoint of the concept's present and absent means. The head that pushes it furthest that way leads it.
    """
    votes = np.zeros((2, head_scores.shape[-1]))  # for right decisions, and for wrong ones
    for column in np.flatnonzero(presence.present.any(0) & presence.absent.any(0)):
        present, absent = presence.present[:, column], presence.absent[:, column]
        whole, heads = (
            values - (values[present].mean(0) + values[absent].mean(0)) / 2
            for values in (scores[:, column], head_scores[:, column])
        )
        leaders, known = (heads * np.sign(whole)[:, None]).argmax(1), present | absent
        np.add.at(votes, (((whole > 0) != present)[known].astype(int), leaders[known]), 1)
    right, wrong = votes / np.maximum(votes.sum(1, keepdims=True), 1)
    bars = 1 / max(votes.any(0).sum(), 1) / 2 ** np.arange(_HALVINGS)
    return next((heads for bar in bars if (heads := np.flatnonzero(wrong - right > bar).tolist())), [])
