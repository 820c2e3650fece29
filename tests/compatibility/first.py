"""The questions whose answers lie inside `format-1.tar.xz`."""

import json

import datasets
import numpy as np

import conceptlens
from modeling_celf import CelfExtractor, CelfRetriever, ConceptExtractionPipeline, ConceptRetrievalPipeline
from modeling_chili import ChiliClassifier, ChiliModel, ConceptClassificationPipeline, ConceptLocalizationPipeline

MODELS = {"chili": ChiliModel, "extractor": CelfExtractor, "retriever": CelfRetriever, "classifier": ChiliClassifier}


def _plain(value):
    if isinstance(value, np.ndarray):
        return value[::16, ::16].astype(float).tolist()
    raise TypeError(value)


def first_answers(folder):
    """`chili` is self-contained, and the other models are slim ones on the backbone inside it."""
    shared = {name: {} if name == "chili" else {"backbone": folder / "chili" / "backbone"} for name in MODELS}
    chili, extractor, retriever, classifier = (
        MODELS[name].from_pretrained(folder / name, **shared[name]) for name in MODELS
    )
    photo, locate = folder / "photo.png", ConceptLocalizationPipeline(model=chili, device="cpu")
    row = datasets.load_dataset(str(folder / "digits"), "simple", split="train", cache_dir=str(folder / "cache"))[0]
    found = {
        **{method: locate(photo, concepts=["red crown"], method=method) for method in ("raw", "chili", "refined")},
        "extractor": ConceptExtractionPipeline(model=extractor, device="cpu")("A bird with a red crown and no wing."),
        "retriever": ConceptRetrievalPipeline(model=retriever, device="cpu")(photo),
        "classifier": ConceptClassificationPipeline(model=classifier, device="cpu")(photo),
        "classes": classifier.explain_classes(),
        "vocabulary": conceptlens.Vocabulary.load(folder / "vocabulary.json").to_dict()["entries"],
        "row": {"caption": row["caption"], "concepts": row["concepts"], "image": np.array(row["image"])[..., 0]},
        "samples": [[s.split, s.labels, s.concepts, list(s.regions)] for s in conceptlens.read_data(folder / "digits")],
    }
    return json.loads(json.dumps(found, default=_plain))
