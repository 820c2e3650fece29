"""Whether `audit` finds changed labels, strays and copies, beside cleanlab; and its memory for a large set."""

import argparse
import io
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from torch.nn.functional import normalize

from benchmarks.auditing import frame
from benchmarks.common import peak_bytes, save_result
from conceptlens import audit, load_chili, read_data
from conceptlens.cleaning.duplicates import originals
from conceptlens.cleaning.suspects import find_suspects
from conceptlens.data import Data, Sample
from conceptlens.encoding import Scorer
from conceptlens.localization.discovery import spread
from modeling_chili import ChiliModel
from modeling_common.backbone_loading import DEFAULT_BACKBONE

SETS = {"blood_cells": "blood_cells/photos.csv", "aerial": "aerial/photos.jsonl", "cub": "cub"}
SEEDS, PLANTED = 3, 5
Figures = dict[str, Any]


def _cleanlab(embeddings: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Its orders of doubt, from logistic regressions of several strengths, under both of its scores."""
    from cleanlab.rank import get_label_quality_scores

    orders = []
    for strength in (1, 10, 100, 1000):
        model = LogisticRegression(C=strength, max_iter=500)
        probabilities = cross_val_predict(model, embeddings, labels, cv=5, method="predict_proba")
        for method in ("self_confidence", "normalized_margin"):
            orders.append(get_label_quality_scores(labels, probabilities, method=method).argsort())
    return orders


def changed_labels(data: Data, chili: ChiliModel) -> Figures:
    """The share of changed ones among as many first suspects. cleanlab gets the best of its settings, in hindsight."""
    encoder, ours, theirs = Scorer(chili).encoder, [], []
    embeddings = torch.cat([encoder.views(batch).embedding for batch in encoder.batches(data, "Encoding")]).numpy()
    classes, truth = np.unique([sample.labels[0] for sample in data], return_inverse=True)
    for random in map(np.random.default_rng, range(SEEDS)):
        changed, labels = random.choice(len(data), len(data) // 10, replace=False), truth.copy()
        labels[changed] = (truth[changed] + random.integers(1, len(classes), len(changed))) % len(classes)
        samples = [
            replace(each, labels=[str(classes[at])], columns=None) for each, at in zip(data, labels, strict=True)
        ]
        suspects = audit(Data(data.name, samples), model=chili).suspects
        firsts = suspects[suspects.kind == "label"].image.head(len(changed))
        ours.append(firsts.isin([data[at].name for at in changed]).sum() / len(changed))
        theirs.append([np.isin(order[: len(changed)], changed).mean() for order in _cleanlab(embeddings, labels)])
    return {"photos": len(data), "ours": round(np.mean(ours), 3), "cleanlab": round(np.mean(theirs, 0).max(), 3)}


def planted(data: Data, others: Data, chili: ChiliModel) -> Figures:
    """With some photos of another set, and some cropped copies of its own."""
    random, label = np.random.default_rng(0), data[0].labels
    strays = [Sample(f"stray {n}", each.source, labels=label) for n, each in enumerate(spread(others, PLANTED))]
    copies = [
        Sample(f"copy {n}", frame(each.open(), random), labels=each.labels)
        for n, each in enumerate(spread(data, PLANTED))
    ]
    samples = [*(replace(each, columns=None) for each in data), *strays, *copies]
    suspects, figures = audit(Data(data.name, samples), model=chili).suspects, {}
    for kind, start in (("outlier", "stray"), ("duplicate", "copy")):
        is_planted = suspects[suspects.kind == kind].image.str.startswith(start)
        figures[kind] = {"found": int(is_planted.sum()), "others": int((~is_planted).sum())}
    return {"planted": PLANTED, **figures, "doubted_labels": int((suspects.kind == "label").sum())}


def large(count: int, classes: int, chili: ChiliModel) -> Figures:
    """After encoding, which one photo stands for. Embeddings and photos are made up."""
    random, samples = np.random.default_rng(0), []
    for row in range(count):
        Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8)).save(content := io.BytesIO(), "PNG")
        samples.append(Sample(str(row), content.getvalue(), labels=[str(row % classes)]))
    chili.localizer.encode_image(samples[0].open())
    torch.manual_seed(0)
    centres, loaded = torch.randn(classes, chili.backbone.embedding_size), round(peak_bytes() / 1e9, 2)
    embeddings = normalize(
        centres[torch.arange(count) % classes].add_(torch.randn(count, centres.shape[1]), alpha=3), dim=1
    )
    start = time.perf_counter()
    find_suspects(samples, [each.labels for each in samples], embeddings, originals(samples, embeddings))
    seconds = round(time.perf_counter() - start)
    memory = {"loaded_gb": loaded, "peak_gb": round(peak_bytes() / 1e9, 2)}
    return {"photos": count, "classes": classes, "seconds": seconds, **memory}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds the cells, aerial, cub, coco")
    parser.add_argument("--large", type=int, metavar="PHOTOS", help="measure the cost for so many instead")
    args, chili = parser.parse_args(), load_chili()
    if args.large:
        save_result("suspects_large", {"backbone": DEFAULT_BACKBONE, **large(args.large, 1000, chili)})
        return
    sets, others = {name: read_data(args.data / path) for name, path in SETS.items()}, read_data(args.data / "coco")
    figures = {name: changed_labels(data, chili) | planted(data, others, chili) for name, data in sets.items()}
    save_result("suspects", {"backbone": DEFAULT_BACKBONE, "sets": figures})


if __name__ == "__main__":
    main()
