"""Training the retriever in either form, with its thresholds."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from conceptlens.celf.training.dense_form import new_retriever, train_dense_form
from conceptlens.celf.training.examples import Examples
from conceptlens.celf.training.head_inputs import HeadInputs
from conceptlens.celf.training.loop import Schedule
from conceptlens.celf.training.paper_form import PaperRecipe, train_paper_form
from conceptlens.celf.vocabulary import Vocabulary
from conceptlens.measures.detection import fit_thresholds
from conceptlens.messages import logger
from modeling_celf import CelfRetriever
from modeling_common.backbone import Backbone
from modeling_common.patch_reader import PatchReader


@dataclass(frozen=True)
class RetrieverRecipe:
    """The retriever's hyperparameters under one preset. Without a `dense` schedule it takes the paper's form."""

    paper: PaperRecipe
    dense: Schedule | None = None
    validation_images: int | None = None

    def in_papers_form(self, **changes: Any) -> "RetrieverRecipe":
        return replace(self, dense=None, paper=replace(self.paper, **changes))


PRESETS = {
    "paper": RetrieverRecipe(
        PaperRecipe(
            Schedule(32, 1e-5, epochs=50, warmup_share=0.05, weight_decay=1e-4, patience=5),
            Schedule(32, 1e-4, epochs=100, min_learning_rate=1e-6, weight_decay=1e-4, patience=10),
            full=True,
        )
    ),
    "quick": RetrieverRecipe(
        PaperRecipe(
            Schedule(16, 1e-3, epochs=2, max_steps=180, warmup_share=0.05, weight_decay=1e-4, patience=1),
            Schedule(32, 1e-3, epochs=8, max_steps=720, min_learning_rate=1e-5, warmup_share=0.05, weight_decay=1e-2),
        ),
        Schedule(32, 3e-3, epochs=14, max_steps=1500, warmup_share=0.1, weight_decay=0.05, check_every=200),
        validation_images=1000,
    ),
    "trial": RetrieverRecipe(
        PaperRecipe(
            Schedule(16, 1e-3, epochs=1, max_steps=12, weight_decay=1e-4),
            Schedule(32, 1e-3, epochs=3, max_steps=24, weight_decay=1e-2),
        ),
        Schedule(32, 3e-3, epochs=3, max_steps=24, weight_decay=0.05, check_every=24),
        validation_images=100,
    ),
}


def train_retriever(
    backbone: Backbone,
    vocabulary: Vocabulary,
    training: Examples,
    validation: Examples,
    recipe: RetrieverRecipe,
    *,
    batch_size: int = 8,
    seed: int = 0,
    checkpoints: Path | None = None,
    lender: PatchReader | None = None,
) -> tuple[CelfRetriever, dict[str, Any]]:
    """The retriever, and facts about its training. Each stage's change is kept only if validation surely gains."""
    torch.manual_seed(seed)
    splits = training, validation.at_most(recipe.validation_images)
    if recipe.dense:
        model = new_retriever(backbone, vocabulary.to_dict(), lender)
        gains = train_dense_form(model, *splits, recipe.dense, seed, checkpoints)
    else:
        model, gains = train_paper_form(backbone, vocabulary, *splits, recipe.paper, batch_size, seed, checkpoints)
    model.requires_grad_(False).eval()
    positives, logits = training.positives(), HeadInputs(model).logits(splits[1]).numpy()
    model.thresholds.copy_(torch.from_numpy(fit_thresholds(splits[1].truth(), logits, positives / len(training))))
    if unseen := [name for name, count in zip(vocabulary.names, positives, strict=True) if not count]:
        logger.warning("No training image has %s, so the retriever finds them zero-shot only.", ", ".join(unseen))
    return model, {**gains, "concepts_without_examples": unseen}
