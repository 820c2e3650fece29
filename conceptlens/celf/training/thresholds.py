"""When the delivered retriever calls a concept present."""

import numpy as np
import torch

from conceptlens.celf.training.examples import Examples
from conceptlens.celf.training.head_inputs import HeadInputs
from conceptlens.measures.detection import concept_check, often_enough
from modeling_celf import CelfRetriever

_MOST_PHOTOS = 4000  # of each split
NEVER = 1e4  # above any logit, and finite in half precision too


def _best_cut(known: np.ndarray, values: np.ndarray) -> float:
    """By Matthews' correlation. Unlike F1, it gives nothing for calling a common concept present everywhere."""
    order, fired, count = np.argsort(-values), np.arange(1.0, len(values)), len(values)
    merits = (known[order].cumsum()[:-1] * count - fired * known.sum()) / np.sqrt(fired * (count - fired))
    best = int(np.where(np.diff(values[order]) < 0, merits, -np.inf).argmax())
    return float(values[order[best : best + 2]].mean())


def checked_thresholds(truth: np.ndarray, scores: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """A weak concept never fires. One with too few cases in the `held_out` rows fires as often as it is said."""
    thresholds = np.zeros(truth.shape[1], dtype=np.float32)
    for column in np.flatnonzero(truth.any(0)):
        known, values = truth[:, column], scores[:, column]
        rows = held_out if (validated := often_enough(known[held_out])) else slice(None)
        if often_enough(known) and concept_check(known[rows], values[rows])["weak"]:
            thresholds[column] = NEVER
        elif validated:
            thresholds[column] = _best_cut(known[rows], values[rows])
        else:
            thresholds[column] = np.quantile(values, 1 - known.mean())
    return thresholds


def check_thresholds(model: CelfRetriever, training: Examples, validation: Examples) -> list[str]:
    """Replace the paper's thresholds, and return the weak concepts."""
    splits = [examples.at_most(_MOST_PHOTOS) for examples in (training, validation)]
    truth = np.concatenate([examples.truth() for examples in splits])
    logits = torch.cat(list(map(HeadInputs(model).logits, splits))).float().numpy()
    thresholds = checked_thresholds(truth, logits, np.arange(len(truth)) >= len(splits[0]))
    model.thresholds.copy_(torch.from_numpy(thresholds))
    return [name for name, threshold in zip(model.config.concepts, thresholds, strict=True) if threshold == NEVER]
