"""Why a classifier gives a photo a class. The pipeline, `predict`, the report and the app all show this one account."""

from dataclasses import dataclass

import torch

from modeling_chili.modeling_bottleneck import ChiliClassifier, Interventions


@dataclass(frozen=True)
class Reason:
    """`column` is the concept's place in the classifier; the rest is `ChiliClassifier.describe`."""

    column: int
    concept: str
    contribution: float
    score: float
    weight: float
    absent: bool
    weak: bool

    @property
    def text(self) -> str:
        return f"not {self.concept}" if self.absent else self.concept


@dataclass(frozen=True)
class Account:
    """`base_value`, the reasons' contributions and `other_concepts` sum to `logit`."""

    label: str
    probability: float
    logit: float
    base_value: float
    other_concepts: float
    reasons: list[Reason]


@torch.no_grad()
def account_for(
    model: ChiliClassifier, scores: torch.Tensor, label: int, top_k: int, overruled: Interventions | None = None
) -> Account:
    """One class of one photo, by its `top_k` largest contributions.

    Concepts that are `overruled` change the numbers but not that choice, and are listed too, so they stay in view.
    """
    columns = [column for column, _ in model.reasons(scores, label, top_k)]
    output = model.classify(scores[None], overruled)
    columns += [column for column in map(model.config.concepts.index, overruled or ()) if column not in columns]
    reasons = [Reason(column, **model.describe(output.concept_scores[0], label, column)) for column in columns]
    others = model.contributions(output.concept_scores[0], label)
    others[columns] = 0
    return Account(
        label=model.config.classes[label],
        probability=output.probabilities[0, label].item(),
        logit=output.logits[0, label].item(),
        base_value=model.base_values[label].item(),
        other_concepts=others.sum().item(),
        reasons=reasons,
    )
