"""From captions to phrases, and from phrases to the vocabulary's entries."""

import json
from collections.abc import Sequence

from tqdm.auto import tqdm

from conceptlens.celf.labelling import Labeller
from conceptlens.celf.labelling.choice import label_all
from conceptlens.data import Data
from conceptlens.encoding.identity import model_identity
from conceptlens.english import english_lexicon
from conceptlens.messages import InputError
from conceptlens.storage.journal import Chunk, Journal
from conceptlens.storage.keys import digest
from modeling_celf import CelfExtractor
from modeling_celf.alignment import locate_all
from modeling_celf.phrase_labeller import PhraseLabeller
from modeling_celf.words import split_words, with_plurals

Phrases = Sequence[Sequence[str]]
_BATCHES_PER_CHUNK = 4


def extracted(model: CelfExtractor, captions: list[str], labels: Phrases | None, batch_size: int) -> list[list[str]]:
    return [[concept["concept"] for concept in found] for found in model.extract(captions, labels, batch_size)]


def caption_phrases(
    journal: Journal,
    data: Data,
    labeller: Labeller,
    model: CelfExtractor | None,
    region_words: Sequence[str],
    batch_size: int,
) -> list[list[str]]:
    """For each of `data.captions()` the labeller's phrases, refined by the extractor if there is one.

    Every process must call it, and each gets the result. Nothing tells whether an outside labeller has changed, so a
    resumed run asks it again; a chat model's answers are cached.
    """
    if batch_size < 1:
        raise InputError(f"The batch size must be 1 or more, not {batch_size}.")
    captions, size = [caption.text for _, caption in data.captions()], _BATCHES_PER_CHUNK * batch_size
    distinct, regions = list(dict.fromkeys(captions)), with_plurals(region_words)
    chunks = [distinct[start : start + size] for start in range(0, len(distinct), size)]
    ours = [labeller.lexicon, sorted(labeller.region_words)] if isinstance(labeller, PhraseLabeller) else None

    def refined(texts: list[str], labels: Phrases | None) -> list[list[str]]:
        if model is not None:  # it holds its own copy of our labeller, which knows exact places
            return extracted(model, texts, labels, batch_size)
        if labels is None:
            return labeller(texts)
        pairs = zip(labels, map(split_words, texts), strict=True)
        return [[p.text for p in locate_all(given, words, regions, english_lexicon())] for given, words in pairs]

    share = journal.begin(len(chunks), model and model_identity(model), ours, region_words, batch_size)
    for index in tqdm(share, desc="Extracting", unit="part", delay=2, disable=None):
        labels = None if ours else label_all(labeller, chunks[index])
        inputs, done = digest(chunks[index], labels), journal.get(index)
        if done is None or done.inputs != inputs:
            journal.put(index, Chunk(inputs, refined(chunks[index], labels)))
    journal.join()
    rows = (row for index in range(len(chunks)) for row in journal.read(index).facts)
    found = dict(zip(distinct, rows, strict=True))
    return [found[caption] for caption in captions]


def phrase_rows(data: Data, phrases: Phrases) -> list[dict[str, object]]:
    return [
        {"image": sample.name if sample.source is not None else None, "caption": caption.text, "concepts": found}
        for (sample, caption), found in zip(data.captions(), phrases, strict=True)
    ]


def json_lines(rows: Sequence[object]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def phrases_by_image(data: Data, phrases: Phrases) -> list[list[str]]:
    """Regroup what was found for `data.captions()` by sample."""
    grouped: dict[int, list[str]] = {id(sample): [] for sample in data}
    for (sample, _), found in zip(data.captions(), phrases, strict=True):
        grouped[id(sample)] += found
    return list(grouped.values())


def labelled_phrases(data: Data, labeller: Labeller) -> list[list[str]]:
    """Each sample's phrases, by the labeller alone."""
    return phrases_by_image(data, label_all(labeller, [caption.text for _, caption in data.captions()]))
