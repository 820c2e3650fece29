"""Why a classifier gives a photo a class. The pipeline, `predict`, the report and the app all show this."""

from dataclasses import dataclass

import torch

from modeling_chili.modeling_bottleneck import ChiliClassifier, Interventions, largest
from modeling_localizer.presence import PRESENT_FROM, UNSURE_FROM

SURE_FROM = 0.9  # for a class this likely, what is `missing` is mostly an alternative to what was found
_OFTEN = 0.25  # a concept is missed only if the class's photos have it this often


@dataclass(frozen=True)
class Reason:
    """`column` is the concept's place in the classifier; the rest is `ChiliClassifier.describe`."""

    column: int
    concept: str
    contribution: float
    score: float
    probability: float | None
    weight: float
    absent: bool
    weak: bool | None
    unchecked: bool
    footing: str
    held_out_accuracy: float | None

    @property
    def text(self) -> str:
        return f"not {self.concept}" if self.absent else self.concept


@dataclass(frozen=True)
class Attribution:
    """`base_value`, the reasons' contributions and `other_concepts` sum to `logit`.

    With detectors, `unsure` are concepts that speak for the class and may be there, `missing` those that the class
    rests on and the photo lacks, and `against` those that the photo has and that do more for the `runner_up`. Their
    contributions are part of `other_concepts`.
    """

    label: str
    probability: float
    logit: float
    base_value: float
    other_concepts: float
    reasons: list[Reason]
    unsure: list[Reason]
    missing: list[Reason]
    against: list[Reason]
    runner_up: str | None


@torch.no_grad()
def attribute(
    model: ChiliClassifier, scores: torch.Tensor, label: int, top_k: int, overruled: Interventions | None = None
) -> Attribution:
    """One class of one photo, by its `top_k` largest contributions.

    Concepts that are `overruled` change the numbers but not that choice, and are listed too, so they stay in view.
    """
    config, output = model.config, model.classify(scores[None], overruled)
    columns = [column for column, _ in model.reasons(scores, label, top_k)]
    columns += [column for column in map(config.concepts.index, overruled or ()) if column not in columns]
    scores, logits = output.concept_scores[0], output.logits[0]
    others = model.contributions(scores, label)
    runner_up, margins = None, others
    if not config.multi_label:
        runner_up = next(row for row in logits.topk(2).indices.tolist() if row != label)
        margins = others - model.contributions(scores, runner_up)
    unlisted = torch.full_like(scores, config.detects, dtype=torch.bool)
    unlisted[columns], others[columns] = False, 0
    found = scores >= PRESENT_FROM
    may_be = unlisted & ~found & (scores >= UNSURE_FROM) & model.speaks_for(scores, label)
    perhaps = model.consistent(scores, may_be | ~unlisted) & may_be
    usual = model.score_mean + model.class_lifts[0, label]
    shortfalls = model.head.weight[label].clamp(min=0) * (scores - usual)

    def described(chosen: list[int]) -> list[Reason]:
        return [Reason(column, **model.describe(scores, label, column)) for column in chosen]

    def lowest(values: torch.Tensor, eligible: torch.Tensor) -> list[Reason]:
        return described([column for column, _ in largest(-values, eligible & (values < 0), top_k)])

    return Attribution(
        label=config.classes[label],
        probability=output.probabilities[0, label].item(),
        logit=logits[label].item(),
        base_value=model.base_values[label].item(),
        other_concepts=others.sum().item(),
        reasons=described(columns),
        unsure=lowest(-others, perhaps),
        missing=lowest(shortfalls, unlisted & ~found & ~may_be & (usual >= _OFTEN)),
        against=lowest(margins, unlisted & found & (scores > model.score_mean)),
        runner_up=None if runner_up is None else config.classes[runner_up],
    )
