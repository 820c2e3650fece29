"""What one round of review asks, as a page and as a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from conceptlens.bottleneck.scoring import concept_scores
from conceptlens.bottleneck.visual.crops import Spot, crop_at
from conceptlens.data import Data, Sample
from conceptlens.data.answers import Answers, answers_table
from conceptlens.data.pictures import thumbnail
from conceptlens.encoding import Scorer
from conceptlens.localization.discovery import spread
from conceptlens.localization.learning.asking import least_sure, varied
from conceptlens.localization.learning.learner import Learner
from conceptlens.messages import InputError, logger
from conceptlens.report.pages import render
from conceptlens.storage.keys import digest
from modeling_chili import ChiliClassifier
from modeling_localizer.presence import PRESENT_FROM

NOTHING_TO_ASK = 'There is nothing to ask. Name --concepts, as in "crack,dark spot", or a fitted --model.'
COUNT, MOST_PHOTOS, MOST_CONCEPTS = 40, 300, 500
_OF_A_MODEL = 30  # words to ask of, unless some are named
_TYPICAL, _DOUBTFUL, _PHOTO_SIDE = 6, 3, 384


@dataclass
class Sheet:
    """`ids` are those of the visual concepts, by label."""

    page: str
    table: str
    photos: list[str]
    concepts: list[str]
    ids: dict[str, str]


def _words(scorer: Scorer, model: ChiliClassifier | None, earlier: Sequence[Answers]) -> list[str]:
    """Those that were answered before, and then the model's: the weightiest first."""
    answered, own = [column.concept for column in earlier if not column.visual], scorer.localizer.taught
    if model is not None:
        weights = dict(zip(model.config.concepts, model.head.weight.abs().sum(0).tolist(), strict=True))
        own = sorted(model.config.words, key=lambda name: -weights[name])
    if len(own) > _OF_A_MODEL:
        logger.info("Asking of %d of the model's %d words. Name others with --concepts.", _OF_A_MODEL, len(own))
    return list(dict.fromkeys([*answered, *own[:_OF_A_MODEL]]))


def _known(
    scorer: Scorer, model: ChiliClassifier | None, samples: list[Sample], words: list[str], scores: torch.Tensor
) -> torch.Tensor:
    """The probabilities of those concepts under review that were learnt. A zero-shot doubt says little."""
    if model is not None:
        config = model.config
        asked = [at for at, name in enumerate(config.concepts) if name in words or not words]
        return scores[:, [at for at in asked if config.concepts[at] in (config.held_out or {})]]
    if not (taught := [name for name in words if name in scorer.localizer.taught]):
        return scores
    return scorer.evidence(samples, taught)[..., 0].float().exp()


def _visual_cards(
    scorer: Scorer, model: ChiliClassifier, samples: list[Sample], scores: torch.Tensor
) -> list[dict[str, Any]]:
    """Each with typical crops, and then with those of which it is least sure."""
    config, cards = model.config, []
    for column, about in enumerate(config.visual_concepts, len(config.words)):
        ranked = scores[:, column].argsort(descending=True, stable=True).tolist()
        found = ranked[: max(int((scores[:, column] >= PRESENT_FROM).sum()), 1)]
        rows = dict.fromkeys([*spread(found[: max(len(found) // 2, _TYPICAL)], _TYPICAL), *found[-_DOUBTFUL:]])
        crops = []
        for sample in (samples[row] for row in rows):
            spot = Spot.of_peak(model.patch_heat(scorer.with_dense([sample]), [column])[column])
            crops.append({"photo": sample.shown_name, "picture": crop_at(sample.open(), spot, config.preparation)})
        cards.append({**about, "shown": config.concepts[column], **model.footing(column), "crops": crops})
    return cards


def _picked(
    scorer: Scorer, samples: list[Sample], done: set[str], known: torch.Tensor, count: int, seed: int
) -> list[Sample]:
    learner = Learner.of(scorer, [replace(sample, split="train") for sample in samples])
    distinct = {sample.content_hash(): row for row, sample in enumerate(samples) if sample.name not in done}
    rows = sorted(distinct.values())
    descriptors = learner.features[rows] @ learner.axes
    chosen = least_sure(descriptors, known[rows], count, seed) if known.shape[1] else varied(descriptors, count, seed)
    return [samples[rows[at]] for at in chosen]


@torch.no_grad()
def make_sheet(
    scorer: Scorer,
    model: ChiliClassifier | None,
    data: Data,
    samples: list[Sample],
    words: list[str] | None,
    earlier: Sequence[Answers] = (),
    count: int = COUNT,
    seed: int = 0,
) -> Sheet:
    """It asks of the readable `samples`, and carries the `earlier` answers on, so that one file holds them all."""
    words = _words(scorer, model, earlier) if words is None else words
    scores = concept_scores(model, scorer, samples) if model and model.config.detects else torch.empty(len(samples), 0)
    cards = _visual_cards(scorer, model, samples, scores) if model else []
    if not words and not cards:
        raise InputError(NOTHING_TO_ASK)
    columns = {column.concept.casefold(): column for column in earlier if column.said or column.name}
    blank = [Answers(name, "") for name in words] + [Answers(card["label"], "", visual=True) for card in cards]
    asked = [columns.pop(column.concept.casefold(), column) for column in blank]
    for column, card in zip(asked[len(words) :], cards, strict=True):
        if column.id not in (None, card["id"]):
            raise InputError(f"The earlier answers are about another '{card['label']}'. Remove its column from them.")
    done = set.intersection(*(set(column.said) for column in asked[: len(words) or None]))
    picked = _picked(scorer, samples, done, _known(scorer, model, samples, words, scores), count, seed)
    every = [*asked, *columns.values()]
    answered = {name for column in every for name in column.said} - {sample.name for sample in picked}
    rows = [*picked, *(sample for sample in data if sample.name in answered)]
    state = {
        "photos": [sample.shown_name for sample in picked],
        "words": len(words),
        "columns": [
            {
                "concept": column.concept,
                "id": column.id or next((card["id"] for card in cards if card["label"] == column.concept), None),
                "name": column.name or "",
                "said": [[s.shown_name, column.said[s.name]] for s in rows if s.name in column.said],
            }
            for column in every
        ],
    }
    pictures = [thumbnail(sample.open(), _PHOTO_SIDE) for sample in picked] if words else []
    shown = {"words": words, "pictures": pictures, "cards": cards, "state": state, "key": digest(data.name, state)}
    page = render("review.html", title=data.name, skipped={}, **shown)
    concepts, ids = [column.concept for column in asked], {card["label"]: card["id"] for card in cards}
    return Sheet(page, answers_table(every, rows), [sample.shown_name for sample in picked], concepts, ids)
