"""The kinds of concept score that a classifier can read. This imports nothing heavy, as `--help` lists them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from modeling_chili.decomposition import ChiliOutput


@dataclass(frozen=True)
class ScoreKind:
    """`read` gives (images, concepts) from CHILI's split of the scores. Without it, the scores are fitted detectors.

    `map_method` draws the reasons; None is the localizer's default.
    """

    about: str
    read: Callable[["ChiliOutput"], "torch.Tensor"] | None = None
    map_method: str | None = None


DETECTED = "detected"
SCORE_KINDS = {
    DETECTED: ScoreKind("the probabilities of concept detectors"),
    "object": ScoreKind("CHILI's object score", lambda parts: parts.object, "chili"),
    "plain": ScoreKind("the backbone's cosine", lambda parts: parts.score, "chili"),
}
