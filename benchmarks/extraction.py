"""Concept extraction: Tables 2, 10 and 12 of the CELF paper, on C-MNIST and on captions that people labelled."""

import argparse
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from benchmarks import caption_truth
from benchmarks import extraction_baselines as baselines
from benchmarks.bertscore import BertScorer
from benchmarks.chili_common import thinned
from benchmarks.common import built_cmnist, cached, celf_arguments, celf_parser, percent, save_result
from benchmarks.significance import lead, match_counts
from conceptlens import build_dataset, default_labeller, fit, read_data
from conceptlens.celf.labelling.choice import choose_labeller
from conceptlens.celf.training.extractor import PRESETS, ExtractorRecipe, labelled_captions, train_extractor
from conceptlens.celf.vocabulary import Vocabulary
from conceptlens.data import Data, Sample
from conceptlens.data.splits import assign_splits
from conceptlens.encoding import Encoder
from conceptlens.models.resolving import Models
from evaluate_metrics.scs.scs import SCS
from modeling_celf import CelfExtractor

REAL_LABELS = Path(__file__).parent / "data" / "real_caption_concepts.jsonl"
BANK_SIZE = 200
PEOPLES_SETS = ("factual", "flickr")
OTHER_SETS = "cub_attributes, visual_genome, coco and cub"


@dataclass
class TestSet:
    """Captions with the concepts that they should give."""

    name: str
    source: Path | Data  # what CELF is fitted on
    captions: list[str]
    references: baselines.Phrases
    samples: list[Sample] | None = None
    truths: list[caption_truth.Labelled] | None = None


def labelled_by_people(name: str, root: Path) -> list[caption_truth.Labelled]:
    if name == "factual":
        return caption_truth.factual(root / "factual/dev.csv")
    return caption_truth.flickr(root / "flickr30k_entities/captions.jsonl")


def factual_training(args: argparse.Namespace) -> Path:
    """Its captions alone, without the scene graphs."""
    if not (path := args.work / "factual-captions" / "factual.csv").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.read_csv(args.data / "factual/train.csv")[["caption"]].to_csv(path, index=False)
    return path


def real_captions(name: str, root: Path) -> TestSet:
    """The model-labelled captions of COCO val or of CUB's test split, looked up by id."""
    samples = {sample.name.removeprefix("val2017/"): sample for sample in read_data(root / name)}
    by_id = {}
    if name == "coco":
        document = json.loads((root / "coco/annotations/captions_val2017.json").read_bytes())
        by_id = {annotation["id"]: annotation["caption"].strip() for annotation in document["annotations"]}
    rows = [row for row in map(json.loads, REAL_LABELS.read_text().splitlines()) if row["source"] == name]
    captions = [by_id[row["id"]] if by_id else samples[row["image"]].captions[row["id"]].text for row in rows]
    references = [
        [" ".join(caption[start:end] for start, end in spans).lower() for spans in row["concepts"]]
        for row, caption in zip(rows, captions, strict=True)
    ]
    return TestSet(name, root / name, captions, references, [samples[row["image"]] for row in rows])


def other_seed(args: argparse.Namespace) -> Path:
    return built_cmnist(args.work / "cmnist-seed-1-data", seed=1)


