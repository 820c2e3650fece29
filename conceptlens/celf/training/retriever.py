"""Training the retriever: alignment, then the cross-attention head on the frozen result, then thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from sklearn.metrics import roc_auc_score

from conceptlens.celf.training.alignment_stage import AlignmentObjective
from conceptlens.celf.training.concept_graph import ConceptGraph, Reader
from conceptlens.celf.training.examples import Examples, SureGain
from conceptlens.celf.training.loop import Objective, Schedule, train
from conceptlens.celf.training.tuning import LORA_RANK, ImageEncoder, trainable_copy, tuning
from conceptlens.celf.vocabulary import Vocabulary
from conceptlens.data import Sample
from conceptlens.encoding import Encoder, compact
from conceptlens.measures.detection import fit_thresholds
from conceptlens.messages import logger
from conceptlens.storage.keys import code_version, tensors_digest
from modeling_celf import CelfRetriever
from modeling_common.backbone import Backbone

_WARM_UP_IMAGES, _STATISTICS_IMAGES = 8000, 128


@dataclass(frozen=True)
class RetrieverRecipe:
    """The retriever's hyperparameters under one preset."""

    alignment: Schedule
    head: Schedule
    graph_weight: float = 0.25
    concept_weight: float = 1.0
    validation_images: int | None = None
    full: bool = False


PRESETS = {
    "paper": RetrieverRecipe(
        Schedule(32, 1e-5, epochs=50, warmup_share=0.05, weight_decay=1e-4, patience=5),
        Schedule(32, 1e-4, epochs=100, min_learning_rate=1e-6, weight_decay=1e-4, patience=10),
        full=True,
    ),
    "quick": RetrieverRecipe(
        Schedule(16, 1e-3, epochs=2, max_steps=180, warmup_share=0.05, weight_decay=1e-4, patience=1),
        Schedule(32, 1e-3, epochs=8, max_steps=720, min_learning_rate=1e-5, warmup_share=0.05, weight_decay=1e-2),
        validation_images=1000,
    ),
    "trial": RetrieverRecipe(
        Schedule(16, 1e-3, epochs=1, max_steps=12, weight_decay=1e-4),
        Schedule(32, 1e-3, epochs=3, max_steps=24, weight_decay=1e-2),
        validation_images=100,
    ),
}


class TunedFeatures:
    """The tuned encoder's embeddings and patches, cached on disk, since the second stage reads them every epoch."""

    def __init__(self, model: CelfRetriever) -> None:
        self.model, self.encoder = model, Encoder(model.backbone, model.config.preparation)
        self.kind = f"tuned {tensors_digest(model.updates.buffers())} {code_version()}"

    def _compute(self, samples: Sequence[Sample]) -> torch.Tensor:
        if self.model.config.fine_tuned:
            embeddings, patches = self.model.encode_pixels(self.encoder.pixels(samples))
        else:
            embeddings, patches = self.model.encode(self.encoder.activations(samples), self.encoder.layer)
        return compact(torch.cat([embeddings[:, None], patches], 1))

    def __call__(self, samples: Sequence[Sample]) -> tuple[torch.Tensor, torch.Tensor]:
        rows = self.encoder.cached(self.kind, samples, lambda missing: self._compute([samples[r] for r in missing]))
        rows = rows.to(self.model.device).float()
        return rows[:, 0], rows[:, 1:]

    @torch.no_grad()
    def logits(self, examples: Examples, batch_size: int = 16) -> torch.Tensor:
        return torch.cat([self.model.head(*self(batch.samples))[0] for batch in examples.batches(batch_size)]).cpu()


class _HeadObjective(Objective):
    """The loss of the retriever's cross-attention head."""

    def __init__(self, features: TunedFeatures, training: Examples, validation: Examples) -> None:
        super().__init__()
        self.head, self.features, self.examples, self.held_out = features.model.head, features, training, validation
        self.gain = SureGain(roc_auc_score, validation, features.logits(validation))
        self.seen = torch.from_numpy(training.positives() > 0).to(features.model.device)

    def loss(self, examples: list[int]) -> torch.Tensor:
        batch = self.examples.pick(examples)
        logits, _ = self.head(*self.features(batch.samples))
        return (batch.losses(logits) * self.seen).sum(1).mean()

    def validate(self) -> float:
        return self.gain(self.features.logits(self.held_out))

    def in_words(self, score: float) -> str:
        return self.gain.in_words(score)


