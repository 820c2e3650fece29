"""`evaluate`: the figures that DATA's annotations allow for a saved model."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from conceptlens.data import Data, read_data
from conceptlens.data.batches import ImageStream
from conceptlens.evaluation.detection import detection_figures
from conceptlens.extracting import caption_concepts, phrases_by_image
from conceptlens.labelling.default import default_labeller
from conceptlens.loading import FIT_FOLDERS, load_model, model_type
from conceptlens.predicting import retrievals
from conceptlens.vocabulary import Vocabulary
from modeling_celf import CelfExtractor, CelfRetriever

logger = logging.getLogger(__name__)


def extraction_figures(model: CelfExtractor, data: Data, images: ImageStream) -> dict[str, Any] | None:
    from evaluate_metrics.scs.scs import SCS

    captions = [caption for _, caption in data.captions() if caption.concepts is not None]
    if not captions:
        return None
    regions = model.config.region_words
    found = caption_concepts([c.text for c in captions], default_labeller(regions), model, regions, images.batch_size)
    metric, references = SCS(), [caption.concepts for caption in captions]
    return {
        "captions": len(captions),
        "scs": metric.compute(predictions=found, references=references),
        "strict_scs": metric.compute(predictions=found, references=references, strict=True),
    }


def against_known_concepts(
    vocabulary: Vocabulary, known: list[list[str]], scores: np.ndarray, present: np.ndarray
) -> dict[str, Any]:
    """Judge every known concept through its nearest vocabulary entry, and at chance where there is none."""
    names = sorted({name for concepts in known for name in concepts})
    entries = [entry if affirmed else None for entry, affirmed in vocabulary.assign(names)]
    columns = [vocabulary.names.index(entry) if entry else 0 for entry in entries]
    truth = np.array([[name in concepts for name in names] for concepts in known], dtype=bool)
    figures = detection_figures(names, truth, scores[:, columns], present[:, columns], [bool(e) for e in entries])
    for name, entry in zip(names, entries, strict=True):
        if name in figures["concepts"]:
            figures["concepts"][name]["entry"] = entry
    return figures


def retrieval_figures(model: CelfRetriever, data: Data, images: ImageStream) -> dict[str, Any] | None:
    annotated = data.where(lambda sample: sample.concepts is not None and sample.source is not None)
    data = annotated or data.where(lambda sample: sample.captions and sample.source is not None)
    if not data:
        return None
    batches = list(retrievals(model, data, images))
    data = Data(data.name, [sample for samples, _, _ in batches for sample in samples])
    scores, present = (np.concatenate([batch[part] for batch in batches]) for part in (1, 2))
    vocabulary = Vocabulary.from_dict(model.config.vocabulary)
    if annotated:
        figures = against_known_concepts(vocabulary, [sample.concepts or [] for sample in data], scores, present)
    else:
        phrases = phrases_by_image(
            data, default_labeller(model.config.region_words)([c.text for _, c in data.captions()])
        )
        said = [{name for name, affirmed in map(vocabulary.look_up, found) if affirmed} for found in phrases]
        truth = np.array([[name in names for name in vocabulary.names] for names in said], dtype=bool)
        figures = detection_figures(vocabulary.names, truth, scores, present)
    return {"images": len(data), "judged_by": "annotations" if annotated else "captions", **figures}


_FIGURES: dict[Any, Any] = {CelfExtractor: extraction_figures, CelfRetriever: retrieval_figures}


def _kinds_in(model: Any) -> list[Any]:
    if isinstance(model, str | Path) and (
        inside := [k for k, name in FIT_FOLDERS.items() if Path(model, name).is_dir()]
    ):
        return inside
    name = model_type(model) if isinstance(model, str | Path) else model.config.model_type
    if not (kinds := [kind for kind in _FIGURES if kind.config_class.model_type == name]):
        raise ValueError(f"A '{name}' model cannot be evaluated. Name a folder that `conceptlens fit` wrote.")
    return kinds


def evaluate(
    data: Any,
    model: Any,
    *,
    split: str | None = None,
    strict: bool = False,
    device: str | None = None,
    dtype: Any = None,
    batch_size: int = 8,
) -> dict[str, Any]:
    """Score an extractor, a retriever, or both in a folder of `fit`. The default split is test, then validation."""
    data, images = read_data(data), ImageStream(batch_size, strict)
    data = data.split(split or next((name for name in ("test", "validation") if name in data.splits), None))
    results: dict[str, Any] = {}
    for kind in _kinds_in(model):
        if figures := _FIGURES[kind](load_model(model, kind, device=device, dtype=dtype), data, images):
            results[FIT_FOLDERS[kind]] = figures
    if not results:
        raise ValueError(
            f"'{data.name}' has nothing to judge this model by. An extractor needs captions with a concept column; "
            "a retriever needs images with concepts, instances or captions."
        )
    return {"data": data.name, **results, "skipped": images.skipped}
