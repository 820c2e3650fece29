"""`predict`: the class or the concepts of new photos."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from conceptlens.data import DataLike, read_data
from conceptlens.encoding import PhotoPass, ResumablePass
from conceptlens.messages import InputError, amount, logger
from conceptlens.models.resolving import Dtype, ModelLike, Models
from conceptlens.storage.workspace import table_workspace
from modeling_celf import CelfRetriever
from modeling_chili import ChiliClassifier
from modeling_chili.attribution import attribute

Answer = dict[str, Any]  # a photo's cells, by their headings
_GROUNDS = ("footings", "held_out_accuracies")


def _retrieved(model: CelfRetriever, pixels: torch.Tensor, top: int) -> Iterator[Answer]:
    output, names = model(pixels), model.config.concepts
    for logits, scores, present in zip(output.logits, output.scores, output.present, strict=True):
        order = logits.argsort(descending=True, stable=True)
        concepts = [names[index] for index in order[present[order]][:top]]
        yield {"label": names[order[0]], "score": scores[order[0]].item(), "concepts": concepts}


def _classified(model: ChiliClassifier, pixels: torch.Tensor, top: int) -> Iterator[Answer]:
    output = model(pixels)
    for row, (logits, predicted) in enumerate(zip(output.logits, output.predicted, strict=True)):
        order = logits.argsort(descending=True, stable=True)
        labels = order[predicted[order]].tolist()
        attribution = attribute(model, output.concept_scores[row], labels[0] if labels else int(order[0]), top)
        reasons = [reason for reason in attribution.reasons if reason.contribution > 0]
        yield {
            "label": "; ".join(model.config.classes[label] for label in labels),
            "score": attribution.probability,
            "concepts": [reason.text for reason in reasons],
            "contributions": [reason.contribution for reason in reasons],
            "unfamiliar": bool(output.unfamiliar[row]),
            "footings": [reason.footing for reason in reasons],
            "held_out_accuracies": [reason.held_out_accuracy for reason in reasons],
        }


def _cell(value: object) -> str:
    if isinstance(value, list):
        return "; ".join(map(_cell, value))
    return f"{value:.6f}" if isinstance(value, float) else "" if value is None else str(value)


@torch.no_grad()
def predict(
    data: DataLike,
    model: ModelLike,
    out: str | Path | None = None,
    *,
    top: int = 5,
    strict: bool = False,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int | None = None,
) -> pd.DataFrame:
    """One row per image: `label`, its `score`, and its `concepts`, best first.

    A classifier adds their `contributions`, whether the photo is `unfamiliar`, any `true_label` that DATA has, and
    the concepts' `footings` and `held_out_accuracies`.

    Args:
        data: Photos, in any form that `read_data` takes.
        model: A classifier, which gives its class and the concepts that speak for it; a retriever, which gives its
            best and its present concepts; or a folder of `fit`.
        out: A CSV file to write. With it, a killed run resumes and processes share the work.
        top: The most concepts to list for a photo.
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The backbone's precision, as in `load_chili`. The default is "fast".
        batch_size: Photos in one forward pass. The default is 8, or 64 on CUDA.

    >>> conceptlens.predict("new-photos", "birds", "answers.csv")
    """
    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}.")
    data, images = read_data(data).with_images(), PhotoPass.on(device, batch_size, strict)
    with table_workspace(out, "predict", data.sources(), device) as (space, write):
        loaded = Models(model, device=space.processes.device, dtype=dtype).load(ChiliClassifier, CelfRetriever)
        answers = partial(_classified, loaded) if isinstance(loaded, ChiliClassifier) else partial(_retrieved, loaded)
        work = ResumablePass(images, data, space.journal)
        work.run(loaded, lambda _, pixels: (list(answers(pixels, top)), {}), "Predicting", top)
        found = [(data[at], answer) for places, chunk in work for at, answer in zip(places, chunk.facts, strict=True)]
        rows = [{"image": sample.name, **answer} for sample, answer in found]
        if isinstance(loaded, ChiliClassifier) and any(sample.labels for sample in data):
            rows = [{**row, "true_label": "; ".join(s.labels)} for row, (s, _) in zip(rows, found, strict=True)]
        # They come last, since programs may count on the others' places.
        rows = [dict(sorted(row.items(), key=lambda cell: cell[0] in _GROUNDS)) for row in rows]
        write([list(rows[0]), *(list(map(_cell, row.values())) for row in rows)])
        if space.processes.is_main:
            logger.info("Predicted %s; skipped %d.", amount(len(rows), "image"), len(images.skipped))
    return pd.DataFrame(rows)
