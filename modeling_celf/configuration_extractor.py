"""Configuration of CELF's concept extractor."""

from typing import TYPE_CHECKING, ClassVar

from modeling_common.configuration_base import ConceptConfig
from modeling_common.lexicon import REGION_WORDS

if TYPE_CHECKING:
    # transformers fetches only the files that this one names, and saving a loaded model needs them all.
    from modeling_celf.pipeline_extraction import ConceptExtractionPipeline  # noqa: F401


class CelfExtractorConfig(ConceptConfig):
    """A word counts from `threshold` on. One that the default labeller passed over needs `new_word_threshold`.

    A pseudo-label stays if its words average `label_threshold`. Training sets both on validation captions.
    `region_words` name the picture or the one subject of all captions; they are never part of a concept.
    `ungrounded_phrases` were common in training, yet the images did not predict them; they are no concepts either.
    With `training_skipped`, the scores alone are poor, so the default labeller reads what has no pseudo-labels.
    """

    model_type = "celf-extractor"
    auto_classes: ClassVar[dict[str, str]] = {
        "AutoConfig": "configuration_extractor.CelfExtractorConfig",
        "AutoModel": "modeling_extractor.CelfExtractor",
    }
    pipelines: ClassVar[dict[str, str]] = {"concept-extraction": "pipeline_extraction.ConceptExtractionPipeline"}

    text_width: int = 768
    lora_targets: list | tuple = ()
    lora_rank: int = 8
    threshold: float = 0.4
    label_threshold: float = 0.4
    new_word_threshold: float = 0.8
    region_words: list | tuple = REGION_WORDS
    ungrounded_phrases: list | tuple = ()
    training_skipped: bool = False
