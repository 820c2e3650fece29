"""The `fit` function."""

import json
import logging
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from accelerate import PartialState

from conceptlens.concepts import read_concepts
from conceptlens.data import Data, Sample, read_data
from conceptlens.data.batches import ImageStream
from conceptlens.fitting.results import held_out_results
from conceptlens.fitting.splits import assign_splits, write_splits
from conceptlens.fitting.stages import Stages, listed_vocabulary, with_listed_concepts
from conceptlens.fitting.workspace import Workspace, digest
from conceptlens.labelling import Labeller
from conceptlens.labelling.choice import all_region_words, choose_labeller
from conceptlens.labelling.refinement import subject_words
from conceptlens.loading import pick_device
from conceptlens.output import staged
from conceptlens.report.fitting import render_fit
from conceptlens.report.pages import inline_page
from conceptlens.training.extractor import PRESETS
from conceptlens.vocabulary import Vocabulary
from conceptlens.vocabulary.building import COVERAGE
from conceptlens.vocabulary.meaning import DEFAULT_ENCODER
from modeling_celf import CelfExtractor, CelfRetriever
from modeling_celf.words import split_words
from modeling_common.backbone_loading import DEFAULT_BACKBONE, load_backbone
from modeling_common.modeling_base import as_dtype

logger = logging.getLogger(__name__)
STAGES = ("extractor", "vocabulary", "retriever")


@dataclass(repr=False)
class Fitted:
    """The result of `fit`; what was not fitted is None. In a notebook it shows the report inline."""

    folder: Path
    metrics: dict[str, Any]
    extractor: CelfExtractor | None = None
    vocabulary: Vocabulary | None = None
    retriever: CelfRetriever | None = None

    def _repr_html_(self) -> str:
        return inline_page(self.folder / "report.html")


def _readable(data: Data, images: ImageStream) -> tuple[Data, list[str | None]]:
    """The samples whose images open, with their content hashes. A set of captions alone stays whole."""
    if all(sample.source is None for sample in data):
        return data, [None] * len(data)

    def checked_hash(sample: Sample) -> str:
        sample.open()
        return sample.content_hash()

    loaded = [pair for batch in images.load(data, checked_hash, "Checking images") for pair in batch]
    images.require_some(data)
    return replace(data, samples=[sample for sample, _ in loaded]), [content for _, content in loaded]


def _described(data: Data, known_concepts: bool) -> Data:
    if known_concepts:
        kept, remedy = data.where(lambda s: s.concepts is not None), "a concept column or COCO instances"
    else:
        kept, remedy = data.where(lambda s: any(c.text for c in s.captions)), "captions (see --caption-column)"
    if not kept:
        raise ValueError(f"'{data.name}' has nothing to learn concepts from: `fit` needs {remedy}.")
    if len(kept) < len(data):
        logger.info("%d of %d images are not described, and are left out.", len(data) - len(kept), len(data))
    return kept


def _region_words(data: Data, named: str | Iterable[str] | None) -> list[str]:
    if named is None and (named := subject_words([split_words(c.text) for _, c in data.split("train").captions()])):
        logger.info("The captions all describe: %s. These are no concepts (see --region-words).", ", ".join(named))
    return all_region_words(named)


