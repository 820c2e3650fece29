"""What the retriever is held against, and its lead over them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import adaptive_avg_pool2d

from benchmarks.probes import Probe, linear_probe
from conceptlens import fit
from conceptlens.celf.training.examples import Examples
from conceptlens.celf.training.head_inputs import HeadInputs
from conceptlens.data import DataLike
from conceptlens.encoding import Encoder
from conceptlens.measures.auroc import Contrast, macro_aurocs
from conceptlens.measures.detection import judgeable, per_concept
from conceptlens.models.resolving import Models
from modeling_celf import CelfRetriever
from modeling_common.patch_grids import as_squares

_CELLS = 3  # a side, so that a linear head knows roughly where a thing lies


def fitted_retriever(source: DataLike, folder: Path, backbone: str) -> CelfRetriever:
    if not (folder / "retriever").exists():
        fit(source, folder, backbone=backbone, stage="retriever")
    return Models(folder / "retriever").load(CelfRetriever)


def logits_of(model: CelfRetriever, examples: Examples) -> np.ndarray:
    return HeadInputs(model).logits(examples).numpy()


def on_embedding(model: CelfRetriever, splits: Sequence[Examples]) -> Probe:
    features = [Encoder(model.backbone).embeddings(split.samples).numpy() for split in splits]
    return linear_probe(features, splits[0].truth(), splits[1].truth())


@torch.no_grad()
def on_same_features(model: CelfRetriever, splits: Sequence[Examples]) -> Probe:
    """On the photo's summary, with the patches' features pooled over a grid if validation prefers that."""
    inputs, (training, validation, _) = HeadInputs(model), splits

    def pooled(batch: Examples) -> torch.Tensor:
        summary, _, tokens, _ = inputs(batch.samples)
        return torch.cat([summary, adaptive_avg_pool2d(as_squares(tokens.mT), _CELLS).flatten(1)], 1).cpu()

    features = [torch.cat(list(map(pooled, split.batches(16)))).numpy() for split in splits]
    choices = [part[:, : sum(model.head.widths)] for part in features], features
    probes = (linear_probe(each, training.truth(), validation.truth()) for each in choices)
    return max(probes, key=lambda probe: probe.validation_auc)


def macro_auc(truth: np.ndarray, scores: np.ndarray) -> float:
    return round(100 * float(per_concept(roc_auc_score, truth, scores).mean()), 1)


def auc_leads(truth: np.ndarray, ours: np.ndarray, rivals: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """For each rival, the 95% interval of our lead in macro AUC. Photos are resampled, alike for both."""
    columns = judgeable(truth)
    contrasts = [Contrast(str(at), np.flatnonzero(truth[:, at]), np.flatnonzero(~truth[:, at])) for at in columns]
    table = {name: {str(at): scores[:, at] for at in columns} for name, scores in {"": ours, **rivals}.items()}
    found, _ = macro_aurocs(table, len(truth), contrasts, seed=0)
    return {name: [round(-100 * end, 1) for end in reversed(found[name]["gain_interval"])] for name in rivals}
