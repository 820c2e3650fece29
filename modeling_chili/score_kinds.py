"""The kinds of concept score that a classifier can read. This imports nothing heavy, as `--help` lists them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from modeling_chili.decomposition import ChiliOutput


@dataclass(frozen=True)
class ScoreKind:
    """`read` gives (images, concepts) from CHILI's split of the scores."""

    about: str
    read: Callable[["ChiliOutput"], "torch.Tensor"]


SCORE_KINDS = {
    "object": ScoreKind("CHILI's object score", lambda parts: parts.object),
    "plain": ScoreKind("the backbone's cosine", lambda parts: parts.score),
}
