"""The `datasets` builder of C-MNIST."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

import cv2
from datasets import BuilderConfig, Features, Image, List, Value

from dataset_scripts.base import Builder, logger, png, split_sizes
from dataset_scripts.cmnist.captions import Chat
from dataset_scripts.cmnist.digits import SPLIT_SHARES, draw_digits, load_digits, split_indices
from dataset_scripts.cmnist.generator import Generator
from dataset_scripts.cmnist.recipe import DEFAULT_SIZES, VARIANTS, make_recipe
from dataset_scripts.cmnist.sampling import Sampler


class CMnist(Builder):
    """Digits and shapes under known transformations. `config` changes the recipe; `chat` writes the captions."""

    BUILDER_CONFIGS: ClassVar = [BuilderConfig(name) for name in VARIANTS]
    TITLE = "C-MNIST"
    ABOUT = (
        "Handwritten digits and geometric shapes at 256×256, each under a few known transformations, with a caption, "
        "the true concepts and an exact mask. The captions are generated, and imperfect on purpose."
    )
    CREDITS = (
        "The digits are from MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges. The design follows "
        '"CELF: A Self-Supervised Multimodal Framework for Concept-Based Interpretability". Concepts and labels '
        "come from the generator."
    )

    def __init__(
        self, *, config: str | Path | Mapping[str, Any] | None = None, chat: Chat | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.recipe, self.chat = make_recipe(self.config.name, config), chat
        Sampler(self.recipe)  # refuses impossible settings before any work is done
        if self.size is not None and self.size < len(SPLIT_SHARES):
            raise ValueError(f"size is {self.size}, but C-MNIST has three splits. Ask for 3 rows or more.")

    def download_and_prepare(self, *args: Any, **kwargs: Any) -> None:
        # OpenCV's threads gain nothing on images this small, and a worker forked while they exist can hang.
        threads = cv2.getNumThreads()
        cv2.setNumThreads(1)
        try:
            super().download_and_prepare(*args, **kwargs)
        finally:
            cv2.setNumThreads(threads)

    def features(self) -> Features:
        text = Value("string")
        return Features(
            image=Image(),
            caption=text,
            concepts=List(text),
            object_concepts=List(text),
            background_concepts=List(text),
            labels=List(text),
            mentions=List({"concept": text, "phrase": text, "synonym": Value("bool")}),
            transformations=List(
                {"name": text, "target": text, "value": Value("float64"), "option": text, "concept": text}
            ),
            object=text,
            source_index=Value("int32"),
            alignment={"angle": Value("float32"), "confidence": Value("float32"), "method": text},
            mask=Image(),
        )

    def items(self) -> dict[str, range]:
        recipe = self.recipe
        sizes = split_sizes(self.size or DEFAULT_SIZES[self.config.name], SPLIT_SHARES)
        images, values = load_digits(self.source)
        cut = recipe.confidence if recipe.align else None
        self.generators = {}
        kept = rejected = 0
        for split, pool in split_indices(images).items():
            digits, failed = draw_digits(images, values, pool, sizes[split], cut, self.seed)
            if not digits and recipe.shape_share < 1:
                raise ValueError(
                    f"The {split} split has no digit: it drew {failed} of the source's {len(images)}, and none was "
                    f"aligned with a confidence above {recipe.confidence}. Lower 'confidence' or give more digits."
                )
            self.generators[split] = Generator(recipe, split, digits, self.seed, self.chat)
            kept, rejected = kept + len(digits), rejected + failed
        share = rejected / max(kept + rejected, 1)
        if recipe.align:
            logger.info("Alignment rejected %d of %d digits (%.1f%%).", rejected, kept + rejected, 100 * share)
        self.facts.update(
            digits_in_source=len(images),
            digits_drawn=kept + rejected,
            rejected_share=round(share, 4),
            captions="grammar" if self.chat is None else f"LLM {getattr(self.chat, 'model', '')}".strip(),
            recipe=asdict(recipe),
        )
        return {split: range(size) for split, size in sizes.items()}

    def row(self, split: str, item: int) -> dict[str, Any]:
        row = self.generators[split].row(item)
        return {**row, "image": png(row["image"]), "mask": png(row["mask"])}
