"""`predict`: the concepts of new photos."""

import csv
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from conceptlens.data import Data, Sample, read_data
from conceptlens.data.batches import ImageStream
from conceptlens.loading import load_model
from conceptlens.output import staged, to_cell
from modeling_celf import CelfRetriever

logger = logging.getLogger(__name__)


@torch.no_grad()
def retrievals(
    model: CelfRetriever, data: Data, images: ImageStream
) -> Iterator[tuple[list[Sample], np.ndarray, np.ndarray]]:
    """Each batch's samples, logits and verdicts."""
    for batch in images.batches(data, model.config.preparation, "Retrieving"):
        output = model(batch.pixels)
        yield batch.samples, output.logits.cpu().numpy(), output.present.cpu().numpy()
    images.require_some(data)


def predict(
    data: Any,
    model: str | Path | CelfRetriever,
    out: str | Path | None = None,
    *,
    top: int = 10,
    strict: bool = False,
    device: str | None = None,
    dtype: Any = None,
    batch_size: int = 8,
) -> pd.DataFrame:
    """One row per image: the best concept as `label`, its `score`, and up to `top` present `concepts`, best first."""
    if top < 1:
        raise ValueError(f"top must be 1 or more, not {top}.")
    if out is not None and Path(out).is_dir():
        raise ValueError(f"'{out}' is a folder. Name a file, such as answers.csv.")
    data, images = read_data(data).with_images(), ImageStream(batch_size, strict)
    retriever = load_model(model, CelfRetriever, device=device, dtype=dtype)
    names, rows = retriever.config.concepts, []
    for samples, logits, present in retrievals(retriever, data, images):
        for sample, values, verdicts in zip(samples, logits, present, strict=True):
            order = np.argsort(-values, kind="stable")
            found = [names[index] for index in order[verdicts[order]][:top]]
            rows.append((sample.name, names[order[0]], float(expit(values[order[0]])), found))
    columns = ["image", "label", "score", "concepts"]
    if out is not None:
        with (
            staged(Path(out).parent) as folder,
            (folder / Path(out).name).open("w", newline="", encoding="utf-8", errors="replace") as file,
        ):
            table = csv.writer(file)
            table.writerow(columns)
            table.writerows([to_cell(i), to_cell(label), f"{s:.6f}", to_cell("; ".join(c))] for i, label, s, c in rows)
    logger.info("Predicted %d images; skipped %d.", len(rows), len(images.skipped))
    return pd.DataFrame(rows, columns=columns)
