"""Training the default retriever: zero-shot evidence, then a linear term, then cross-attention."""

from pathlib import Path
from typing import Any

import torch
from sklearn.metrics import roc_auc_score

from conceptlens.celf.training.examples import Examples, SureGain
from conceptlens.celf.training.head_inputs import HeadInputs, cached_photos
from conceptlens.celf.training.logistic import fit_logistic, prior_logits
from conceptlens.celf.training.loop import Objective, Schedule, train
from conceptlens.encoding import Encoder
from conceptlens.messages import logger
from modeling_celf import CelfRetriever
from modeling_celf.dense_head import DenseHead
from modeling_common.backbone import Backbone
from modeling_common.lexicon import NEUTRAL_CONCEPTS
from modeling_common.migration import FORMAT_VERSION
from modeling_common.patch_encoder import pinned_patch_encoder
from modeling_common.patch_reader import PatchReader

_ATTENTION_WIDTH = 128
_STATISTICS_IMAGES, _LINEAR_IMAGES = 128, 8000
_STRENGTHS = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03)
_SHARES = (0.25, 0.5, 0.75)
_LEAST_CUE_WEIGHT = 0.05  # a concept without examples has nothing else
_BATCH = 16


def new_retriever(backbone: Backbone, vocabulary: dict[str, Any], lender: PatchReader | None = None) -> CelfRetriever:
    """On the patch encoder of the `lender`, or else on the default one."""
    model = CelfRetriever.from_backbone(
        backbone,
        vocabulary=vocabulary,
        token_counts=[1] * len(vocabulary["entries"]),
        patch_width=(lender.patch_encoder if lender else pinned_patch_encoder(None)).width,
        attention_width=_ATTENTION_WIDTH,
        format_version=FORMAT_VERSION,
    )
    if lender:
        model.share_patch_encoder(lender)
    model.config.guide = (lender or model).patch_encoder_pin()
    return model


def _principal_axes(centred: torch.Tensor, rank: int) -> torch.Tensor:
    """Half whitened, so that slight directions count without their noise taking over."""
    variances, axes = torch.linalg.eigh((centred.T @ centred / len(centred)).cpu().double())
    axes = (axes[:, -rank:] / variances[-rank:].clamp(min=1e-4 * variances[-1] + 1e-12) ** 0.25).to(centred)
    return axes / (centred @ axes).std().clamp(min=1e-6)


def _prepare(model: CelfRetriever, training: Examples) -> None:
    head, encoder = model.head, Encoder(model.backbone, model.config.preparation)
    named, neutral = (
        encoder.texts([model.config.prompt_template.format(name) for name in names])
        for names in (model.config.concepts, NEUTRAL_CONCEPTS)
    )
    head.texts.copy_(named - neutral.mean(0))
    batches = training.at_most(_STATISTICS_IMAGES).batches(_BATCH)
    photos = [cached_photos(model, encoder, batch.samples).by_patch(head.grid) for batch in batches]
    patches = torch.cat([torch.cat(kinds, -1) for kinds in photos]).flatten(0, 1)
    head.patch_mean.copy_(patches.mean(0))
    kinds = (patches - head.patch_mean).split(head.widths, 1)
    head.patch_axes.copy_(torch.block_diag(*map(_principal_axes, kinds, head.ranks)))


def _summaries_and_cues(inputs: HeadInputs, examples: Examples) -> tuple[torch.Tensor, torch.Tensor]:
    """Copied, so that they do not hold their batches in memory."""
    batches = [[each.clone() for each in inputs(batch.samples)[:2]] for batch in examples.batches(_BATCH)]
    summaries, cues = map(torch.cat, zip(*batches, strict=True))
    return summaries, cues


def _fit_zero_shot(head: DenseHead, cues: torch.Tensor, examples: Examples) -> None:
    """All concepts share the cues' weights, so a few photos settle them."""
    targets, trust = examples.targets(cues.device), examples.trust(cues.device)
    prior, centred = prior_logits(targets), cues - cues.mean(0)
    spread = centred.flatten(0, 1).std(0).clamp(min=1e-6)
    pairs = (centred / spread).flatten(0, 1), targets.reshape(-1, 1), prior.expand_as(targets).reshape(-1, 1)
    weights = fit_logistic(*pairs, strength=1 / targets.numel())[0][0]
    head.cue_weights.copy_(weights.clamp(min=_LEAST_CUE_WEIGHT) / spread)
    base = centred @ head.cue_weights + prior
    bias = fit_logistic(targets[:, :0], targets, base, 0, trust)[1]
    head.cue_bias.copy_(prior + bias - cues.mean(0) @ head.cue_weights)


