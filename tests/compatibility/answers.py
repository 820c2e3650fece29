"""Everything that a stored thing can be asked. Paths are relative to the unpacked archive, the working folder."""

import hashlib
import json
from pathlib import Path

import datasets
import numpy as np
import torch
import transformers

import conceptlens
import modeling_celf as celf
import modeling_chili as chili
from modeling_common.cards import users_card
from tests import tiny

CLASSES = {
    "chili": (chili.ChiliModel, chili.ConceptLocalizationPipeline),
    "chili-classifier": (chili.ChiliClassifier, chili.ConceptClassificationPipeline),
    "celf-extractor": (celf.CelfExtractor, celf.ConceptExtractionPipeline),
    "celf-retriever": (celf.CelfRetriever, celf.ConceptRetrievalPipeline),
}
CAPTIONS = ["A bird with a red crown and no wing.", "Its belly is green, and it perches on wooden fences."]


def _array(value):
    if not isinstance(value, np.ndarray):
        raise TypeError(value)
    return value[::24, ::24].astype(float).round(5).tolist()


def plain(value):
    return json.loads(json.dumps(value, default=_array))


def photos():
    return ["photo.png", tiny.noise(64, 64, seed=1), tiny.noise(64, 64, seed=2)]


def opened(folder, auto=False):
    """The pipeline, on today's classes or on the code that lies with the model."""
    config = json.loads(Path(folder, "config.json").read_bytes())
    if auto:
        model = transformers.AutoModel.from_pretrained(folder, trust_remote_code=True)
        [task] = config["custom_pipelines"]
        pipe = transformers.pipeline(task, model=str(folder), trust_remote_code=True, device="cpu")
        assert type(model) is type(pipe.model)
        assert type(model).__module__.startswith("transformers_modules")
        return pipe
    model, pipeline = CLASSES[config["model_type"]]
    return pipeline(model=model.from_pretrained(folder), device="cpu")


def behaviour(pipe):
    model, kind = pipe.model, pipe.model.config.model_type
    if kind == "chili":
        found = [pipe(photos(), concepts=["red crown", "beak"], method=each) for each in ("raw", "chili", "refined")]
        return found + (_judged(pipe) if getattr(model.config, "built_in_words", None) else [])
    if kind == "celf-retriever":
        return pipe(photos(), heatmaps=True)
    if kind == "celf-extractor":
        words = [[each.scores, sorted(model.graph(each, 0).edges(data="weight"))] for each in model(CAPTIONS)]
        return [pipe(CAPTIONS), pipe(CAPTIONS, pseudo_labels=[], threshold=0.1), words]
    everything = [dict.fromkeys(model.config.concepts, value) for value in (True, False, None)]
    sweep = model.score_mean + model.score_scale * torch.linspace(-1, 1, 41)[:, None] * model.head.weight[0].sign()
    return [
        pipe(photos(), top_k=3),
        [pipe("photo.png", interventions=settings, heatmaps=False) for settings in everything],
        model.explain_classes(),
        model.classify(sweep).predicted.sum(0).tolist(),
        *(_detected(model) if getattr(model.config, "detects", False) else []),
        *([_beside_words(model)] if getattr(model.config, "built_in_words", None) else []),
    ]


@torch.no_grad()
def _beside_words(model):
    """How a model that holds the built-in words places a text among them. No verdict on random weights shows it all."""
    placed = model.localizer.parse(["crown", "xqzt", "a photo", "bird"]).placed
    space = model.localizer.word_space
    return [placed.coordinates.tolist(), space.nonsense.tolist(), space.blank.tolist()]


def _judged(pipe):
    return [pipe(photos(), concepts=["red crown", "green crown"], method="sharp"), _beside_words(pipe.model)]


@torch.no_grad()
def _detected(model):
    """What no reason shows: every concept's score and object map, and how far from familiar some embeddings are."""
    output = model(model.config.preparation.pixels(photos()[1])[None])
    detector = getattr(model, "ood_detector", None) or model.familiarity  # a stored model's own code
    distances = detector.distances(torch.eye(model.config.embedding_size)) / detector.limit
    return [output.concept_scores.logit(1e-6).tolist(), output.object_map.sum((2, 3)).tolist(), distances.tolist()]


def contents(model):
    """What was learnt, as it lies in memory. A weight may matter too little for the answers to show its loss."""
    own = {name: tensor for name, tensor in model.state_dict().items() if not name.startswith("backbone.")}
    found = {name: tensor.numpy().tobytes() for name, tensor in own.items()}
    if model.config.model_type == "celf-extractor":
        found["language"] = json.dumps([model.lexicon, vars(model.statistics)], sort_keys=True).encode()
    return {name: hashlib.sha256(content).hexdigest()[:12] for name, content in found.items()}


def side_files(folder, model):
    """The files that no pipeline reads."""
    found = {"card is ours": users_card(Path(folder)) is None}
    found["pushed"] = sorted(
        name for name in conceptlens.push_to_hub(folder, "me/model", dry_run=True).files if not name.endswith(".py")
    )
    if Path(folder, "head_weights.json").exists():
        record = json.loads(Path(folder, "head_weights.json").read_bytes())
        found["head weights"] = record["head_weights"] == model.localizer.head_weights.tolist()
    if model.config.model_type == "chili-classifier":
        found["image processor"] = json.loads(Path(folder, "preprocessor_config.json").read_bytes())
    return found


def of_model(folder):
    pipe = opened(folder)
    found = {"behaviour": behaviour(pipe), "contents": contents(pipe.model), "files": side_files(folder, pipe.model)}
    return plain(found)


def of_dataset(folder):
    splits = datasets.load_dataset(str(folder), "simple", cache_dir="cache")
    rows = [[row["caption"], np.array(row["image"])[::4, ::4, 0]] for split in splits.values() for row in split]
    samples = [[s.split, s.labels, s.concepts, list(s.regions)] for s in conceptlens.read_data(folder)]
    return plain([rows, samples, list(conceptlens.push_to_hub(folder, "me/digits", dry_run=True).files)])


def of_fit(folder):
    """The record of a `fit`, beside its models."""
    return {
        "vocabulary": conceptlens.Vocabulary.load(Path(folder, "vocabulary.json")).to_dict()["entries"],
        **{
            name: hashlib.sha256(Path(folder, name).read_bytes()).hexdigest()[:12]
            for name in ("stages.json", "splits.csv", "concepts.jsonl")
            if Path(folder, name).exists()
        },
    }


def questions():
    """Each stored thing's folder, with the function that asks it."""
    found = {path.parent: of_fit for path in Path().rglob("vocabulary.json")}
    found |= {
        path.parent: of_model for path in Path().rglob("config.json") if path.parent.name not in ("backbone", "guide")
    }
    found |= {path.parents[1]: of_dataset for path in Path().rglob(".build.json")}
    return {folder.as_posix(): found[folder] for folder in sorted(found)}
