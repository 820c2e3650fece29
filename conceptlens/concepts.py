"""Concept lists: from the user, or from the commonest phrases of the captions."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import torch
from tqdm.auto import tqdm

from conceptlens.data import Data
from conceptlens.data.text import read_text
from conceptlens.labelling.default import default_labeller
from modeling_celf.words import without_negation
from modeling_chili import ChiliModel
from modeling_chili.modeling_chili import EncodedConcepts
from modeling_chili.processing_chili import checked_concepts


def read_concepts(concepts: str | os.PathLike | Iterable[str]) -> list[str]:
    """A list, a comma-separated string, or a file with one concept a line. Repeats count once."""
    if isinstance(concepts, str | os.PathLike):
        text = os.fspath(concepts)
        if os.path.isfile(text):  # noqa: PTH113 (Path.is_file fails on a list longer than a file name)
            items = read_text(Path(text)).splitlines()
        elif not isinstance(concepts, str) or ("," not in text and text.lower().endswith((".txt", ".csv", ".json"))):
            raise FileNotFoundError(f"The concept file '{text}' does not exist. Check the path.")
        else:
            items = text.split(",")
        if not (concepts := [item for item in items if item.strip()]):
            raise ValueError('The concept list is empty. Name some, as in "beak,wing", or a file with one a line.')
    return list(dict.fromkeys(concept.strip() for concept in checked_concepts(concepts)))


def commonest_phrases(data: Data, count: int) -> list[str]:
    """The phrases that the captions of the most images affirm."""
    labeller = default_labeller()
    images: Counter[str] = Counter()
    for sample in tqdm(data, desc="Reading captions", delay=2, disable=None):
        phrases = {phrase for found in labeller([caption.text for caption in sample.captions]) for phrase in found}
        images.update(phrase for phrase in phrases if not without_negation(phrase)[1])
    if not images:
        raise ValueError(f"'{data.name}' has no captions to take concepts from. Name some: --concepts \"beak,wing\".")
    return sorted(images, key=lambda phrase: (-images[phrase], phrase))[:count]


def encode_concepts(model: ChiliModel, concepts: list[str], template: str | None = None) -> EncodedConcepts:
    """`ChiliModel.encode_concepts` with a progress bar."""
    prompts = model.processor.prompts(concepts, template)
    starts = tqdm(range(0, len(prompts), 32), desc="Encoding concepts", unit="batch", delay=2, disable=None)
    return model.fold(torch.cat([model.embed_prompts(prompts[start : start + 32]) for start in starts]))
