"""`extract`: each caption's concepts, and the vocabulary that they form. No image is opened."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from conceptlens.celf.labelling import Labeller
from conceptlens.celf.labelling.choice import all_region_words, choose_labeller, log_counts
from conceptlens.celf.labelling.language import warn_unless_english
from conceptlens.celf.lists import Concepts, read_concepts
from conceptlens.celf.phrases import caption_phrases, json_lines, phrase_rows, phrases_by_image
from conceptlens.celf.vocabulary import COVERAGE, DEFAULT_ENCODER, Vocabulary, build_vocabulary
from conceptlens.data import DataLike, read_data
from conceptlens.messages import InputError, amount, logger
from conceptlens.models.resolving import Dtype, ModelLike, Models
from conceptlens.storage.processes import pick_device
from conceptlens.storage.workspace import CONCEPTS, PHRASES, VOCABULARY, Products, refuse_to_replace, workspace
from modeling_celf import CelfExtractor
from modeling_common.lexicon import REGION_WORDS


@dataclass
class Extraction:
    """`concepts` has one row per caption, in order: `image`, `caption` and `concepts`."""

    concepts: pd.DataFrame
    vocabulary: Vocabulary


def extract(
    data: DataLike,
    out: str | Path | None = None,
    *,
    model: ModelLike | None = None,
    labeller: str | Labeller | None = None,
    labeller_url: str | None = None,
    region_words: str | Iterable[str] | None = None,
    min_images: int = 2,
    coverage: float = COVERAGE,
    blocklist: Concepts | None = None,
    encoder: str = DEFAULT_ENCODER,
    seed: int = 0,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int = 16,
) -> Extraction:
    """Find the captions' concepts, and cluster them into a vocabulary.

    Args:
        data: Captions, in any form that `read_data` takes.
        out: A folder for `concepts.jsonl` and `vocabulary.json`. With it, a run resumes and processes share work.
        model: An extractor, or a folder of `fit`. Without one the labeller works alone.
        labeller: "default", "given" for the concept column, "none", a chat model's name, or any function from
            captions to lists of phrases.
        labeller_url: An OpenAI-compatible endpoint that serves that chat model.
        region_words: Further words that are never concepts.
        min_images: The images that a phrase needs.
        coverage: The share of all mentions that the vocabulary keeps.
        blocklist: Words and phrases to keep out of the vocabulary, as a list or a file.
        encoder: The sentence-transformers model that clusters phrases.
        seed: The same seed gives the same result.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The backbone's precision, as in `load_chili`. The default is "fast".
        batch_size: Items in one forward pass.

    >>> conceptlens.extract("captions.csv", "concepts").vocabulary.names
    """
    data = read_data(data)
    if not data.captions():
        raise InputError(f"'{data.name}' has no captions. Add a caption column, or name it with --caption-column.")
    warn_unless_english(data)
    blocked = read_concepts(blocklist) if blocklist else []
    with workspace(out, CONCEPTS, device) as space:
        refuse_to_replace(space.folder, [PHRASES, VOCABULARY], [blocklist], data.sources())
        if space.records().keys() - {"extract"}:
            raise InputError(f"'{out}' is a folder of `fit`, whose vocabulary would be replaced. Name another --out.")
        device, vocabulary = space.processes.device, Vocabulary([])
        extractor = None if model is None else Models(model, device=device, dtype=dtype).load(CelfExtractor)
        regions = all_region_words(region_words, extractor.config.region_words if extractor else REGION_WORDS)
        if extractor and region_words:
            extractor = CelfExtractor.from_model(extractor, region_words=regions)
        chosen = choose_labeller(labeller, data, regions, labeller_url, device)
        phrases = caption_phrases(space.journal, data, chosen, extractor, regions, batch_size)
        log_counts(chosen)
        if space.processes.is_main:
            vocabulary = build_vocabulary(
                phrases_by_image(data, phrases),
                min_images=min_images,
                coverage=coverage,
                blocklist=blocked,
                encoder=encoder,
                seed=seed,
                device=str(pick_device(device)),
                phrases_by_caption=phrases,
            )
            logger.info("Read %s; entries in the vocabulary: %d.", amount(len(phrases), "caption"), len(vocabulary))
        rows, vocabulary = phrase_rows(data, phrases), space.processes.gather(vocabulary)[0]
        if out is not None:
            space.write("extract", Products({PHRASES: json_lines(rows), VOCABULARY: vocabulary.to_json()}))
    return Extraction(pd.DataFrame(rows), vocabulary)