def _prompts(graph: ConceptGraph, template: str, read: Reader | None = None) -> tuple[torch.Tensor, torch.Tensor]:
    numbers = range(len(graph.tokens))
    batches = [graph.prompts(numbers[start : start + 32], template, read) for start in numbers[::32]]
    return torch.cat([row for rows, _ in batches for row in rows]), torch.cat([embeddings for _, embeddings in batches])


@torch.no_grad()
def _prepare_head(
    features: TunedFeatures, alignment: AlignmentObjective, tokens: torch.Tensor, training: Examples
) -> None:
    head = features.model.head
    head.concept_tokens.copy_((tokens - tokens.mean(0)) / (tokens.std(correction=0) + 1e-6))
    head.concept_embeddings.copy_(alignment.concept_embeddings())
    head.image_mean.copy_(alignment.image_mean)
    head.bias.copy_(alignment.bias)
    patches = torch.cat([features(batch.samples)[1] for batch in training.at_most(_STATISTICS_IMAGES).batches(16)])
    head.patch_mean.copy_(patches.mean((0, 1)))
    head.patch_scale.copy_(patches.std((0, 1)) + 1e-6)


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
) -> tuple[CelfRetriever, dict[str, Any]]:
    """The retriever, and facts about its training. Each stage's change is kept only if validation surely gains."""
    torch.manual_seed(seed)
    tuned = trainable_copy(backbone) if recipe.full else backbone
    graph = ConceptGraph(tuned, vocabulary, training.concepts)
    encoder = Encoder(backbone, batch_size=batch_size)
    layers = range(encoder.layer, backbone.depth)
    targets = [f"vision.{layer}.{name}_proj" for layer in layers for name in ("q", "k", "v", "out")]
    model = CelfRetriever.from_backbone(
        tuned,
        vocabulary=vocabulary.to_dict(),
        token_counts=[len(tokens) for tokens in graph.tokens],
        lora_targets=[] if recipe.full else targets,
        lora_rank=LORA_RANK,
        fine_tuned=recipe.full,
    )
    template, device = model.config.prompt_template, backbone.device
    first, validation = training.at_most(_WARM_UP_IMAGES), validation.at_most(recipe.validation_images)
    embeddings, held_out = (encoder.embeddings(examples.samples).to(device) for examples in (first, validation))
    with torch.no_grad():
        tokens, prompts = _prompts(graph, template, None if recipe.full else encoder.read_text)
    logger.info("  stage 1: aligning images with concepts")
    with tuning(tuned, model.updates, recipe.full):
        alignment = AlignmentObjective(
            ImageEncoder(tuned, encoder, from_pixels=recipe.full),
            graph,
            (lambda: _prompts(graph, template)[1]) if recipe.full else prompts,
            training,
            validation,
            (recipe.graph_weight, recipe.concept_weight),
            batch_size,
        )
        alignment.warm_up(embeddings, first, held_out)
        folder = checkpoints and checkpoints / "alignment"
        alignment_gain = train(alignment, len(training), recipe.alignment, device, seed, folder, starting_score=0.0)

    logger.info("  stage 2: training the cross-attention head")
    if recipe.full:
        with torch.no_grad():
            tokens, alignment.prompts = _prompts(graph, template)
    features = TunedFeatures(model)
    _prepare_head(features, alignment, tokens, training)
    objective = _HeadObjective(features, training, validation)
    folder = checkpoints and checkpoints / "head"
    head_gain = train(objective, len(training), recipe.head, device, seed, folder, starting_score=0.0)

    positives = training.positives()
    thresholds = fit_thresholds(validation.truth(), features.logits(validation).numpy(), positives / len(training))
    model.thresholds.copy_(torch.from_numpy(thresholds))
    if unseen := [name for name, count in zip(vocabulary.names, positives, strict=True) if not count]:
        logger.warning("No training image has %s, so the retriever finds them zero-shot only.", ", ".join(unseen))
    facts = {"alignment_gain": alignment_gain, "head_gain": head_gain, "concepts_without_examples": unseen}
    return model.requires_grad_(False).eval(), facts
