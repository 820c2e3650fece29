"""Concept retrieval: Tables 3 and 13 of the CELF paper on C-MNIST, and COCO's categories from captions alone."""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import PAPER_DTYPE, built_cmnist, cached, celf_arguments, celf_parser, save_result
from benchmarks.judging import judged_by_entries
from benchmarks.probes import linear_probe
from conceptlens import build_vocabulary, fit, read_data
from conceptlens.celf.lists import listed_vocabulary
from conceptlens.celf.phrases import phrases_by_image
from conceptlens.celf.training.examples import Examples, examples_of
from conceptlens.celf.training.results import zero_shot_scores
from conceptlens.celf.training.retriever import PRESETS, TunedFeatures, train_retriever
from conceptlens.celf.vocabulary import Vocabulary, annotation_counts, mention_counts
from conceptlens.data import Data
from conceptlens.encoding import Encoder
from conceptlens.measures.detection import fit_thresholds, per_concept
from conceptlens.storage.keys import digest
from modeling_celf import CelfRetriever

SPLITS = ("train", "validation", "test")


def fitted_retriever(source: Path, folder: Path, backbone: str) -> CelfRetriever:
    if not (folder / "retriever").exists():
        fit(source, folder, backbone=backbone, stage="retriever", dtype=PAPER_DTYPE)
    return CelfRetriever.from_pretrained(folder / "retriever")


def logits_of(model: CelfRetriever, examples: Examples) -> np.ndarray:
    return TunedFeatures(model).logits(examples).numpy()


@dataclass
class Task:
    """C-MNIST with a vocabulary to train on. Judging is always by the true concepts."""

    data: Data
    phrases: list[list[str]]
    vocabulary: Vocabulary
    sizes: Sequence[int | None] = (None, None, None)
    annotated: bool = False

    def examples(self) -> list[Examples]:
        said = (annotation_counts if self.annotated else mention_counts)(self.phrases, self.vocabulary)
        whole = (examples_of(self.data, said, self.vocabulary, split) for split in SPLITS)
        return [examples.at_most(size) for examples, size in zip(whole, self.sizes, strict=True)]

    def judge(self, scores: np.ndarray, thresholds: np.ndarray) -> dict[str, Any]:
        known = [sample.concepts or [] for sample in self.examples()[2].samples]
        return judged_by_entries(self.vocabulary, known, scores, thresholds)

    def _by_best_f1(self, score: Callable[[Examples], np.ndarray]) -> dict[str, Any]:
        training, validation, test = self.examples()
        return self.judge(score(test), fit_thresholds(validation.truth(), score(validation), training.truth().mean(0)))

    def retrieval(self, model: CelfRetriever) -> dict[str, Any]:
        return self._by_best_f1(partial(logits_of, model))

    def zero_shot(self, model: CelfRetriever) -> dict[str, Any]:
        names = self.vocabulary.names
        return self._by_best_f1(lambda examples: zero_shot_scores(model.backbone, examples.samples, names).numpy())

    def linear_head(self, model: CelfRetriever) -> dict[str, Any]:
        splits = self.examples()
        features = [Encoder(model.backbone).embeddings(split.samples) for split in splits]
        probe = linear_probe([part.numpy() for part in features], splits[0].truth(), splits[1].truth())
        return self.judge(probe.test_scores, probe.thresholds)


def cmnist_tasks(args: argparse.Namespace) -> tuple[CelfRetriever, Task, Task]:
    """The retriever that `fit` makes, its task, and the task with the true concepts."""
    source, folder = built_cmnist(args.cmnist), args.work / "cmnist"
    model, data = fitted_retriever(source, folder, args.backbone), read_data(source)
    lines = (folder / "concepts.jsonl").read_text().splitlines()
    phrases = phrases_by_image(data, [json.loads(line)["concepts"] for line in lines])
    known = [sample.concepts or [] for sample in data]
    true_vocabulary = listed_vocabulary(sorted({name for concepts in known for name in concepts}))
    return (
        model,
        Task(data, phrases, Vocabulary.from_dict(model.config.vocabulary)),
        Task(data, known, true_vocabulary, annotated=True),
    )


