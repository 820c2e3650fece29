"""Multi-label logistic regression on fixed features, with its penalty and thresholds chosen on validation data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from conceptlens.celf.training.logistic import fit_logistic
from conceptlens.measures.detection import fit_thresholds, per_concept


@dataclass
class Probe:
    """A fitted linear probe, with its answers on the test rows."""

    weights: np.ndarray  # (labels, features), on standardised features
    thresholds: np.ndarray
    test_scores: np.ndarray
    validation_auc: float


def standardised(splits: Sequence[np.ndarray]) -> list[torch.Tensor]:
    """By the first split's mean and spread."""
    mean, spread = splits[0].mean(0), splits[0].std(0)
    return [torch.from_numpy((part - mean) / np.where(spread > 0, spread, 1)).float() for part in splits]


def linear_probe(features: Sequence[np.ndarray], training_truth: np.ndarray, validation_truth: np.ndarray) -> Probe:
    """`features` are those of the train, validation and test splits."""
    training, validation, test = standardised(features)
    targets = torch.from_numpy(training_truth).float()
    fits = [fit_logistic(training, targets, torch.zeros(()), strength) for strength in (1.0, 0.1, 0.01, 0.001)]
    held_out = [(validation @ weight.T + bias).numpy() for weight, bias in fits]
    aucs = [float(per_concept(roc_auc_score, validation_truth, scores).mean()) for scores in held_out]
    best = int(np.argmax(aucs))
    weight, bias = fits[best]
    thresholds = fit_thresholds(validation_truth, held_out[best], training_truth.mean(0))
    return Probe(weight.numpy(), thresholds, (test @ weight.T + bias).numpy(), aucs[best])
