"""Training the extractor: α · contrastive loss + β · keyphrase loss (CELF, section 5.1.2 and appendix E.1)."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from conceptlens.celf.labelling.refinement import phrase_statistics, ungrounded_phrases, word_use
from conceptlens.celf.training.gain import best_possible_gain, gain_over_labeller
from conceptlens.celf.training.loop import Objective, Schedule, train
from conceptlens.celf.training.tuning import LORA_RANK, ImageEncoder, contrastive_loss, trainable_copy, tuning
from conceptlens.celf.vocabulary.building import is_blocked
from conceptlens.data import Sample
from conceptlens.encoding import Encoder
from conceptlens.english import english_lexicon
from conceptlens.messages import InputError, logger
from modeling_celf import CelfExtractor
from modeling_celf.alignment import locate_all
from modeling_celf.modeling_extractor import ScoredCaption
from modeling_celf.windows import Window, word_attention
from modeling_celf.word_graph import is_content
from modeling_celf.words import Phrase, Word, split_words, with_plurals
from modeling_common.backbone import Backbone

_GROUNDING_IMAGES = 4000
_OVERRULED_SHARE = 0.01
_LOWEST_WORD_BAR, _HIGHEST_BAR = 0.4, 0.6  # the paper's; and a few easy captions must not raise it further


@dataclass(frozen=True)
class ExtractorRecipe:
    """The extractor's hyperparameters under one preset."""

    schedule: Schedule
    contrastive_weight: float = 1.0
    keyphrase_weights: tuple[float, ...] = (3.0,) * 9 + (1.5,)  # β by epoch; the last one holds from then on
    validation_captions: int | None = None
    full: bool = False
    registers: int = 0

    @property
    def may_skip(self) -> bool:
        """Whoever asks for full tuning or registers wants it trained."""
        return self.schedule.stops_if_futile and not (self.full or self.registers)


PRESETS = {
    # The paper names no number of registers. Four is that of its source, Darcet et al.
    "paper": ExtractorRecipe(Schedule(64, 1e-5, epochs=10, min_learning_rate=1e-7), full=True, registers=4),
    "quick": ExtractorRecipe(
        Schedule(8, 2e-3, epochs=10, max_steps=120, warmup_share=0.05, check_every=40, stops_if_futile=True),
        contrastive_weight=0.1,
        validation_captions=48,
    ),
    "trial": ExtractorRecipe(
        Schedule(8, 2e-3, epochs=10, max_steps=40, warmup_share=0.05, check_every=40, stops_if_futile=True),
        contrastive_weight=0.1,
        validation_captions=24,
    ),
}


@dataclass
class LabelledCaption:
    """A caption with its pseudo-labels."""

    sample: Sample
    text: str
    words: list[Word]
    phrases: list[Phrase]
    labelled: bool  # False where the labeller gave nothing, which says nothing about the words


@dataclass
class _Example:
    """One window of a caption, as the extractor trains on it."""

    caption: LabelledCaption
    window: Window
    targets: torch.Tensor  # for each word of the window: 1, 0, or -1 where either will do


def labelled_captions(
    pairs: Sequence[tuple[Sample, str]], labels: Sequence[Sequence[str]], region_words: Sequence[str]
) -> list[LabelledCaption]:
    located = partial(locate_all, region_words=with_plurals(region_words), lexicon=english_lexicon())
    return [
        LabelledCaption(sample, text, words := split_words(text), located(phrases, words), bool(phrases))
        for (sample, text), phrases in zip(pairs, labels, strict=True)
    ]


def _examples(model: CelfExtractor, captions: Sequence[LabelledCaption]) -> list[_Example]:
    regions, examples = with_plurals(model.config.region_words), []
    for caption in captions:
        marked = {position for phrase in caption.phrases for position in phrase.words}
        content = {position for position in marked if is_content(caption.words[position], regions)}
        for window in model.cutter(caption.words):
            targets = [1.0 if i in content else -1.0 if i in marked else 0.0 for i in window.positions]
            usable = caption.labelled and 1.0 in targets  # min-max always makes some word 1
            examples.append(_Example(caption, window, torch.tensor(targets if usable else [-1.0] * len(targets))))
    return examples


