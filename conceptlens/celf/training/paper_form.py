"""Training the retriever in the paper's form: alignment, then the cross-attention head on the frozen result."""

from dataclasses import dataclass
from pathlib import Path

import torch
from sklearn.metrics import roc_auc_score

from conceptlens.celf.training.alignment_stage import AlignmentObjective
from conceptlens.celf.training.concept_graph import ConceptGraph, Reader
from conceptlens.celf.training.examples import Examples, SureGain
from conceptlens.celf.training.head_inputs import HeadInputs
from conceptlens.celf.training.loop import Objective, Schedule, train
from conceptlens.celf.training.tuning import LORA_RANK, ImageEncoder, trainable_copy, tuning
from conceptlens.celf.vocabulary import Vocabulary
from conceptlens.encoding import Encoder
from conceptlens.messages import logger
from modeling_celf import CelfRetriever
from modeling_common.backbone import Backbone

_WARM_UP_IMAGES, _STATISTICS_IMAGES = 8000, 128


@dataclass(frozen=True)
class PaperRecipe:
    """The hyperparameters of its two stages."""

    alignment: Schedule
    head: Schedule
    graph_weight: float = 0.25
    concept_weight: float = 1.0
    full: bool = False


class _HeadObjective(Objective):
    """The loss of the retriever's cross-attention head."""

    def __init__(self, features: HeadInputs, training: Examples, validation: Examples) -> None:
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
    features: HeadInputs, alignment: AlignmentObjective, tokens: torch.Tensor, training: Examples
) -> None:
    head = features.model.head
    head.concept_tokens.copy_((tokens - tokens.mean(0)) / (tokens.std(correction=0) + 1e-6))
    head.concept_embeddings.copy_(alignment.concept_embeddings())
    head.image_mean.copy_(alignment.image_mean)
    head.bias.copy_(alignment.bias)
    patches = torch.cat([features(batch.samples)[1] for batch in training.at_most(_STATISTICS_IMAGES).batches(16)])
    head.patch_mean.copy_(patches.mean((0, 1)))
    head.patch_scale.copy_(patches.std((0, 1)) + 1e-6)


def train_paper_form(
    backbone: Backbone,
    vocabulary: Vocabulary,
    training: Examples,
    validation: Examples,
    recipe: PaperRecipe,
    batch_size: int,
    seed: int,
    checkpoints: Path | None,
) -> tuple[CelfRetriever, dict[str, float]]:
    """The retriever without thresholds, and the sure gain of each stage."""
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
    first = training.at_most(_WARM_UP_IMAGES)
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
    features = HeadInputs(model)
    _prepare_head(features, alignment, tokens, training)
    objective = _HeadObjective(features, training, validation)
    folder = checkpoints and checkpoints / "head"
    head_gain = train(objective, len(training), recipe.head, device, seed, folder, starting_score=0.0)
    return model, {"alignment_gain": alignment_gain, "head_gain": head_gain}
