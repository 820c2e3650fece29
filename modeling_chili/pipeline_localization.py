"""The `concept-localization` pipeline."""

import warnings
from functools import lru_cache
from typing import Any

import torch

from modeling_chili.decomposition import EncodedConcepts
from modeling_chili.modeling_chili import PARTS, ChiliModel
from modeling_common.limits import checked_concepts
from modeling_common.pipeline_base import ImagePipeline
from modeling_localizer.footing import footings
from modeling_localizer.map_methods import checked_method


class ConceptLocalizationPipeline(ImagePipeline):
    """`pipe(image, concepts=["beak", "wing"])` gives one dictionary per concept.

    `method` names the heatmaps, by default "sharp". `template` overrides the model's prompt. `heatmaps=False` leaves
    out `heatmap` and `mask`, which have the image's size and dominate memory with many concepts. An absent concept's
    mask is empty.
    """

    model: ChiliModel

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        model = self.model
        if not model.config.calibration:
            warnings.warn(model.config.calibration_note, stacklevel=2)

        @lru_cache(maxsize=2)
        def encode(concepts: tuple[str, ...], template: str, *_placement: object) -> EncodedConcepts:
            return model.encode_concepts(concepts, template)

        self._encode = encode

    def __call__(self, inputs: Any, concepts: Any = None, **kwargs: Any) -> Any:
        return super().__call__(inputs, concepts=concepts, **kwargs)

    def _sanitize_parameters(
        self, concepts: Any = None, method: str | None = None, template: str | None = None, heatmaps: bool | None = None
    ) -> tuple[dict, dict, dict]:
        if method is not None:
            checked_method(method)
        during = {
            "concepts": None if concepts is None else checked_concepts(concepts),
            "method": method,
            "template": template,
            "heatmaps": heatmaps,
        }
        return {}, {name: value for name, value in during.items() if value is not None}, {}

    def _forward(
        self,
        batch: list[dict],
        concepts: list[str] | None = None,
        method: str | None = None,
        template: str | None = None,
        heatmaps: bool = True,
    ) -> list[dict]:
        model, names = self.model, checked_concepts(concepts)
        template = model.config.prompt_template if template is None else template
        prompts = model.config.prompts(names, template)
        encoded = self._encode(tuple(names), template, model.device, model.dtype)
        features = model.encode_images(torch.stack([item["pixels"] for item in batch]))
        output = model.score(features, encoded)
        numbers = {name: output[name].tolist() for name in (*PARTS, "probability", "present")}
        reasons, grounds, results = output.reason.tolist(), footings(encoded, model.config), []
        for row, item in enumerate(batch):
            found = []
            for column, (concept, prompt) in enumerate(zip(names, prompts, strict=True)):
                own = {name: rows[row][column] for name, rows in numbers.items()}
                said = model.localizer.finding(own["probability"], reasons[row][column])
                found.append({"concept": concept, "prompt": prompt, **own, **said, **grounds[column]})
            drawings = model.localizer.heatmaps(item["image"], features[row], encoded, method) if heatmaps else ()
            for result, (heatmap, mask) in zip(found, drawings, strict=False):
                result["heatmap"], result["mask"] = heatmap, mask & (not model.localizer.rules_out(result["verdict"]))
            results.append({"found": found})
        return results

    def postprocess(self, output: dict[str, Any]) -> list[dict[str, Any]]:
        return output["found"]