class _ExtractorObjective(Objective):
    """The extractor's contrastive and keyphrase losses."""

    def __init__(
        self,
        backbone: Backbone,
        recipe: ExtractorRecipe,
        examples: list[_Example],
        held_out: list[_Example],
        images: ImageEncoder | dict[str, torch.Tensor] | None,
        helps: Callable[[], bool],
    ) -> None:
        super().__init__()
        self.helps = helps
        self.backbone, self.recipe, self.examples, self.held_out = backbone, recipe, examples, held_out
        self.images = images  # a dictionary holds fixed embeddings by sample name
        self.beta = recipe.keyphrase_weights[0]
        self.numbers = {
            name: n for n, name in enumerate(dict.fromkeys(e.caption.sample.name for e in examples + held_out))
        }

    def begin_epoch(self, epoch: int) -> None:
        self.beta = self.recipe.keyphrase_weights[min(epoch, len(self.recipe.keyphrase_weights) - 1)]

    def _loss(self, batch: list[_Example], beta: float) -> torch.Tensor:
        attentions, texts = word_attention(self.backbone, [example.window for example in batch])
        losses = []
        for example, attention in zip(batch, attentions, strict=True):
            targets = example.targets.to(texts.device)
            # Min-max puts one word at exactly 0 and one at 1, where the loss would be infinite.
            scores = 0.01 + 0.98 * attention.min_max()
            with torch.autocast(scores.device.type, enabled=False):  # CUDA's refuses this loss
                each = nn.functional.binary_cross_entropy(scores.float(), targets.clamp(min=0), reduction="none")
            losses.append((each * (targets >= 0)).sum() / (targets >= 0).sum().clamp(min=1))
        loss = beta * torch.stack(losses).mean()
        if self.images is None:
            return loss
        samples = [example.caption.sample for example in batch]
        if isinstance(self.images, dict):
            images = torch.stack([self.images[sample.name] for sample in samples]).to(texts.device)
        else:
            images = self.backbone.pool(self.images(samples))
        scale = self.backbone.model.logit_scale.float().exp()
        keys = [self.numbers[sample.name] for sample in samples]
        return loss + self.recipe.contrastive_weight * contrastive_loss(images, texts, scale, keys)

    def loss(self, examples: list[int]) -> torch.Tensor:
        return self._loss([self.examples[index] for index in examples], self.beta)

    def is_futile(self) -> bool:
        return not self.helps()

    def validate(self) -> float:
        size, beta = self.recipe.schedule.batch_size, self.recipe.keyphrase_weights[0]
        batches = [self.held_out[start : start + size] for start in range(0, len(self.held_out), size)]
        return -sum(float(self._loss(batch, beta)) * len(batch) for batch in batches) / len(self.held_out)

    def in_words(self, score: float) -> str:
        return f"loss {-score:.3f} on held-out captions; lower is better"


def _drop_ungrounded(
    training: list[LabelledCaption], validation: list[LabelledCaption], embeddings: dict[str, torch.Tensor]
) -> list[str]:
    phrases_of: dict[str, set[str]] = defaultdict(set)
    for caption in training:
        if caption.labelled and caption.sample.name in embeddings:
            phrases_of[caption.sample.name] |= {phrase.text for phrase in caption.phrases}
    if not phrases_of:
        return []
    dropped = ungrounded_phrases(
        torch.stack([embeddings[name] for name in phrases_of]).numpy(), list(phrases_of.values())
    )
    for caption in training + validation:
        caption.phrases = [phrase for phrase in caption.phrases if phrase.text not in dropped]
    return dropped


def _strictest_bar(scores: list[float]) -> float:
    return min(float(torch.tensor(scores or [0.0]).quantile(_OVERRULED_SHARE)), _HIGHEST_BAR)


def _set_thresholds(model: CelfExtractor, validation: Sequence[LabelledCaption], scored: list[ScoredCaption]) -> None:
    """As high as nearly all validation pseudo-labels clear, since filler in unseen wordings scores in between."""
    regions = with_plurals(model.config.region_words)
    labels = [(own, phrase) for caption, own in zip(validation, scored, strict=True) for phrase in caption.phrases]
    words = [own.scores[at] for own, phrase in labels for at in phrase.words if is_content(own.words[at], regions)]
    model.config.label_threshold = _strictest_bar([own.score_of(phrase, regions) for own, phrase in labels])
    model.config.threshold = max(_strictest_bar(words), _LOWEST_WORD_BAR)