def fit(
    data: Any,
    out: str | Path,
    *,
    concepts: str | os.PathLike | Iterable[str] | Vocabulary | None = None,
    known_concepts: bool = False,
    backbone: str | Path = DEFAULT_BACKBONE,
    preset: str = "quick",
    until: str | None = None,
    labeller: str | Labeller | None = None,
    labeller_url: str | None = None,
    region_words: str | Iterable[str] | None = None,
    min_images: int = 2,
    coverage: float = COVERAGE,
    max_concepts: int = 1000,
    blocklist: str | os.PathLike | Iterable[str] | None = None,
    encoder: str = DEFAULT_ENCODER,
    full: bool = False,
    registers: int = 0,
    self_contained: bool = False,
    strict: bool = False,
    seed: int = 0,
    device: str | None = None,
    dtype: Any = None,
    batch_size: int = 8,
) -> Fitted:
    """Train the extractor, build the vocabulary and train the retriever, up to the stage `until`.

    `concepts` replaces the vocabulary with a list. `known_concepts` trains on DATA's own concept annotations instead
    of its captions. Run again, finished stages are kept, an interrupted one resumes, and edits to `vocabulary.json`
    are used.
    """
    if preset not in PRESETS or until not in (None, *STAGES):
        raise ValueError(f"preset must be one of {list(PRESETS)}, and until one of {list(STAGES)}.")
    if registers < 0 or max_concepts < 1 or min_images < 1:
        raise ValueError("registers must be 0 or more, and max_concepts and min_images 1 or more.")
    if Path(out).is_file():
        raise ValueError(f"The output folder '{out}' is an existing file. Name a folder, or move the file.")
    wanted = STAGES[: STAGES.index(until or STAGES[-1]) + 1]
    if isinstance(concepts, str | os.PathLike) and os.fspath(concepts).lower().endswith(".json"):
        concepts = Vocabulary.load(Path(concepts))
    listed = (
        concepts if concepts is None or isinstance(concepts, Vocabulary) else listed_vocabulary(read_concepts(concepts))
    )
    blocked = read_concepts(blocklist) if blocklist else []
    target = pick_device(device)
    processes = PartialState(cpu=target.type == "cpu", timeout=timedelta(days=1))
    if processes.num_processes > 1:
        target = processes.device if target.type != "cpu" else target

    images = ImageStream(batch_size, strict)
    data, hashes = _readable(_described(read_data(data), known_concepts), images)
    data = assign_splits(data, hashes, seed)
    sizes = Counter(sample.split for sample in data)
    logger.info("Splits: %s.", ", ".join(f"{count} {split}" for split, count in sizes.items()))
    key = digest(hashes, [(sample.name, sample.split, sample.captions) for sample in data])
    space = Workspace(Path(out), processes)
    stages = Stages(
        space, data, key, load_backbone(backbone, as_dtype(dtype)).to(target), preset, full, seed, batch_size
    )
    result = Fitted(space.folder, {"splits": dict(sizes), "skipped": images.skipped})

    phrases = [sample.concepts or [] for sample in data]
    regions = all_region_words(region_words) if known_concepts else _region_words(data, region_words)
    if known_concepts:
        counts = Counter(p for sample in data.split("train") for p in sample.concepts or [])
        listed = listed or listed_vocabulary(sorted(counts, key=lambda name: (-counts[name], name))[:max_concepts])
    else:
        chosen = choose_labeller(labeller, data, regions, labeller_url, device)
        result.extractor = stages.extractor(chosen, regions, registers, min_images, blocked, self_contained)
        if "vocabulary" in wanted:
            phrases = stages.phrases(chosen, result.extractor)
        if listed is not None:
            phrases = [with_listed_concepts(found, listed.names) for found in phrases]
    if "vocabulary" in wanted:
        settings = {"min_images": min_images, "coverage": coverage, "blocklist": blocked, "encoder": encoder}
        result.vocabulary = stages.vocabulary(phrases, listed, max_concepts, **settings)
        if "retriever" in wanted and hashes[0] is None:
            logger.info("There are no images, so no retriever is trained.")
        elif "retriever" in wanted:
            result.retriever = stages.retriever(result.vocabulary, phrases, regions, self_contained)

    if processes.is_main_process:
        results, shown = held_out_results(stages, result.vocabulary, result.retriever, phrases)
        records = space.records()
        for stage in ("extractor", "retriever"):
            if getattr(result, stage) is not None:
                facts = {name: value for name, value in records[stage].items() if name != "key"}
                result.metrics[stage] = {**facts, **results.get(stage, {})}
        page = render_fit(data, result.metrics, result.extractor, result.vocabulary, shown)
        with staged(out) as folder:
            write_splits(data, folder / "splits.csv")
            (folder / "metrics.json").write_text(json.dumps(result.metrics, indent=1) + "\n", encoding="utf-8")
            (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
    processes.wait_for_everyone()
    return result
