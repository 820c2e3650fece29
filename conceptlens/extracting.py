"""`extract`: each caption's concepts, and the vocabulary that they form. No image is opened."""

import json
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from conceptlens.concepts import read_concepts
from conceptlens.data import Data, read_data
from conceptlens.labelling import Labeller
from conceptlens.labelling.choice import all_region_words, choose_labeller, label_all, log_counts
from conceptlens.loading import load_model, pick_device
from conceptlens.output import staged
from conceptlens.vocabulary import Vocabulary, build_vocabulary
from conceptlens.vocabulary.building import COVERAGE
from conceptlens.vocabulary.meaning import DEFAULT_ENCODER
from modeling_celf import CelfExtractor
from modeling_celf.alignment import locate_all
from modeling_celf.phrase_labeller import PhraseLabeller
from modeling_celf.words import REGION_WORDS, split_words, with_plurals

logger = logging.getLogger(__name__)


@dataclass
class Extraction:
    """`concepts` has one row per caption, in order: `image`, `caption` and `concepts`."""

    concepts: pd.DataFrame
    vocabulary: Vocabulary


def caption_concepts(
    captions: Sequence[str],
    labeller: Labeller,
    model: CelfExtractor | None,
    region_words: Sequence[str],
    batch_size: int,
) -> list[list[str]]:
    """The labeller's phrases, refined by the extractor if there is one. Equal captions are read once."""
    if batch_size < 1:
        raise ValueError(f"The batch size must be 1 or more, not {batch_size}.")
    distinct = list(dict.fromkeys(captions))
    built_in = isinstance(labeller, PhraseLabeller)  # the extractor holds its own copy, which knows exact places
    labels: Sequence[Any] = [None] * len(distinct) if model and built_in else label_all(labeller, distinct)
    found = dict(zip(distinct, labels, strict=True))
    if model is not None:
        for start in tqdm(range(0, len(distinct), batch_size), desc="Extracting", unit="batch", delay=2, disable=None):
            batch = distinct[start : start + batch_size]
            for text, concepts in zip(batch, model.extract(batch, [found[t] for t in batch], batch_size), strict=True):
                found[text] = [concept["concept"] for concept in concepts]
    elif not built_in:
        regions = with_plurals(region_words)
        found = {text: [p.text for p in locate_all(found[text], split_words(text), regions)] for text in distinct}
    return [found[caption] for caption in captions]


def phrases_by_image(data: Data, concepts: Sequence[Sequence[str]]) -> list[list[str]]:
    """Regroup what was found for `data.captions()` by sample."""
    grouped: dict[int, list[str]] = {id(sample): [] for sample in data}
    for (sample, _), phrases in zip(data.captions(), concepts, strict=True):
        grouped[id(sample)] += phrases
    return list(grouped.values())


def concept_rows(data: Data, concepts: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
    return [
        {"image": sample.name if sample.source is not None else None, "caption": caption.text, "concepts": phrases}
        for (sample, caption), phrases in zip(data.captions(), concepts, strict=True)
    ]


def write_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def extract(
    data: Any,
    out: str | Path | None = None,
    *,
    model: str | Path | CelfExtractor | None = None,
    labeller: str | Labeller | None = None,
    labeller_url: str | None = None,
    region_words: str | Iterable[str] | None = None,
    min_images: int = 2,
    coverage: float = COVERAGE,
    blocklist: str | os.PathLike | Iterable[str] | None = None,
    encoder: str = DEFAULT_ENCODER,
    seed: int = 0,
    device: str | None = None,
    dtype: Any = None,
    batch_size: int = 16,
) -> Extraction:
    """Find the captions' concepts, and write `concepts.jsonl` and `vocabulary.json` to `out` if that is given.

    `model` is a fitted extractor; without one the labeller works alone. `region_words` adds words to ignore.
    """
    data = read_data(data)
    captions = [caption.text for _, caption in data.captions()]
    if not captions:
        raise ValueError(f"'{data.name}' has no captions. Add a caption column, or name it with --caption-column.")
    blocked = read_concepts(blocklist) if blocklist else []
    extractor = None if model is None else load_model(model, CelfExtractor, device=device, dtype=dtype)
    own_words = extractor.config.region_words if extractor else REGION_WORDS
    regions = all_region_words(region_words, own_words)
    chosen = choose_labeller(labeller, data, regions, labeller_url, device)
    try:
        if extractor:
            extractor.config.region_words = regions
        concepts = caption_concepts(captions, chosen, extractor, regions, batch_size)
    finally:
        if extractor:
            extractor.config.region_words = own_words
    log_counts(chosen)
    vocabulary = build_vocabulary(
        phrases_by_image(data, concepts),
        min_images=min_images,
        coverage=coverage,
        blocklist=blocked,
        encoder=encoder,
        seed=seed,
        device=str(pick_device(device)),
    )
    rows = concept_rows(data, concepts)
    if out is not None:
        with staged(out) as folder:
            write_rows(folder / "concepts.jsonl", rows)
            vocabulary.save(folder / "vocabulary.json")
    logger.info("Read %d captions; the vocabulary has %d entries.", len(captions), len(vocabulary))
    return Extraction(pd.DataFrame(rows), vocabulary)
