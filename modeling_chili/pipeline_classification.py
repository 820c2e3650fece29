"""The `concept-classification` pipeline."""

from dataclasses import asdict
from typing import Any

import torch

from modeling_chili.attribution import Reason, attribute
from modeling_chili.modeling_bottleneck import ChiliClassifier, Interventions, position_of
from modeling_common.errors import InputError
from modeling_common.pipeline_base import ImagePipeline


def _listed(reasons: list[Reason]) -> list[dict[str, Any]]:
    return [{name: value for name, value in asdict(reason).items() if name != "column"} for reason in reasons]


class ConceptClassificationPipeline(ImagePipeline):
    """`pipe(image)` gives the likeliest `label`, its probability as `score`, and the `concepts` that speak for it.

    `base_value`, the listed contributions and `other_concepts` sum to `logit`. `labels` are all that apply, and
    `probabilities` covers every class. `top_k` is the number of concepts, `label` explains another class,
    `interventions` is as in `ChiliClassifier.classify`, and `heatmaps=False` leaves the maps out. `unsure`,
    `missing` and `against` are as in `Attribution`, `rival` is its `runner_up`, and `unfamiliar` marks a photo
    unlike the training photos.
    """

    model: ChiliClassifier

    def _sanitize_parameters(
        self,
        top_k: int | None = None,
        label: str | None = None,
        interventions: Interventions | None = None,
        heatmaps: bool | None = None,
    ) -> tuple[dict, dict, dict]:
        if top_k is not None and top_k < 1:
            raise InputError(f"top_k must be 1 or more, not {top_k}.")
        row = None if label is None else position_of(label, self.model.config.classes, "class")
        after = {"top_k": top_k, "row": row, "heatmaps": heatmaps}
        during = {} if interventions is None else {"interventions": interventions}
        return {}, during, {name: value for name, value in after.items() if value is not None}

    def _forward(self, batch: list[dict[str, Any]], interventions: Interventions | None = None) -> list[dict[str, Any]]:
        features = self.model.localizer.encode_images(torch.stack([item["pixels"] for item in batch]))
        output = self.model.classify_images(features, interventions=interventions)
        return [
            {"image": item["image"], "features": features[row], **{name: output[name][row] for name in output}}
            for row, item in enumerate(batch)
        ]

    @torch.no_grad()
    def postprocess(
        self, output: dict[str, Any], top_k: int = 5, row: int | None = None, heatmaps: bool = True
    ) -> dict[str, Any]:
        config = self.model.config
        row = int(output["logits"].argmax()) if row is None else row
        attribution = attribute(self.model, output["concept_scores"].to(self.model.device), row, top_k)
        concepts = _listed(attribution.reasons)
        if heatmaps:
            columns = [reason.column for reason in attribution.reasons]
            drawings = self.model.heatmaps(output["image"], output["features"], columns)
            concepts = [{**each, "heatmap": heatmap} for each, (heatmap, _) in zip(concepts, drawings, strict=True)]
        return {
            "label": attribution.label,
            "score": output["probabilities"][row].item(),
            "unfamiliar": bool(output["unfamiliar"]),
            "concepts": concepts,
            "unsure": _listed(attribution.unsure),
            "missing": _listed(attribution.missing),
            "against": _listed(attribution.against),
            "rival": attribution.runner_up,
            "logit": attribution.logit,
            "base_value": attribution.base_value,
            "other_concepts": attribution.other_concepts,
            "labels": [name for name, applies in zip(config.classes, output["predicted"], strict=True) if applies],
            "probabilities": dict(zip(config.classes, output["probabilities"].tolist(), strict=True)),
        }
