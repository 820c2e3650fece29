"""Turning images and concepts into the CHILI model's inputs."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer, BatchFeature, PreTrainedTokenizerBase

from modeling_chili.configuration_chili import ChiliConfig
from modeling_common.backbone_loading import ADAPTERS
from modeling_common.errors import InputError
from modeling_common.images import open_image
from modeling_common.modeling_base import hub_options
from modeling_localizer.configuration_localizer import PLACEHOLDER


class ChiliProcessor:
    """`processor(images=..., concepts=...)` gives `pixel_values` and `input_ids` for `ChiliModel.forward`."""

    def __init__(self, config: ChiliConfig, tokenizer: PreTrainedTokenizerBase) -> None:
        self.config = config
        self.tokenizer = tokenizer

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike, **kwargs: Any) -> "ChiliProcessor":
        hub = hub_options(kwargs)
        config = ChiliConfig.from_pretrained(pretrained_model_name_or_path, **hub)
        location, hub = config.backbone_location(pretrained_model_name_or_path, hub)
        return cls(config, AutoTokenizer.from_pretrained(location, trust_remote_code=False, **hub))

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: the model's config names and exports this class."""

    def save_pretrained(self, save_directory: str | os.PathLike, **kwargs: Any) -> None:
        """All settings live in the model's config, so this writes that unless the model is saved there already."""
        if not Path(save_directory, "config.json").exists():
            self.config.save_pretrained(save_directory)

    def tokenize(self, prompts: list[str]) -> torch.Tensor:
        return ADAPTERS[self.config.backbone_type].tokenize(self.tokenizer, prompts, self.config.text_window)

    def concepts_of(self, input_ids: torch.Tensor) -> list[str]:
        """The concepts that these prompts hold. A prompt from another template is quoted, and so taken as a whole."""
        pieces = PLACEHOLDER.split(self.config.prompt_template)
        before, after = (r"\W*".join(re.findall(r"\w+", piece)) for piece in (pieces[0], pieces[-1]))
        pattern = re.compile(rf"\W*{before}\b\W*(\w.*?)\W*{after}\W*", re.IGNORECASE)
        texts = self.tokenizer.batch_decode(input_ids, skip_special_tokens=True)
        return [match[1] if (match := pattern.fullmatch(text)) else f'"{text}"' for text in texts]

    def __call__(
        self,
        images: Any = None,
        concepts: str | Iterable[str] | None = None,
        template: str | None = None,
        return_tensors: str = "pt",
    ) -> BatchFeature:
        if images is None and concepts is None:
            raise InputError("Give images=, concepts=, or both.")
        inputs = {}
        if images is not None:
            images = images if isinstance(images, list | tuple) else [images]
            inputs["pixel_values"] = torch.stack([self.config.preparation.pixels(open_image(i)) for i in images])
        if concepts is not None:
            inputs["input_ids"] = self.tokenize(self.config.prompts(concepts, template))
        return BatchFeature(inputs, tensor_type=return_tensors)