def cmnist_tables(args: argparse.Namespace) -> dict[str, Any]:
    model, learnt, true = cmnist_tasks(args)
    steps = args.work / "retrieval"

    def trained(task: Task, **weights: Any) -> dict[str, Any]:
        """The quick preset with one epoch of alignment, which is all that it gives the whole set too."""

        def run() -> dict[str, Any]:
            training, validation, _ = task.examples()
            recipe = replace(PRESETS["quick"], alignment=replace(PRESETS["quick"].alignment, epochs=1), **weights)
            return task.retrieval(train_retriever(model.backbone, task.vocabulary, training, validation, recipe)[0])

        # Settings that give the same vocabulary give the same model.
        entries = [(entry.name, entry.parent, sorted(entry.members)) for entry in task.vocabulary]
        return cached(steps / f"run-{digest(entries, task.sizes, weights)}.json", run)

    @cache
    def vocabulary(**settings: Any) -> Vocabulary:
        training = [found for sample, found in zip(learnt.data, learnt.phrases, strict=True) if sample.split == "train"]
        return build_vocabulary(training, **settings) if settings else learnt.vocabulary

    def ablation(settings: dict[str, Any], **weights: Any) -> dict[str, Any]:
        return trained(replace(learnt, vocabulary=vocabulary(**settings), sizes=args.ablation_sizes), **weights)

    true_part = replace(true, sizes=args.true_sizes)
    tables: dict[str, dict[str, Any]] = {
        "whole": {
            "zero-shot": partial(true.zero_shot, model),
            "linear head": partial(learnt.linear_head, model),
            "CELF": partial(learnt.retrieval, model),
        },
        "true": {"linear head": partial(true_part.linear_head, model), "CELF": partial(trained, true_part)},
        "ablations": {
            "linear head": partial(replace(learnt, sizes=args.ablation_sizes).linear_head, model),
            "CELF": partial(ablation, {}),
            "image-concept loss only": partial(ablation, {}, graph_weight=0.0),
            "image-graph loss only": partial(ablation, {}, concept_weight=0.0),
            "without HDBSCAN": partial(ablation, {"cluster": False}),
            "without merging": partial(ablation, {"merge_threshold": 1.0}),
            "merging at 0.85": partial(ablation, {"merge_threshold": 0.85}),
            "merging at 0.95": partial(ablation, {"merge_threshold": 0.95}),
        },
    }
    results: dict[str, Any] = {
        "sizes": [len(split) for split in learnt.examples()],
        "true_sizes": args.true_sizes,
        "ablation_sizes": args.ablation_sizes,
    }
    for table in args.tables:
        for row, compute in tables.get(table, {}).items():
            results.setdefault(table, {})[row] = cached(steps / f"{table} {row}.json", compute)
            print(table, row, results[table][row], flush=True)
    return results


def coco_table(args: argparse.Namespace) -> dict[str, Any]:
    """Macro AUC by the instance labels, over the categories that the vocabulary names."""
    model = fitted_retriever(args.data / "coco", args.work / "coco", args.backbone)
    samples = read_data(args.data / "coco").split("validation").samples
    vocabulary = Vocabulary.from_dict(model.config.vocabulary)
    categories = sorted({name for sample in samples for name in sample.concepts or []})
    entries = {name: entry for name, (entry, _) in zip(categories, vocabulary.assign(categories), strict=True) if entry}
    truth = np.array([[name in (sample.concepts or []) for name in entries] for sample in samples])
    logits = logits_of(model, Examples(samples, [[]] * len(samples), 0))
    scores = {
        "retriever": logits[:, [vocabulary.names.index(entry) for entry in entries.values()]],
        "zero-shot, entry names": zero_shot_scores(model.backbone, samples, list(entries.values())).numpy(),
        "zero-shot, category names": zero_shot_scores(model.backbone, samples, list(entries)).numpy(),
    }
    aucs = {name: round(100 * per_concept(roc_auc_score, truth, values).mean(), 2) for name, values in scores.items()}
    return {"entries": entries, **aucs}


def main() -> None:
    parser = celf_parser(__doc__)
    parser.add_argument("--tables", nargs="+", default=["whole", "true", "ablations", "coco"])
    parser.add_argument("--true-sizes", type=int, nargs=3, default=[1440, 400, 333], help="train, validation, test")
    parser.add_argument("--ablation-sizes", type=int, nargs=3, default=[256, 100, 150], help="train, validation, test")
    args = celf_arguments(parser)
    results = {"cmnist": cmnist_tables(args)} if args.tables != ["coco"] else {}
    if "coco" in args.tables:
        results["coco"] = cached(args.work / "retrieval" / "coco.json", partial(coco_table, args))
    save_result("retrieval", {"backbone": args.backbone, **results})


if __name__ == "__main__":
    main()
