"""Configuration of the concept bottleneck classifier."""

from typing import TYPE_CHECKING, ClassVar

from modeling_chili.score_kinds import DETECTED
from modeling_localizer.configuration_localizer import LocalizerConfig

if TYPE_CHECKING:
    # transformers fetches only the files that this one names, and saving a loaded model needs them all.
    from modeling_chili.pipeline_classification import ConceptClassificationPipeline  # noqa: F401


class ChiliClassifierConfig(LocalizerConfig):
    """`scores` names one of the `SCORE_KINDS`, such as "object".

    `weak_concepts` are those whose score does not follow what the captions or annotations say of the photos, and
    `unchecked_concepts` those of which they say too little. `ood_rank` is None where nothing is known of the
    training photos. With detectors, `parsed_concepts` holds how the concepts were read.

    The last of the `concepts` are patterns of patches, and `visual_concepts` has the neutral `label` and the `id` of
    each. `held_out` has the accuracy of those and of the learnt concepts. `contradictions` are pairs of columns that
    are never both given as reasons. The concepts in `drawn_by_detector` are shown where their detector looks, as the
    backbone cannot place them. `patch_width` is that of the patch encoder, or 0 if no score reads it.
    """

    model_type = "chili-classifier"
    auto_classes: ClassVar[dict[str, str]] = {
        "AutoConfig": "configuration_bottleneck.ChiliClassifierConfig",
        "AutoModel": "modeling_bottleneck.ChiliClassifier",
        "AutoModelForImageClassification": "modeling_bottleneck.ChiliClassifier",
    }
    pipelines: ClassVar[dict[str, str]] = {
        "concept-classification": "pipeline_classification.ConceptClassificationPipeline"
    }

    concepts: list | tuple = ()
    weak_concepts: list | tuple = ()
    scores: str = "object"
    concepts_per_class: int | None = None
    embedding_size: int = 768
    unchecked_concepts: list | tuple = ()
    ood_rank: int | None = None
    parsed_concepts: dict | None = None
    visual_concepts: list | tuple = ()
    held_out: dict | None = None
    contradictions: list | tuple = ()
    drawn_by_detector: list | tuple = ()
    patch_width: int = 0

    @property
    def words(self) -> list[str]:
        """The concepts that are not visual ones."""
        return list(self.concepts[: len(self.concepts) - len(self.visual_concepts)])

    @property
    def detects(self) -> bool:
        return self.scores == DETECTED

    @property
    def classes(self) -> list[str]:
        return [self.id2label[index] for index in range(len(self.id2label))]

    @property
    def multi_label(self) -> bool:
        return self.problem_type == "multi_label_classification"