def load_test_set(name: str, args: argparse.Namespace) -> TestSet:
    if name in PEOPLES_SETS:
        truths = [truth for truth in labelled_by_people(name, args.data) if truth.objects]
        truths = truths[:: max(len(truths) // args.captions, 1)][: args.captions]
        captions, references = [t.caption for t in truths], [t.references for t in truths]
        return TestSet(name, factual_training(args), captions, references, truths=truths)
    if name in ("coco", "cub"):
        return real_captions(name, args.data)
    if name == "cmnist":
        source: Path | Data = built_cmnist(args.cmnist)
        pairs = read_data(other_seed(args)).split("test").captions()[: args.captions]
    elif name == "cub_attributes":  # the paper's, whose captions list the attribute labels
        if not ((built := args.work / "cub-attributes-data") / "README.md").exists():
            build_dataset("cub", built, source=args.data / "cub")
        source = replace(read_data(built).where(lambda sample: sample.concepts), name="cub-attributes")
        if len(source) < args.captions:
            raise SystemExit(f"Only {len(source)} photos of this CUB have attribute labels. Give --data the full one.")
        pairs = thinned(source.split("test"), args.captions).captions()
    else:  # the slice is too small to train on, so COCO's extractor reads it
        source = args.data / "coco"
        pairs = read_data(build_dataset("visual-genome", args.work / "genome-data", source=args.data / name)).captions()
    samples = [sample for sample, _ in pairs] if name != "visual_genome" else None
    return TestSet(name, source, [c.text for _, c in pairs], [c.concepts or [] for _, c in pairs], samples)


def unlabelled(caption: str) -> bool:
    """A fixed 30% of captions."""
    return zlib.crc32(caption.encode()) % 10 < 3


def retrained(base: CelfExtractor, data: Data, seed: int = 0, withhold: bool = False, **changes: Any) -> CelfExtractor:
    regions = base.config.region_words
    data, splits = assign_splits(data, 0), []
    for split in ("train", "validation"):
        pairs = [(sample, caption.text) for sample, caption in data.split(split).captions()]
        labels = default_labeller(regions)([text for _, text in pairs])
        labels = [
            [] if withhold and unlabelled(text) else found for (_, text), found in zip(pairs, labels, strict=True)
        ]
        splits.append(labelled_captions(pairs, labels, regions))
    return train_extractor(
        base.backbone, splits[0], splits[1], regions, replace(PRESETS["quick"], **changes), seed=seed
    )[0]


def llm_row(args: argparse.Namespace) -> str:
    return f"LLM, {Path(args.llm).name}" if args.llm else ""


def methods(test: TestSet, args: argparse.Namespace) -> dict[str, Callable[[], list[baselines.Phrases]]]:
    """Each method's runs: seeds for CELF, settings for KeyBERT."""
    folder = args.work / ("cmnist" if test.name == "cmnist" else test.source.name)
    if not (folder / "extractor").exists():
        fit(test.source, folder, backbone=args.backbone, stage="extractor")
    model, data, captions = Models(folder / "extractor").load(CelfExtractor), read_data(test.source), test.captions
    labeller, scored = default_labeller(model.config.region_words), cache(lambda: model(captions))
    untuned = CelfExtractor.from_backbone(model.backbone, region_words=model.config.region_words)
    untuned.lexicon, untuned.statistics, untuned.word_use = model.lexicon, model.statistics, model.word_use

    def images() -> torch.Tensor:
        return Encoder(model.backbone).embeddings(test.samples or [])

    def read_by(other: CelfExtractor, threshold: float | None = None) -> list[baselines.Phrases]:
        return [baselines.named(other, other(captions), threshold)]

    def by_scores_alone() -> list[baselines.Phrases]:
        """Where `fit` skipped its training, it is made to train."""
        with patch.object(ExtractorRecipe, "may_skip", False):
            trained = retrained(model, data) if model.config.training_skipped else model
        return [[[each["concept"] for each in found] for found in trained.extract(captions, [[]] * len(captions))]]

    def with_seed(seed: int) -> list[baselines.Phrases]:
        if not (path := args.work / f"{folder.name}-seed-{seed}").exists():
            retrained(model, data, seed=seed).save_pretrained(path)
        return read_by(CelfExtractor.from_pretrained(path, backbone=model.backbone))

    def with_labels_withheld() -> list[baselines.Phrases]:
        given: list[list[str] | None] = [[] if unlabelled(caption) else None for caption in captions]
        found = retrained(model, data, withhold=True).extract(captions, given)
        return [[[concept["concept"] for concept in concepts] for concepts in found]]

    def through_vocabulary() -> list[baselines.Phrases]:
        if not (folder / "vocabulary.json").exists():
            fit(test.source, folder, backbone=args.backbone, stage="vocabulary")
        found = baselines.named(model, scored())
        phrases = sorted({phrase for row in found for phrase in row})
        entries = dict(zip(phrases, Vocabulary.load(folder / "vocabulary.json").assign(phrases), strict=True))
        return [[[entries[phrase][0] or phrase for phrase in row] for row in found]]

    found: dict[str, Callable[[], list[baselines.Phrases]]] = {
        "labeller, default region words": lambda: [default_labeller()(captions)],
        "labeller": lambda: [labeller(captions)],
        "CELF": lambda: [baselines.named(model, scored())],
        "CLIP-attn": lambda: read_by(untuned),
        "KeyBERT": lambda: baselines.keybert_runs(captions, model.config.region_words),
    }
    if args.llm:
        found[llm_row(args)] = lambda: [choose_labeller(args.llm, data, (), args.llm_url, None)(captions)]
    if test.samples:
        training = [caption.text for _, caption in data.split("train").captions()]
        bank = training[:: max(len(training) // BANK_SIZE, 1)][:BANK_SIZE]
        found["CLIP-sim"] = lambda: [baselines.clip_sim(untuned, captions, images())]
        found["Grad-ECLIP"] = lambda: [baselines.grad_eclip(untuned, labeller, captions, images())]
        found["FALCON*"] = lambda: [baselines.falcon(model.backbone, labeller, bank, images(), test.references)]
    if test.name in ("cmnist", *PEOPLES_SETS):
        found["CELF, without pseudo-labels"] = by_scores_alone
    if test.name == "cmnist":
        found |= {f"CELF, seed {seed}": partial(with_seed, seed) for seed in (1, 2)}
        found |= {f"CELF, threshold {each}": partial(read_by, model, each) for each in (0.3, 0.4, 0.5)}
        found["CELF, with four registers"] = lambda: read_by(retrained(model, data, registers=4))
        found["CELF, 30% of captions unlabelled"] = with_labels_withheld
        found["contrastive only"] = lambda: read_by(
            retrained(model, data, contrastive_weight=1.0, keyphrase_weights=(0.0,)), 0.4
        )
        found["CELF, renamed by its vocabulary"] = through_vocabulary
        found["the generator's own phrases"] = lambda: [mentions(other_seed(args), len(captions))]
    return found


def mentions(folder: Path, count: int) -> baselines.Phrases:
    from datasets import load_dataset

    return [
        [mention["phrase"] for mention in row] for row in load_dataset(str(folder), split="test")["mentions"][:count]
    ]


def main() -> None:
    parser = celf_parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=[*PEOPLES_SETS, "cmnist"], help=f"also {OTHER_SETS}")
    parser.add_argument("--captions", type=int, default=300, help="of each set but the model-labelled ones")
    parser.add_argument("--llm", help="a chat model for the paper's LLM column, such as its Phi-3 Mini")
    parser.add_argument("--llm-url", help="an OpenAI-compatible endpoint that serves it")
    args = celf_arguments(parser)
    scs, bert, results = SCS(), cache(BertScorer), {}

    def figures(runs: list[baselines.Phrases], test: TestSet) -> dict[str, Any]:
        references = test.references
        plain = [scs.compute(predictions=run, references=references, return_matches=True) for run in runs]
        best = int(np.argmax([figures["f1"] for figures in plain]))
        counts = list(map(match_counts, plain[best].pop("matches"), runs[best], references))
        strict = scs.compute(predictions=runs[best], references=references, strict=True)
        found = {**plain[best], "strict_f1": strict["f1"], "bertscore_recall": bert().recall(runs[best], references)}
        by_words = caption_truth.word_figures(test.truths, runs[best]) if test.truths else {}
        return {**percent(found, found), **by_words, "counts": counts}

    for name in args.sets:
        test = load_test_set(name, args)
        table: dict[str, Any] = {"captions": len(test.captions)}
        if name in PEOPLES_SETS:
            whole = labelled_by_people(name, args.data)
            found = caption_truth.word_figures(whole, default_labeller()([truth.caption for truth in whole]))
            table["labeller, on the whole set"] = {"captions": len(whole), **found}
            print(name, table, flush=True)
        counts = {}
        for method, run in methods(test, args).items():
            step = args.work / "extraction" / f"{name}-{len(test.captions)}" / method.replace("*", "")
            runs = cached(Path(f"{step}.json"), run)
            table[method] = cached(Path(f"{step}.figures.json"), partial(figures, runs, test))
            counts[method] = table[method].pop("counts")
            print(name, method, table[method], flush=True)
        for method, theirs in counts.items():
            table[method]["celf_leads_by"] = lead(counts["CELF"], theirs)
        results[name] = table
    save_result("extraction", {"backbone": args.backbone, "llm_row": llm_row(args), **results})


if __name__ == "__main__":
    main()
