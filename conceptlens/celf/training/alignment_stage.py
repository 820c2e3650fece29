"""The retriever's first stage: image-graph and image-concept losses (CELF, section 5.2.1 and appendix E.3)."""

import zlib
from collections.abc import Callable

import torch
from sklearn.metrics import average_precision_score
from torch import nn

from conceptlens.celf.training.concept_graph import ConceptGraph
from conceptlens.celf.training.examples import Examples, SureGain
from conceptlens.celf.training.logistic import fit_logistic, prior_logits
from conceptlens.celf.training.loop import Objective
from conceptlens.celf.training.tuning import ImageEncoder, contrastive_loss
from conceptlens.storage.keys import code_version

_PRIOR_STRENGTHS = (3.0, 0.3, 0.03, 0.003)
_GRAPH_RANK = 64
# Offsets act through the temperature, about 100, so they take smaller steps than LoRA's weights.
_OFFSET_PACE = 0.1


class AlignmentObjective(Objective):
    """Concept logits are `temperature · <image - mean image, prompt + offset> + bias`.

    With the text encoder frozen, the learnt offsets and a low-rank map of the graph embeddings stand in for it.
    """

    def __init__(
        self,
        images: ImageEncoder,
        graph: ConceptGraph,
        prompts: torch.Tensor | Callable[[], torch.Tensor],
        training: Examples,
        validation: Examples,
        weights: tuple[float, float],
        batch_size: int,
    ) -> None:
        super().__init__()
        self.images, self.graph, self.prompts = images, graph, prompts
        self.examples, self.held_out, self.batch_size = training, validation, batch_size
        self.graph_weight, self.concept_weight = weights
        backbone = images.backbone
        size = backbone.embedding_size
        self.log_temperature = nn.Parameter(backbone.model.logit_scale.detach().float().clone().squeeze())
        self.offsets = nn.Parameter(torch.zeros(training.count, size))
        self.bias = nn.Parameter(torch.zeros(training.count))
        down, up = nn.Linear(size, _GRAPH_RANK), nn.Linear(_GRAPH_RANK, size, bias=False)
        nn.init.zeros_(up.weight)
        self.graph_map = nn.Sequential(down, up)
        self.to(backbone.device)

    def concept_embeddings(self) -> torch.Tensor:
        prompts = self.prompts() if callable(self.prompts) else self.prompts
        return self.log_temperature.exp() * (prompts + _OFFSET_PACE * self.offsets)

    @torch.no_grad()
    def warm_up(self, embeddings: torch.Tensor, examples: Examples, held_out: torch.Tensor) -> None:
        """Minimise the image-concept loss on frozen embeddings first, as near to zero-shot as validation asks."""
        targets, trust = examples.targets(embeddings.device), examples.trust(embeddings.device)
        self.image_mean = embeddings.mean(0)
        embeddings, held_out = embeddings - self.image_mean, held_out - self.image_mean
        prompts, spread = self.concept_embeddings(), embeddings.std().clamp(min=1e-6)
        prior = prior_logits(targets)
        base = embeddings @ prompts.T + prior
        self.bias.copy_(prior + fit_logistic(embeddings[:, :0], targets, base, 0, trust)[1])
        gain, best = SureGain(average_precision_score, self.held_out, held_out @ prompts.T), 0.0
        for strength in _PRIOR_STRENGTHS if self.concept_weight else ():
            weight, bias = fit_logistic(embeddings / spread, targets, base, strength, trust)
            weight = weight / spread * targets.any(0)[:, None]  # a concept without examples stays zero-shot
            if (score := gain(held_out @ (prompts + weight).T)) > best:
                best = score
                self.offsets.copy_(weight / self.log_temperature.exp() / _OFFSET_PACE)
                self.bias.copy_(prior + bias)
        self.gain = SureGain(average_precision_score, self.held_out, held_out @ self.concept_embeddings().T)

    def _graph_embeddings(self, batch: Examples) -> tuple[torch.Tensor, list[int]]:
        graphs = [self.graph.fitting(c, sample.name) for sample, c in zip(batch.samples, batch.concepts, strict=True)]
        descriptions = [self.graph.description(graph) for graph in graphs]
        backbone = self.images.backbone
        if callable(self.prompts):
            embeddings = self.graph.embed(graphs)
        else:
            embeddings = self.images.encoder.cached(
                f"graph {code_version()}", descriptions, lambda rows: self.graph.embed([graphs[row] for row in rows])
            )
        embeddings = embeddings.to(backbone.device)
        mapped = nn.functional.normalize(embeddings + self.graph_map(embeddings), dim=-1)
        return mapped, [zlib.crc32(text.encode()) for text in descriptions]

    def loss(self, examples: list[int]) -> torch.Tensor:
        batch = self.examples.pick(examples)
        images = self.images.backbone.pool(self.images(batch.samples))
        loss = images.new_zeros(())
        if self.graph_weight:
            graphs, keys = self._graph_embeddings(batch)
            loss = loss + self.graph_weight * contrastive_loss(images, graphs, self.log_temperature.exp(), keys)
        if self.concept_weight:
            logits = (images - self.image_mean) @ self.concept_embeddings().T + self.bias
            # Summed over concepts: as a mean it would vanish beside the graph loss in a large vocabulary.
            loss = loss + self.concept_weight * batch.losses(logits).sum(1).mean()
        return loss

    def validate(self) -> float:
        pool = self.images.backbone.pool
        images = torch.cat([pool(self.images(batch.samples)) for batch in self.held_out.batches(self.batch_size)])
        return self.gain((images - self.image_mean) @ self.concept_embeddings().T)

    def in_words(self, score: float) -> str:
        return self.gain.in_words(score)
