"""Giving a model the built-in words, against which it judges every concept."""

from collections.abc import Sequence

import torch
from tqdm.auto import tqdm

from conceptlens.localization.calibration.kept import Kept, cached, shipped_for
from conceptlens.localization.words import built_in_lines
from conceptlens.messages import logger
from conceptlens.storage.keys import digest
from modeling_chili import ChiliModel
from modeling_localizer.background_vocabulary import BLANK_PROMPT
from modeling_localizer.taxonomy import read_taxonomy
from modeling_localizer.word_space import word_space_tensors

_PART, _BATCH = "word_space.", 64


def _encoded(model: ChiliModel) -> Kept:
    localizer, words = model.localizer, read_taxonomy(built_in_lines()).words
    logger.info("Encoding the %d built-in words, once for this backbone and prompt.", len(words))

    def embed(texts: Sequence[str]) -> torch.Tensor:
        starts = tqdm(range(0, len(texts), _BATCH), "Encoding words", unit="batch", delay=2, disable=None)
        return torch.cat([localizer.embed(texts[start : start + _BATCH]) for start in starts])

    tensors = word_space_tensors(words, embed, localizer.embed_prompts([BLANK_PROMPT])[0])
    return {}, {_PART + name: tensor for name, tensor in tensors.items()}


def add_built_in_words(model: ChiliModel) -> None:
    """Their embeddings ship for some backbones, and are made once for others."""
    wanted = model.config.prompt_template, digest(built_in_lines())
    shipped = (
        tensors
        for settings, tensors in shipped_for(model)
        if (settings["calibration"]["prompt_template"], settings.get("built_in_words")) == wanted
    )
    tensors = next(shipped, None) or cached("words", model, lambda: _encoded(model))[1]
    model.localizer.set_parts({name: tensor for name, tensor in tensors.items() if name.startswith(_PART)})
    model.config.built_in_words = list(built_in_lines())