def train_extractor(
    backbone: Backbone,
    training: list[LabelledCaption],
    validation: list[LabelledCaption],
    region_words: Sequence[str],
    recipe: ExtractorRecipe,
    *,
    min_images: int = 2,
    blocklist: Sequence[str] = (),
    batch_size: int = 8,
    seed: int = 0,
    checkpoints: Path | None = None,
) -> tuple[CelfExtractor, dict[str, Any]]:
    """The extractor, and facts about its training. Captions without images train by the keyphrase loss alone."""
    if not any(caption.phrases for caption in training):
        raise InputError("The labeller found no concept in the training captions. Try another --labeller.")
    torch.manual_seed(seed)
    draw = random.Random(seed)
    targets = [f"text.{layer}.{name}" for layer in range(backbone.text_depth) for name in ("q_proj", "k_proj")]
    model = CelfExtractor.from_backbone(
        trainable_copy(backbone) if recipe.full else backbone,
        region_words=list(region_words),
        lora_targets=[] if recipe.full else targets,
        lora_rank=LORA_RANK,
        fine_tuned=recipe.full,
    )
    validation = [caption for caption in validation if caption.phrases] or [c for c in training if c.phrases]
    validation = draw.sample(validation, min(len(validation), recipe.validation_captions or len(validation)))
    # A capped run sees only so many captions, and only their images need encoding.
    budget = min(len(training), recipe.schedule.steps(len(training)) * recipe.schedule.batch_size)
    shuffled = draw.sample(training, len(training))
    chosen = sorted(shuffled, key=lambda caption: not caption.labelled)[:budget]

    proposed = [list(dict.fromkeys(phrase.text for phrase in caption.phrases)) for caption in validation]
    images: ImageEncoder | dict[str, torch.Tensor] | None = None
    dropped: list[str] = []
    if all(caption.sample.source is not None for caption in training):
        encoder = Encoder(backbone, batch_size=batch_size)
        samples = {c.sample.name: c.sample for c in (*chosen, *validation, *shuffled[:_GROUNDING_IMAGES])}
        images = dict(zip(samples, encoder.embeddings(list(samples.values())), strict=True))
        if dropped := _drop_ungrounded(training, validation, images):
            logger.info("  not visible in the images, so not concepts: %s", ", ".join(dropped))
        if recipe.full or recipe.registers:
            images = ImageEncoder(model.backbone, encoder, from_pixels=True, registers=recipe.registers)

    model.config.ungrounded_phrases = [phrase for phrase in dropped if not is_blocked(phrase, blocklist)]
    model.lexicon = english_lexicon()
    found_phrases = [
        (caption.sample.name, caption.words, [p for p in caption.phrases if not is_blocked(p.text, blocklist)])
        for caption in training
    ]
    model.statistics = phrase_statistics(found_phrases, region_words, min_images)
    model.word_use = word_use(found_phrases, region_words, min_images, blocklist)

    references = [next(c.concepts for c in each.sample.captions if c.text == each.text) for each in validation]

    def gain() -> dict[str, Any]:
        scored = model([caption.text for caption in validation])
        _set_thresholds(model, validation, scored)
        return gain_over_labeller(model, scored, proposed, references)

    gained = best_possible_gain(model, [caption.words for caption in validation], proposed, references)
    model.config.results, loss = {"training captions": len(training)}, None
    if gained["helps"] or not recipe.may_skip:
        examples, held_out = _examples(model, chosen), _examples(model, validation)
        with tuning(model.backbone, model.updates, recipe.full):
            objective = _ExtractorObjective(model.backbone, recipe, examples, held_out, images, lambda: gain()["helps"])
            loss = -train(objective, len(examples), recipe.schedule, backbone.device, seed, checkpoints)
        model.config.results["validation loss"] = round(loss, 4)
        gained = gain()
    else:
        model.config.training_skipped = True
        logger.info("  The labeller leaves it nothing to learn, so it is not trained.")
    if not gained["helps"]:  # so it has no right to overrule the labeller
        model.config.label_threshold, model.config.new_word_threshold = 0.0, 1.0
    return model.eval(), {"validation_loss": loss, "ungrounded_phrases": dropped, "gain": gained}
