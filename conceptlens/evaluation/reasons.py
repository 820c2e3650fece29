"""Whether a classifier's reasons are true of the photos, and in the right place, by DATA's annotations."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from tqdm.auto import tqdm

from conceptlens.bottleneck.fitting import stated_reasons
from conceptlens.celf.vocabulary.meaning import phrase_key
from conceptlens.data import Data, Sample
from conceptlens.english import lemma_line
from conceptlens.evaluation.pointing import RADIUS, peak_place, visible_parts
from conceptlens.measures.reasons import reason_figures
from modeling_chili import ChiliClassifier


def true_reasons(data: Data, concepts: Sequence[str], stated: list[list[int]]) -> dict[str, Any] | None:
    """A reason is judged if the annotations use its words for any photo."""
    rows = [
        (sample.concepts, columns) for sample, columns in zip(data, stated, strict=True) if sample.concepts is not None
    ]
    if not rows:
        return None
    named = {phrase_key(concept): concept for concept in concepts}
    truth = [{named[words] for words in map(phrase_key, known) if words in named} for known, _ in rows]
    given = [[named[phrase_key(concepts[at])] for at in columns] for _, columns in rows]
    return reason_figures(given, truth, set().union(*truth))


def _named(concept: str, places: Iterable[str]) -> str | None:
    """The place that a reason speaks of: "wing" for "black wings". Of several, the longest name."""
    return max((name for name in places if lemma_line(name) in lemma_line(concept)), key=len, default=None)


def _hit(sample: Sample, image: Image.Image, place: str, heatmap: np.ndarray) -> bool:
    peak = peak_place(heatmap, image.size)
    if points := visible_parts(sample).get(place):
        return bool(np.linalg.norm(peak - points, axis=1).min() <= RADIUS * max(image.size))
    return bool(sample.mask(place, image.size)[int(peak[1]), int(peak[0])])


def reason_heatmaps(model: ChiliClassifier, image: Image.Image, columns: list[int]) -> list[np.ndarray]:
    return [heatmap for heatmap, _ in model.heatmaps(image, model.localizer.encode_image(image), columns)]


def placed_reasons(model: ChiliClassifier, data: Data, stated: list[list[int]]) -> dict[str, Any] | None:
    """Of the reasons that name a marked part or region, the share whose map peaks there."""
    hits: list[bool] = []
    for sample, columns in zip(tqdm(data, "Placing reasons", delay=2, disable=None), stated, strict=True):
        places = [*visible_parts(sample), *sample.regions]
        spoken_of = {at: _named(model.config.concepts[at], places) for at in columns}
        if named := {at: place for at, place in spoken_of.items() if place}:
            image = sample.open()
            pairs = zip(named.values(), reason_heatmaps(model, image, list(named)), strict=True)
            hits += [_hit(sample, image, place, heatmap) for place, heatmap in pairs]
    return {"judged": len(hits), "pointing": float(np.mean(hits))} if hits else None


def judged_reasons(model: ChiliClassifier, data: Data, scores: torch.Tensor) -> dict[str, Any]:
    """`scores` are the model's for these photos. A figure is None where DATA has nothing to judge it by."""
    stated = stated_reasons(model, scores)
    return {
        "reasons": true_reasons(data, model.config.concepts, stated),
        "reason_maps": placed_reasons(model, data, stated),
    }
