"""Configuration of the CHILI model."""

from typing import TYPE_CHECKING, ClassVar

from modeling_common.configuration_base import ConceptConfig

if TYPE_CHECKING:
    # transformers fetches only the files that this one names, and saving a loaded model needs them all.
    from modeling_chili.pipeline_localization import ConceptLocalizationPipeline  # noqa: F401


class ChiliConfig(ConceptConfig):
    """`calibration` says where the head weights came from; without one, every weight is 1.

    `refinement` holds the fields of `Refinement` that were fitted with them. `tensor_shapes` names what else was
    fitted or taught, which lies with the weights. `presence_version` 1 reads every concept literally, and calls it
    present from a probability of 0.2; version 2 reads descriptions and negations, and calls it present from 0.5.
    """

    model_type = "chili"
    auto_classes: ClassVar[dict[str, str]] = {
        "AutoConfig": "configuration_chili.ChiliConfig",
        "AutoModel": "modeling_chili.ChiliModel",
        "AutoProcessor": "processing_chili.ChiliProcessor",
    }
    pipelines: ClassVar[dict[str, str]] = {"concept-localization": "pipeline_localization.ConceptLocalizationPipeline"}

    backbone_type: str = "siglip"
    text_window: int = 64
    traced_layers: int = 1
    traced_heads: int = 12
    prompt_template: str = "a photo of a {}."
    calibration: dict | None = None
    refinement: dict | None = None
    presence_version: int = 1
    tensor_shapes: dict | None = None
    taught: list | None = None
    guide: dict | None = None
    guide_bundled: bool = False
