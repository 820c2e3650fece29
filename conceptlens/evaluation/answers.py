"""Calling a user's method, and checking what it returns."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from conceptlens.data import Sample
from conceptlens.messages import InputError

# A localiser or a scorer: one answer for each concept, or a dictionary of such lists by the method's name.
Method = Callable[[Image.Image, list[str]], Any]
UNNAMED = "method"


def ask(method: Method, sample: Sample, image: Image.Image, concepts: list[str], seen: Collection[str]) -> dict:
    """Each method's answers. `seen` holds the methods that answered for earlier images."""
    answer = method(image, list(concepts))
    answers = dict(answer) if isinstance(answer, Mapping) else {UNNAMED: answer}
    if not answers or (seen and answers.keys() != set(seen)):
        raise InputError(f"The methods for '{sample.name}' are {list(answers)}. Return the same ones for every image.")
    for name, values in answers.items():
        sized = isinstance(values, Sequence) or getattr(values, "ndim", 0) > 0
        if not sized or len(values) != len(concepts):
            raise InputError(
                f"'{name}' gave {len(values) if sized else 'no list of'} answers for the {len(concepts)} concepts of "
                f"'{sample.name}'. Return one for each concept, in order."
            )
    return answers


def _numbers(values: Any, dimensions: int, what: str, sample: Sample) -> np.ndarray:
    try:
        array = np.asarray(values.detach().float().cpu() if torch.is_tensor(values) else values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} for '{sample.name}' is not made of numbers ({error}). Check the method.") from error
    if array.ndim != dimensions or not array.size:
        wanted = "a (height, width) array" if dimensions else "one number"
        raise InputError(f"{what} for '{sample.name}' has the shape {array.shape}. Return {wanted} for each concept.")
    if not np.isfinite(array).all():
        raise InputError(f"{what} for '{sample.name}' holds NaN or infinity. Return finite numbers.")
    return array


def as_scores(answers: Any, sample: Sample) -> np.ndarray:
    """From numbers, or from a pipeline's dictionaries."""
    values = answers.tolist() if hasattr(answers, "tolist") else answers
    return np.array([_numbers(v.get("score") if isinstance(v, Mapping) else v, 0, "A score", sample) for v in values])


def as_map(answer: Any, sample: Sample) -> tuple[np.ndarray, np.ndarray | None]:
    """A heatmap and its mask, if any, from an array, a (heatmap, mask) tuple or a pipeline's dictionary."""
    if isinstance(answer, Mapping):
        answer = answer.get("heatmap"), answer.get("mask")
    heatmap, mask = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, None)
    heatmap = _numbers(heatmap, 2, "A heatmap", sample).astype(np.float32)
    if mask is None:
        return heatmap, None
    mask = _numbers(mask, 2, "A mask", sample)
    if mask.shape != heatmap.shape:
        raise InputError(
            f"A mask for '{sample.name}' has the shape {mask.shape}, and its heatmap {heatmap.shape}. "
            "Return both at one size."
        )
    return heatmap, mask > 0


class ScoreTable:
    """A scorer's answers for the images that could be read."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.samples: list[Sample] = []
        self._rows: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, sample: Sample, image: Image.Image, scorer: Method) -> None:
        for name, answers in ask(scorer, sample, image, self.names, self._rows).items():
            self._rows[name].append(as_scores(answers, sample))
        self.samples.append(sample)

    def scores(self) -> dict[str, dict[str, np.ndarray]]:
        """By method and concept, a score for each image."""
        return {name: dict(zip(self.names, np.stack(rows).T, strict=True)) for name, rows in self._rows.items()}
