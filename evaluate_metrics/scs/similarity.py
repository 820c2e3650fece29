"""Cosines between phrases, from a sentence-transformers model."""

from collections.abc import Iterable, Sequence

import numpy as np


class PhraseEncoder:
    """Embeds each distinct phrase once, and keeps the vector for later calls."""

    def __init__(self, model: str, device: str | None) -> None:
        # Imported late: they take seconds, which loading or installing the metric need not pay.
        import torch
        from sentence_transformers import SentenceTransformer

        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"device is {device!r}, which torch cannot use here. Try 'cpu'. Cause: {error}") from error
        try:
            self._model = SentenceTransformer(model, device=device)
        except (OSError, ValueError) as error:
            raise ValueError(
                f"model={model!r} could not be loaded. Give the Hub id or the folder of a sentence-transformers "
                f"model. Cause: {error}"
            ) from error
        self.device = str(self._model.device)
        self._vectors: dict[str, np.ndarray] = {}

    def embed(self, phrases: Iterable[str], batch_size: int) -> None:
        """Embed the phrases that are new."""
        new = sorted(set(phrases) - self._vectors.keys())
        if new:
            vectors = self._model.encode(new, batch_size=batch_size, normalize_embeddings=True, show_progress_bar=False)
            self._vectors.update(zip(new, vectors, strict=True))

    def cosines(self, rows: Sequence[str], columns: Sequence[str]) -> np.ndarray:
        """The `[rows, columns]` cosines of phrases that have been embedded."""
        if not rows or not columns:
            return np.zeros((len(rows), len(columns)))
        left, right = (np.array([self._vectors[phrase] for phrase in side], dtype=float) for side in (rows, columns))
        # Rounding must not leave a phrase short of itself at a threshold of 1.
        cosines = left @ right.T
        return np.where(cosines > 1 - 1e-6, 1.0, np.maximum(cosines, -1.0))
