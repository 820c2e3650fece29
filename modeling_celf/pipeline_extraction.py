"""The `concept-extraction` pipeline."""

from typing import Any

from modeling_celf.modeling_extractor import CelfExtractor, ScoredCaption
from modeling_common.errors import InputError
from modeling_common.pipeline_base import ConceptPipeline


class ConceptExtractionPipeline(ConceptPipeline):
    """`pipe(caption)` gives each concept's `concept`, `score` and `spans`.

    `pseudo_labels=[...]` replaces the default labeller's proposals; with several captions, give one list for each.
    """

    model: CelfExtractor

    def __call__(self, inputs: Any, pseudo_labels: Any = None, **kwargs: Any) -> Any:
        if pseudo_labels is not None and isinstance(inputs, str):
            inputs = {"caption": inputs, "pseudo_labels": pseudo_labels}
        elif pseudo_labels is not None:
            inputs = list(inputs)
            if pseudo_labels and len(pseudo_labels) != len(inputs):
                raise InputError(f"Give one list of pseudo_labels for each of the {len(inputs)} captions.")
            pairs = zip(inputs, pseudo_labels or [[]] * len(inputs), strict=True)
            inputs = [{"caption": caption, "pseudo_labels": labels} for caption, labels in pairs]
        return super().__call__(inputs, **kwargs)

    def _sanitize_parameters(self, threshold: float | None = None) -> tuple[dict, dict, dict]:
        return {}, {}, {} if threshold is None else {"threshold": threshold}

    def preprocess(self, item: Any) -> dict[str, Any]:
        return item if isinstance(item, dict) else {"caption": item}

    def _forward(self, batch: list[dict[str, Any]]) -> list[tuple[ScoredCaption, Any]]:
        scored = self.model([item["caption"] for item in batch], batch_size=len(batch))
        return [(caption, item.get("pseudo_labels")) for caption, item in zip(scored, batch, strict=True)]

    def postprocess(self, output: tuple[ScoredCaption, Any], threshold: float | None = None) -> list[dict[str, Any]]:
        return self.model.concepts(*output, threshold)
