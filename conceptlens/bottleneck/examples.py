"""The classifier's right and wrong answers on the test split, explained for a report."""

from collections.abc import Sequence

import torch

from conceptlens.data import Sample
from conceptlens.data.pictures import Picture, thumbnail
from conceptlens.encoding import Scorer
from modeling_chili import ChiliClassifier
from modeling_chili.attribution import attribute

_SHOWN, _CLASSES, _REASONS = 4, 30, 5


@torch.no_grad()
def explained_answers(
    model: ChiliClassifier, test: Sequence[Sample], scorer: Scorer, pictures: bool
) -> dict[str, list[dict[str, object]]]:
    """A right answer of middling confidence for each class, and the surest wrong ones."""
    config = model.config
    if config.detects:
        inputs = (part.to(model.device) for part in scorer.detector_inputs(test, config.concepts))
        output = model.classify(model.detectors(*inputs))
    else:
        output = model.classify(scorer.scores(test, config.concepts)[config.scores])
    said = [[name for name, applies in zip(config.classes, row, strict=True) if applies] for row in output.predicted]

    def explained(row: int, label: int | None = None) -> dict[str, object]:
        sample, scores = test[row], output.concept_scores[row]
        predicted, truth = output.predicted[row], torch.tensor([name in sample.labels for name in config.classes])
        # A label given wrongly comes first, then one that was missed, then the likeliest of those given.
        priority = (predicted != truth.to(model.device)) * 4 + predicted * 2 + output.probabilities[row]
        attribution = attribute(model, scores, int(priority.argmax()) if label is None else label, _REASONS)
        image = thumbnail(sample.open()) if pictures else None
        columns = [reason.column for reason in attribution.reasons]
        drawn: list[Picture | None] = [None] * len(columns)
        if image and columns:
            drawings = model.heatmaps(sample.open(), scorer.encoder.whole([sample]), columns, image)
            drawn = [Picture(image, heatmap) for heatmap, _ in drawings]
        cards = list(zip(attribution.reasons, drawn, strict=True))
        scale = max([1e-9, *(abs(reason.contribution) for reason in attribution.reasons)])
        photo = {"name": sample.shown_name, "truth": sample.labels, "predicted": said[row], "picture": image}
        missed = (truth.to(model.device) & ~predicted).nonzero().flatten().tolist()
        lost = [attribute(model, scores, at, _REASONS) for at in missed if config.classes[at] != attribution.label]
        return {**vars(attribution), **photo, "cards": cards, "scale": scale, "lost": lost[:_SHOWN]}

    is_right = [
        set(names) - set(sample.unknown_labels) == set(sample.labels) for names, sample in zip(said, test, strict=True)
    ]
    right, each = [], -(-_SHOWN // len(config.classes))
    for label, name in enumerate(config.classes[:_CLASSES]):
        by_confidence = output.probabilities[:, label].argsort(stable=True).tolist()
        rows = [row for row in by_confidence if is_right[row] and name in said[row]]
        right += [explained(row, label) for row in rows[max(len(rows) - each + 1, 0) // 2 :][:each]]
    wrong = sorted((row for row, good in enumerate(is_right) if not good), key=lambda r: -output.probabilities[r].max())
    return {"right": right, "wrong": [explained(row) for row in wrong[:_SHOWN]]}
