"""The configuration of a model that owns a `ConceptLocalizer`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from modeling_common.backbone_loading import DEFAULT_TEMPLATE
from modeling_common.configuration_base import ConceptConfig
from modeling_common.errors import InputError
from modeling_common.limits import checked_concepts
from modeling_common.migration import FORMAT_VERSION

PLACEHOLDER = re.compile(r"\{(?:concept|name)?\}")
_CUE_WEIGHTS = {"evidence": 2, "spread": 2.5, "affinity": 3, "regions": 1, "plainness": -0.2, "peak": -0.5, "bias": -3}
_EVIDENCE_WEIGHTS = {"best_region": 3.0, "best_patches": 4.0, "bias": -7.0}
# The presence head's cues are z-scores, so these weights carry over between backbones.
_VERDICT_WEIGHTS = {
    "lead": 1.25, "best_patches": 0.42, "sharpness": 0.6, "sibling_margin": 0.6, "whole_photo": 0.44, "bias": -2.69,
}  # fmt: skip


@dataclass(frozen=True)
class Refinement:
    """What calibration fits beside the head weights. The defaults were chosen for SigLIP B/16 on COCO's train split."""

    neutral: list[float] | None = None
    cue_weights: dict[str, float] = field(default_factory=_CUE_WEIGHTS.copy)
    mask_share: float = 0.35  # of the heatmap's peak
    presence_weights: dict[str, float] = field(default_factory=_EVIDENCE_WEIGHTS.copy)  # of the evidence
    verdict_weights: dict[str, float] = field(default_factory=_VERDICT_WEIGHTS.copy)  # of the presence head
    # The fitted probability that is reported as a half. The fit holds where one concept in twenty is there, and
    # users ask for likelier ones.
    present_from: float = 0.2


class LocalizerConfig(ConceptConfig):
    """`calibration` says where the head weights came from; without one, every weight is 1.

    `refinement` holds the fields of `Refinement` that were fitted with them, and `tensor_shapes` names the localizer's
    further weights. `guide` pins the patch encoder on which anything was learnt, such as the `taught` names, and
    `taught_accuracy` holds their held-out accuracy. `built_in_words` are the lines of the taxonomy whose embeddings
    the model holds.
    """

    format_version: int = FORMAT_VERSION
    traced_layers: int = 1
    traced_heads: int = 12
    prompt_template: str = DEFAULT_TEMPLATE
    calibration: dict | None = None
    refinement: dict | None = None
    tensor_shapes: dict | None = None
    built_in_words: list | None = None
    taught: list | None = None
    taught_accuracy: dict | None = None
    guide: dict | None = None
    guide_bundled: bool = False

    @property
    def fitted(self) -> Refinement:
        return Refinement(**(self.refinement or {}))

    @property
    def calibration_note(self) -> str:
        """What "object" and "context" mean for this model, in a sentence for users."""
        if not self.calibration:
            return (
                f"There are no head weights for '{self.backbone_name}' with resize='{self.resize}', "
                "so only the median filter is applied and context is 0. "
                "Make weights with `conceptlens calibrate`, which needs no data."
            )
        note = "The head weights were calibrated on {data} ({pairs} masks in {images} photos, α = {alpha:g})."
        if not self.built_in_words:
            note += " It holds no built-in words, so the presence probability is a rough guess."
        return note.format_map(self.calibration)

    def prompts(self, concepts: str | Iterable[str] | None, template: str | None = None) -> list[str]:
        template = self.prompt_template if template is None else template
        pieces = PLACEHOLDER.split(template)
        if len(pieces) == 1:
            raise InputError(f"The prompt template {template!r} needs a {{}} for the concept, as in 'a photo of {{}}'.")
        return [concept.strip().join(pieces) for concept in checked_concepts(concepts)]
