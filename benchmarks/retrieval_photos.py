"""The retriever on real photos: fitted on captions alone, and judged by what people labelled in other photos."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import retrieval_rivals as rivals
from benchmarks.common import cached, celf_arguments, celf_parser, save_result
from benchmarks.judging import pairwise_auc
from conceptlens import read_data
from conceptlens.celf.phrases import phrases_by_image
from conceptlens.celf.training.examples import Examples, examples_of
from conceptlens.celf.training.head_inputs import HeadInputs
from conceptlens.celf.training.results import zero_shot_scores
from conceptlens.celf.vocabulary import Vocabulary, mention_counts
from conceptlens.data import Data, Sample
from conceptlens.data.splits import recorded_splits
from conceptlens.evaluation.pointing import peak_place
from conceptlens.measures.resampling import interval
from dataset_scripts.cub import attribute_names, attribute_phrase
from modeling_celf import CelfRetriever

_RESAMPLES = 200


@dataclass
class Trial:
    """A fitted retriever, its three splits, and the column of each known concept that its vocabulary names."""

    model: CelfRetriever
    splits: list[Examples]
    columns: dict[str, int]

    @classmethod
    def of(cls, data: Data, folder: Path, backbone: str) -> "Trial":
        """`fit` never sees the known concepts."""
        bare = [replace(sample, concepts=None, regions={}, points={}, marks=()) for sample in data]
        model = rivals.fitted_retriever(replace(data, samples=bare), folder, backbone)
        vocabulary = Vocabulary.from_dict(model.config.vocabulary)
        recorded = zip(data, recorded_splits(folder / "splits.csv", data), strict=True)
        data = replace(data, samples=[replace(sample, split=split) for sample, split in recorded])
        lines = (folder / "concepts.jsonl").read_text(encoding="utf-8").splitlines()
        said = mention_counts(phrases_by_image(data, [json.loads(line)["concepts"] for line in lines]), vocabulary)
        splits = [examples_of(data, said, vocabulary, split) for split in ("train", "validation", "test")]
        known = sorted({name for sample in splits[2].samples for name in sample.concepts or []})
        entries = zip(known, vocabulary.assign(known), strict=True)
        return cls(model, splits, {name: vocabulary.names.index(entry) for name, (entry, _) in entries if entry})

    @property
    def test(self) -> list[Sample]:
        return self.splits[2].samples

    @property
    def truth(self) -> np.ndarray:
        return np.array([[name in (sample.concepts or []) for name in self.columns] for sample in self.test])

    def scores(self) -> dict[str, np.ndarray]:
        model, splits = self.model, self.splits
        by_entry = {
            "linear head, on the embedding": rivals.on_embedding(model, splits).test_scores,
            "linear head, on the same features": rivals.on_same_features(model, splits).test_scores,
            "CELF": rivals.logits_of(model, splits[2]),
        }
        zero_shot = zero_shot_scores(model.backbone, self.test, list(self.columns)).numpy()
        return {"zero-shot": zero_shot, **{name: each[:, [*self.columns.values()]] for name, each in by_entry.items()}}

    def table(self, scores: dict[str, np.ndarray]) -> dict[str, Any]:
        leads = rivals.auc_leads(self.truth, scores["CELF"], scores)
        rows = {name: {"auc": rivals.macro_auc(self.truth, each), "lead": leads[name]} for name, each in scores.items()}
        about = {"sizes": list(map(len, self.splits)), "concepts": len(self.columns)}
        return {**about, "share": float(self.model.head.share), "rows": rows}


@torch.no_grad()
def _pointing(trial: Trial) -> dict[str, float]:
    """How often the attention peaks inside the mask of a category that is there, beside a point drawn by lot."""
    inputs, hits, areas = HeadInputs(trial.model), [], []
    for sample in trial.test:
        attention, size = trial.model.decide(*inputs([sample])).attention[0], sample.open().size
        for name in sorted(sample.regions.keys() & trial.columns):
            heatmap, _ = trial.model.config.preparation.lay_over(attention[trial.columns[name]], *size)
            (x, y), mask = peak_place(heatmap, size).astype(int), sample.mask(name, size)
            hits.append(mask[y, x])
            areas.append(mask.mean())
    return {"masks": len(hits), "pointing": round(100 * np.mean(hits), 1), "chance": round(100 * np.mean(areas), 1)}


def coco(root: Path, work: Path, backbone: str) -> dict[str, Any]:
    trial = Trial.of(read_data(root / "coco"), work / "coco", backbone)
    table, person = trial.table(scores := trial.scores()), [list(trial.columns).index("person")]
    for name, each in scores.items():
        table["rows"][name]["person"] = rivals.macro_auc(trial.truth[:, person], each[:, person])
    return {**table, **_pointing(trial)}


def _within_species(trial: Trial, scores: dict[str, np.ndarray], rows: Sequence[int] | np.ndarray) -> np.ndarray:
    truth, species = trial.truth[rows], np.array([sample.labels[0] for sample in trial.test])[rows]
    return 100 * np.array([pairwise_auc(truth, each[rows], species) for each in scores.values()])


def cub(root: Path, work: Path, backbone: str) -> dict[str, Any]:
    names = {number: attribute_phrase(name) for number, name in attribute_names(root / "cub").items()}
    with (root / "cub" / "image_attributes.csv").open(encoding="utf-8") as file:
        marked = {Path(row["image"]).name: row["attribute_ids"].split() for row in csv.DictReader(file)}
    data = read_data(root / "cub").where(lambda sample: sample.captions)
    data.samples = [replace(s, concepts=[names[int(n)] for n in marked[Path(s.name).name]]) for s in data]
    trial = Trial.of(data, work / "cub-captioned", backbone)
    table, count = trial.table(scores := trial.scores()), len(trial.test)
    within = partial(_within_species, trial, scores)
    draws = np.array(list(map(within, np.random.default_rng(0).integers(count, size=(_RESAMPLES, count)))))
    for name, figure, leads in zip(scores, within(range(count)), (draws[:, -1:] - draws).T, strict=True):
        table["rows"][name] |= {"within": round(figure, 1), "within_lead": np.round(interval(leads), 1).tolist()}
    return table


def main() -> None:
    args = celf_arguments(celf_parser(__doc__))
    results = {
        job.__name__: cached(
            args.work / "retrieval" / f"{job.__name__}.json", partial(job, args.data, args.work, args.backbone)
        )
        for job in (coco, cub)
    }
    save_result("retrieval_photos", {"backbone": args.backbone, **results})


if __name__ == "__main__":
    main()
