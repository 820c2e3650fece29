"""The classifier's right and wrong answers on the test split, explained for a report."""

from collections.abc import Sequence

import torch
from numpy import ndarray
from PIL.Image import Image

from conceptlens.data import Sample
from conceptlens.data.pictures import Picture, thumbnail
from conceptlens.encoding import Scorer
from modeling_chili import ChiliClassifier
from modeling_chili.reasons import account_for
from modeling_chili.sightings import Sighting

_SHOWN, _REASONS = 4, 5


def _heatmaps(model: ChiliClassifier, scorer: Scorer, sample: Sample, columns: list[int], onto: Image) -> list[ndarray]:
    """From the cache, as far as it goes."""
    if model.config.detects:
        return Sighting(model, sample.open(), {}, scorer.encoder.views([sample])).heatmaps(columns, onto)
    grids = scorer.maps(sample, [model.config.concepts[at] for at in columns]).object_map[0]
    return [model.config.preparation.lay_over(grid, *onto.size)[0] for grid in grids]


@torch.no_grad()
def explained_answers(
    model: ChiliClassifier, test: Sequence[Sample], scorer: Scorer, pictures: bool
) -> dict[str, list[dict[str, object]]]:
    """Right answers spread over the test split, and the surest wrong ones."""
    if (config := model.config).detects:
        output = model.classify(
            model.detectors(*(part.to(model.device) for part in scorer.cues(test, config.concepts)))
        )
    else:
        output = model.classify(scorer.scores(test, config.concepts)[config.scores])
    said = [[name for name, applies in zip(config.classes, row, strict=True) if applies] for row in output.predicted]

    def explained(row: int, sample: Sample) -> dict[str, object]:
        predicted, truth = output.predicted[row], torch.tensor([name in sample.labels for name in config.classes])
        # A label given wrongly comes first, then one that was missed, then the likeliest of those given.
        priority = (predicted != truth.to(model.device)) * 4 + predicted * 2 + output.probabilities[row]
        account = account_for(model, output.concept_scores[row], int(priority.argmax()), _REASONS)
        image, columns = thumbnail(sample.open()) if pictures else None, [reason.column for reason in account.reasons]
        drawn: list[Picture | None] = [None] * len(columns)
        if image and columns:
            drawn = [Picture(image, heatmap) for heatmap in _heatmaps(model, scorer, sample, columns, image)]
        cards = list(zip(account.reasons, drawn, strict=True))
        scale = max([1e-9, *(abs(reason.contribution) for reason in account.reasons)])
        photo = {"name": sample.name, "truth": sample.labels, "predicted": said[row], "picture": image}
        return {**vars(account), **photo, "cards": cards, "scale": scale}

    is_right = [set(names) == set(sample.labels) for names, sample in zip(said, test, strict=True)]
    right = sorted((row for row, good in enumerate(is_right) if good and said[row]), key=lambda r: test[r].labels)
    wrong = sorted((row for row, good in enumerate(is_right) if not good), key=lambda r: -output.probabilities[r].max())
    chosen = {"right": right[:: max(len(right) // _SHOWN, 1)], "wrong": wrong}
    return {kind: [explained(row, test[row]) for row in rows[:_SHOWN]] for kind, rows in chosen.items()}
