"""Concept retrieval: Tables 3 and 13 of the CELF paper on C-MNIST, with the gains by kind of concept."""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.common import built_cmnist, cached, celf_arguments, celf_parser, save_result
from benchmarks.judging import judged_by_entries
from benchmarks.probes import Probe
from benchmarks.retrieval_rivals import (
    auc_leads,
    fitted_retriever,
    logits_of,
    macro_auc,
    on_embedding,
    on_same_features,
)
from conceptlens import build_vocabulary, read_data
from conceptlens.celf.lists import listed_vocabulary
from conceptlens.celf.phrases import phrases_by_image
from conceptlens.celf.training.examples import Examples, examples_of
from conceptlens.celf.training.results import zero_shot_scores
from conceptlens.celf.training.retriever import PRESETS, RetrieverRecipe, train_retriever
from conceptlens.celf.vocabulary import Vocabulary, annotation_counts, clustering, mention_counts
from conceptlens.data import Data
from conceptlens.measures.detection import fit_thresholds
from conceptlens.storage.keys import digest
from dataset_scripts.cmnist.concepts import BINS
from modeling_celf import CelfRetriever

SPLITS = ("train", "validation", "test")
KINDS = {concept: kind for kind, concepts in BINS.items() for concept in concepts}
_QUICK = PRESETS["quick"]
# With one epoch of alignment, which is all that the preset gives the whole set too.
_papers_form = partial(_QUICK.in_papers_form, alignment=replace(_QUICK.paper.alignment, epochs=1))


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
        """The figures, and as `scores` those of each true concept's entry, which tie where it has none."""
        known = [sample.concepts or [] for sample in self.examples()[2].samples]
        entries = [entry if affirmed else None for entry, affirmed in self.vocabulary.assign(list(KINDS))]
        columns = [self.vocabulary.names.index(entry) if entry else 0 for entry in entries]
        matched = scores[:, columns] * np.array(list(map(bool, entries)))
        return {**judged_by_entries(self.vocabulary, known, scores, thresholds), "scores": matched.tolist()}

    def _by_best_f1(self, score: Callable[[Examples], np.ndarray]) -> dict[str, Any]:
        training, validation, test = self.examples()
        return self.judge(score(test), fit_thresholds(validation.truth(), score(validation), training.truth().mean(0)))

    def retrieval(self, model: CelfRetriever) -> dict[str, Any]:
        return self._by_best_f1(partial(logits_of, model))

    def zero_shot(self, model: CelfRetriever) -> dict[str, Any]:
        names = self.vocabulary.names
        return self._by_best_f1(lambda examples: zero_shot_scores(model.backbone, examples.samples, names).numpy())

    def linear_head(self, model: CelfRetriever, fitted: Callable[..., Probe] = on_embedding) -> dict[str, Any]:
        probe = fitted(model, self.examples())
        return self.judge(probe.test_scores, probe.thresholds)

    def compared(self, rows: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """The rows without their scores, but with CELF's lead and their AUC by kind of concept."""
        truth = np.array([[name in (s.concepts or []) for name in KINDS] for s in self.examples()[2].samples])
        scores, kinds = {name: np.array(row.pop("scores")) for name, row in rows.items()}, np.array([*KINDS.values()])
        leads = auc_leads(truth, scores["CELF"], scores)
        for name, row in rows.items():
            row["by_kind"] = {k: macro_auc(truth[:, kinds == k], scores[name][:, kinds == k]) for k in BINS}
            row["lead"] = leads[name]
        return rows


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

    def trained(task: Task, recipe: RetrieverRecipe = _QUICK) -> dict[str, Any]:
        def run() -> dict[str, Any]:
            training, validation, _ = task.examples()
            return task.retrieval(train_retriever(model.backbone, task.vocabulary, training, validation, recipe)[0])

        # Settings that give the same vocabulary give the same model.
        entries = [(entry.name, entry.parent, sorted(entry.members)) for entry in task.vocabulary]
        return cached(steps / f"run-{digest(entries, task.sizes, recipe)}.json", run)

    true_part, few = replace(true, sizes=args.true_sizes), replace(learnt, sizes=args.ablation_sizes)

    def with_vocabulary(**settings: Any) -> dict[str, Any]:
        training = [found for sample, found in zip(learnt.data, learnt.phrases, strict=True) if sample.split == "train"]
        return trained(replace(few, vocabulary=build_vocabulary(training, **settings)))

    tables: dict[str, dict[str, Any]] = {
        "whole": {
            "zero-shot": partial(true.zero_shot, model),
            "linear head, on the embedding": partial(learnt.linear_head, model),
            "linear head, on the same features": partial(learnt.linear_head, model, on_same_features),
            "the paper's form": partial(trained, learnt, _papers_form()),
            "CELF": partial(learnt.retrieval, model),
        },
        "true": {
            "linear head, on the embedding": partial(true_part.linear_head, model),
            "CELF": partial(trained, true_part),
        },
        "ablations": {
            "linear head, on the embedding": partial(few.linear_head, model),
            "CELF": partial(trained, few),
            "without HDBSCAN": partial(with_vocabulary, cluster=False),
            "with UMAP": patch.object(clustering, "_UMAP_FROM", 0)(with_vocabulary),
            "without merging": partial(with_vocabulary, merge_threshold=1.0),
            "merging at 0.85": partial(with_vocabulary, merge_threshold=0.85),
            "merging at 0.95": partial(with_vocabulary, merge_threshold=0.95),
            "the paper's form": partial(trained, few, _papers_form()),
            "the paper's form, image-concept loss only": partial(trained, few, _papers_form(graph_weight=0.0)),
            "the paper's form, image-graph loss only": partial(trained, few, _papers_form(concept_weight=0.0)),
        },
    }
    results: dict[str, Any] = {
        "sizes": [len(split) for split in learnt.examples()],
        "true_sizes": args.true_sizes,
        "ablation_sizes": args.ablation_sizes,
    }
    for table, task in {"whole": learnt, "true": true_part, "ablations": few}.items():
        if table in args.tables:
            rows = {row: cached(steps / f"{table} {row}.json", compute) for row, compute in tables[table].items()}
            results[table] = task.compared(rows)
            print(table, results[table], flush=True)
    return results


def main() -> None:
    parser = celf_parser(__doc__)
    parser.add_argument("--tables", nargs="+", default=["whole", "true", "ablations"])
    parser.add_argument("--true-sizes", type=int, nargs=3, default=[1440, 400, 333], help="train, validation, test")
    parser.add_argument("--ablation-sizes", type=int, nargs=3, default=[256, 100, 150], help="train, validation, test")
    args = celf_arguments(parser)
    save_result("retrieval", {"backbone": args.backbone, "cmnist": cmnist_tables(args)})


if __name__ == "__main__":
    main()
