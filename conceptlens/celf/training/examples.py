"""Images with their concepts, and the figure by which the retriever's training is judged."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from conceptlens.celf.vocabulary import Vocabulary
from conceptlens.data import Data, Sample
from conceptlens.measures.detection import evidence_weights, per_concept

_MOST_DOUBT = 0.1  # among a few concepts, even a large and real gain is uneven


@dataclass
class Examples:
    """The photos of one split, with the concepts that the retriever should find in them."""

    samples: list[Sample]
    concepts: list[list[int]]  # for each sample, positions in the vocabulary
    count: int  # the vocabulary's size
    weights: np.ndarray | None = None  # (samples, concepts), where captions deny anything

    def __len__(self) -> int:
        return len(self.samples)

    def pick(self, rows: Sequence[int]) -> "Examples":
        samples, concepts = [self.samples[row] for row in rows], [self.concepts[row] for row in rows]
        return Examples(samples, concepts, self.count, None if self.weights is None else self.weights[list(rows)])

    def at_most(self, limit: int | None) -> "Examples":
        if limit is None or len(self) <= limit:
            return self
        return self.pick(sorted(random.Random(0).sample(range(len(self)), limit)))

    def batches(self, size: int) -> Iterator["Examples"]:
        return (self.pick(range(start, min(start + size, len(self)))) for start in range(0, len(self), size))

    def truth(self) -> np.ndarray:
        matrix = np.zeros((len(self), self.count), dtype=bool)
        for row, concepts in enumerate(self.concepts):
            matrix[row, concepts] = True
        return matrix

    def targets(self, device: torch.device) -> torch.Tensor:
        return torch.from_numpy(self.truth()).float().to(device)

    def trust(self, device: torch.device) -> torch.Tensor | None:
        return None if self.weights is None else torch.from_numpy(self.weights).to(device)

    def losses(self, logits: torch.Tensor) -> torch.Tensor:
        """The binary cross-entropy of each sample and concept."""
        targets, trust = self.targets(logits.device), self.trust(logits.device)
        return binary_cross_entropy_with_logits(logits, targets, trust, reduction="none")

    def positives(self) -> np.ndarray:
        return np.bincount([concept for concepts in self.concepts for concept in concepts], minlength=self.count)


def examples_of(data: Data, said: Sequence[Mapping[str, float]], vocabulary: Vocabulary, split: str = "") -> Examples:
    """The images of one split or of all. What is `said` of an entry is above 0 if it is affirmed, below if denied."""
    position = {name: index for index, name in enumerate(vocabulary.names)}
    rows = [(sample, found) for sample, found in zip(data, said, strict=True) if split in ("", sample.split)]
    affirmed, denied = (
        Examples(
            [sample for sample, _ in rows],
            [sorted(position[name] for name, count in found.items() if sign * count > 0) for _, found in rows],
            len(vocabulary),
        )
        for sign in (1, -1)
    )
    if any(denied.concepts):
        affirmed.weights = evidence_weights(affirmed.truth(), denied.truth()).astype(np.float32)
    return affirmed


class SureGain:
    """The mean gain of a per-concept metric over a starting point, less two standard errors.

    The starting point scores 0, so a few validation photos cannot talk training into a change that is only noise.
    """

    def __init__(self, metric: Callable[..., float], examples: Examples, starting_logits: torch.Tensor) -> None:
        self.metric, self.truth = metric, examples.truth()
        self.start = per_concept(metric, self.truth, starting_logits.detach().cpu().numpy())

    def __call__(self, logits: torch.Tensor) -> float:
        gains = per_concept(self.metric, self.truth, logits.detach().cpu().numpy()) - self.start
        return float(gains.mean() - min(2 * gains.std() / np.sqrt(len(gains)), _MOST_DOUBT)) if len(gains) else 0.0

    def in_words(self, gain: float) -> str:
        figure = "AUC" if "auc" in self.metric.__name__ else "average precision"
        return f"{figure} is surely up by {100 * gain:.1f} points" if gain > 0 else f"no sure gain in {figure}"
