"""The `concept-retrieval` pipeline."""

from typing import Any

import torch

from modeling_celf.modeling_retriever import CelfRetriever
from modeling_common.errors import InputError
from modeling_common.pipeline_base import ImagePipeline


class ConceptRetrievalPipeline(ImagePipeline):
    """`pipe(image)` gives every vocabulary entry's `concept`, `score` and `present`, best first.

    `top_k` keeps the first few. `heatmaps=True` adds the attention as a `heatmap` of the image's size.
    """

    model: CelfRetriever

    def _sanitize_parameters(self, top_k: int | None = None, heatmaps: bool | None = None) -> tuple[dict, dict, dict]:
        if top_k is not None and top_k < 1:
            raise InputError(f"top_k must be 1 or more, not {top_k}.")
        after = {"top_k": top_k, "heatmaps": heatmaps}
        return {}, {}, {name: value for name, value in after.items() if value is not None}

    def _forward(self, batch: list[dict[str, Any]]) -> list[dict[str, Any]]:
        output = self.model(torch.stack([item["pixels"] for item in batch]))
        return [
            {"size": item["image"].size, **{k: v[row] for k, v in output.items()}} for row, item in enumerate(batch)
        ]

    def postprocess(self, output: dict[str, Any], top_k: int | None = None, heatmaps: bool = False) -> list[dict]:
        names, scores, present = self.model.config.concepts, output["scores"].tolist(), output["present"].tolist()
        results = []
        for index in output["logits"].argsort(descending=True, stable=True)[:top_k].tolist():
            result = {"concept": names[index], "score": scores[index], "present": present[index]}
            if heatmaps:
                result["heatmap"], _ = self.model.config.preparation.lay_over(
                    output["attention"][index], *output["size"]
                )
            results.append(result)
        return results
