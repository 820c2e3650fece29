"""The classifier's right and wrong answers on the test split, explained for a report."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image

from conceptlens.bottleneck.scoring import classified
from conceptlens.data import Sample
from conceptlens.data.pictures import Picture, thumbnail
from conceptlens.encoding import Scorer
from conceptlens.measures.classification import label_matrix, unknown_matrix
from conceptlens.storage.keys import digest
from modeling_chili import ChiliClassifier
from modeling_chili.attribution import SURE_FROM, attribute
from modeling_localizer.image_features import ImageFeatures

Examples = dict[str, list[list[int]]]  # of right and wrong answers, each a test photo's row and the class to explain
_SHOWN, _CLASSES, _REASONS = 4, 30, 5


def choose_examples(model: ChiliClassifier, test: Sequence[Sample], scores: torch.Tensor) -> Examples:
    """A right answer of middling confidence for each class, and the surest wrong ones."""
    classes, output = model.config.classes, model.classify(scores)
    predicted, probabilities = output.predicted.cpu(), output.probabilities.cpu()
    truth = torch.from_numpy(label_matrix(test, classes)) > 0
    is_right = ((predicted == truth) | torch.from_numpy(unknown_matrix(test, classes))).all(1)
    is_right &= torch.tensor([set(sample.labels) <= set(classes) for sample in test])
    right, each = [], -(-_SHOWN // len(classes))
    for label in range(min(len(classes), _CLASSES)):
        by_confidence = probabilities[:, label].argsort(stable=True)
        rows = by_confidence[(is_right & predicted[:, label])[by_confidence]].tolist()
        right += [[row, label] for row in rows[max(len(rows) - each + 1, 0) // 2 :][:each]]
    # A label given wrongly comes first, then one that was missed, then the likeliest of those given.
    priority = (predicted != truth) * 4 + predicted * 2 + probabilities
    surest = probabilities.amax(1).argsort(descending=True, stable=True)
    wrong = [[row, int(priority[row].argmax())] for row in surest[~is_right[surest]][:_SHOWN].tolist()]
    return {"right": right, "wrong": wrong}


def _pictures(
    model: ChiliClassifier,
    scorer: Scorer,
    sample: Sample,
    features: ImageFeatures,
    columns: list[int],
    small: Image.Image,
) -> list[Picture]:
    """A word's map takes further encodings and does not depend on what was fitted, so it is cached."""
    image, own = sample.open(), list(model.patch_heat(features, columns))
    drawings = dict(zip(own, model.heatmaps(image, features, own, small), strict=True))
    if named := [column for column in columns if column not in drawings]:
        method, concepts = model.map_method, model.concepts

        def compute(rows: list[int]) -> list[torch.Tensor]:
            return list(map(method.compact, method.maps(image, features, concepts.select([named[at] for at in rows]))))

        kind = f"reason {method.name} {digest(scorer.model_identity, method.load(), sample.content_hash())}"
        keys = [f"{concepts.names[at]} at {concepts.anchors.get(concepts.names[at])}" for at in named]
        drawings |= zip(named, method.draw(scorer.encoder.cached(kind, keys, compute), small), strict=True)
    return [Picture(small, *drawings[column]) for column in columns]


@torch.no_grad()
def explained_answers(
    model: ChiliClassifier, test: Sequence[Sample], chosen: Examples, scorer: Scorer, pictures: bool
) -> dict[str, list[dict[str, Any]]]:
    classes = model.config.classes

    def explained(row: int, label: int) -> dict[str, Any]:
        sample = test[row]
        features, output = classified(model, scorer, [sample])
        said = [name for name, applies in zip(classes, output.predicted[0], strict=True) if applies]
        attribution = attribute(model, output.concept_scores[0], label, _REASONS)
        image, columns = (
            thumbnail(sample.preview()) if pictures else None,
            [each.column for each in attribution.reasons],
        )
        drawn = _pictures(model, scorer, sample, features, columns, image) if image else [None] * len(columns)
        cards = list(zip(attribution.reasons, drawn, strict=True))
        photo = {"name": sample.shown_name, "truth": sample.labels, "predicted": said, "picture": image}
        missed = [at for at, name in enumerate(classes) if name in sample.labels and name not in said and at != label]
        lost = [attribute(model, output.concept_scores[0], at, _REASONS) for at in missed[:_SHOWN]]
        return {
            **vars(attribution),
            **photo,
            "cards": cards,
            "sure": attribution.probability >= SURE_FROM,
            "lost": lost,
        }

    return {kind: [explained(row, label) for row, label in rows] for kind, rows in chosen.items()}
