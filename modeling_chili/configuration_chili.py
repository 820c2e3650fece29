"""Configuration of the CHILI model."""

from typing import TYPE_CHECKING, ClassVar

from modeling_localizer.configuration_localizer import LocalizerConfig

if TYPE_CHECKING:
    # transformers fetches only the files that this one names, and saving a loaded model needs them all.
    from modeling_chili.pipeline_localization import ConceptLocalizationPipeline  # noqa: F401


class ChiliConfig(LocalizerConfig):
    """Adds what the processor needs to tokenize without the backbone."""

    model_type = "chili"
    auto_classes: ClassVar[dict[str, str]] = {
        "AutoConfig": "configuration_chili.ChiliConfig",
        "AutoModel": "modeling_chili.ChiliModel",
        "AutoProcessor": "processing_chili.ChiliProcessor",
    }
    pipelines: ClassVar[dict[str, str]] = {"concept-localization": "pipeline_localization.ConceptLocalizationPipeline"}

    backbone_type: str = "siglip"
    text_window: int = 64
