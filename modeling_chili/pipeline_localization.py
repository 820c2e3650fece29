"""The `concept-localization` pipeline."""

import warnings
from functools import lru_cache
from typing import Any

import torch

from modeling_chili.decomposition import EncodedConcepts
from modeling_chili.modeling_chili import PARTS, ChiliModel, map_of
from modeling_chili.processing_chili import checked_concepts
from modeling_common.pipeline_base import ImagePipeline


class ConceptLocalizationPipeline(ImagePipeline):
    """`pipe(image, concepts=["beak", "wing"], method="refined")` gives one dictionary per concept.

    `template` overrides the model's prompt. `heatmaps=False` leaves out `heatmap` and `mask`, which have the image's
    size and dominate memory with many concepts.
    """

    model: ChiliModel

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        model = self.model
        if not model.config.calibration:
            warnings.warn(model.calibration_note, stacklevel=2)

        @lru_cache(maxsize=2)
        def encode(prompts: tuple[str, ...], device: torch.device, dtype: torch.dtype) -> EncodedConcepts:
            return model.fold(model.embed_prompts(list(prompts)))

        self._encode = encode

    def __call__(self, inputs: Any, concepts: Any = None, **kwargs: Any) -> Any:
        return super().__call__(inputs, concepts=concepts, **kwargs)

    def _sanitize_parameters(
        self, concepts: Any = None, method: str | None = None, template: str | None = None, heatmaps: bool | None = None
    ) -> tuple[dict, dict, dict]:
        if method is not None:
            map_of(method)
        during = {
            "concepts": None if concepts is None else checked_concepts(concepts),
            "method": method,
            "template": template,
        }
        after = {} if heatmaps is None else {"heatmaps": heatmaps}
        return {}, {name: value for name, value in during.items() if value is not None}, after

    def _forward(
        self, batch: list[dict], concepts: list[str] | None = None, method: str = "refined", template: str | None = None
    ) -> list[dict]:
        prompts = self.model.processor.prompts(concepts, template)
        encoded = self._encode(tuple(prompts), self.model.device, self.model.dtype)
        output = self.model(torch.stack([item["pixels"] for item in batch]), concepts=encoded)
        numbers = {name: output[name].tolist() for name in (*PARTS, "probability", "present")}
        results = []
        for row, item in enumerate(batch):
            found = [
                {"concept": concept, "prompt": prompt, **{name: rows[row][column] for name, rows in numbers.items()}}
                for column, (concept, prompt) in enumerate(zip(concepts or [], prompts, strict=True))
            ]
            results.append(
                {"found": found, "maps": output[map_of(method)][row], "image": item["image"], "method": method}
            )
        return results

    def postprocess(self, output: dict[str, Any], heatmaps: bool = True) -> list[dict[str, Any]]:
        if heatmaps:
            drawings = self.model.draw_all(output["maps"], output["image"], output["method"])
            for result, drawing in zip(output["found"], drawings, strict=True):
                result["heatmap"], result["mask"] = drawing
        return output["found"]