def _fit_linear(inputs: HeadInputs, training: Examples, validation: Examples) -> float:
    """As near to zero-shot as validation asks. Returns its sure gain."""
    head = inputs.model.head
    (summaries, cues), (held_out, held_out_cues) = (
        _summaries_and_cues(inputs, each) for each in (training, validation)
    )
    _fit_zero_shot(head, cues, training)
    targets, trust, mean = training.targets(cues.device), training.trust(cues.device), summaries.mean(0)
    parts = (summaries - mean).split(head.widths, 1)
    spread = torch.cat([part.std().clamp(min=1e-6).expand(part.shape[1]) for part in parts])
    gain, best = SureGain(roc_auc_score, validation, head.zero_shot(held_out_cues)), 0.0
    for strength in _STRENGTHS:
        weight, bias = fit_logistic((summaries - mean) / spread, targets, head.zero_shot(cues), strength, trust)
        weight = weight / spread * targets.any(0)[:, None]  # a concept without examples stays zero-shot
        if (score := gain(head.zero_shot(held_out_cues) + held_out @ weight.T)) > best:
            best = score
            head.summary_weight.copy_(weight)
            head.summary_bias.copy_(bias - weight @ mean)
    return best


class _AttentionObjective(Objective):
    """It learns beside the linear term. On top of it, it would find the training photos already explained."""

    def __init__(self, inputs: HeadInputs, training: Examples, validation: Examples) -> None:
        super().__init__()
        self.head, self.inputs, self.examples, self.held_out = inputs.model.head, inputs, training, validation
        self.gain = SureGain(roc_auc_score, validation, inputs.logits(validation))
        self.seen = torch.from_numpy(training.positives() > 0).to(inputs.model.device)

    def _by_attention(self, cues: torch.Tensor, tokens: torch.Tensor, leads: torch.Tensor) -> torch.Tensor:
        return self.head.zero_shot(cues) + self.head.attend(tokens, leads)[0]

    def loss(self, examples: list[int]) -> torch.Tensor:
        batch = self.examples.pick(examples)
        return (batch.losses(self._by_attention(*self.inputs(batch.samples)[1:])) * self.seen).sum(1).mean()

    @torch.no_grad()
    def gains(self) -> dict[float, float]:
        """Of each share that the attention could have."""
        batches = (self.inputs(batch.samples) for batch in self.held_out.batches(_BATCH))
        both = [(self.head(*batch)[0], self._by_attention(*batch[1:])) for batch in batches]
        linear, attended = map(torch.cat, zip(*both, strict=True))
        return {share: self.gain(linear.lerp(attended, share)) for share in _SHARES}

    def validate(self) -> float:
        return max(self.gains().values())

    def in_words(self, score: float) -> str:
        return self.gain.in_words(score)


def train_dense_form(
    model: CelfRetriever,
    training: Examples,
    validation: Examples,
    schedule: Schedule,
    seed: int,
    checkpoints: Path | None,
) -> dict[str, float]:
    """Train a `new_retriever` but for its thresholds, and return the sure gain of each step."""
    logger.info("  stage 1: weighing whole photos")
    with torch.no_grad():
        _prepare(model, training)
        inputs = HeadInputs(model)
        linear_gain = _fit_linear(inputs, training.at_most(_LINEAR_IMAGES), validation)

    logger.info("  stage 2: training the cross-attention")
    objective, folder = _AttentionObjective(inputs, training, validation), checkpoints and checkpoints / "head"
    if head_gain := train(objective, len(training), schedule, model.device, seed, folder, starting_score=0.0):
        gains = objective.gains()
        model.head.share.fill_(max(gains, key=gains.__getitem__))
    return {"linear_gain": linear_gain, "head_gain": head_gain}
