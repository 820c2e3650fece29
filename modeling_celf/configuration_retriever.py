"""Configuration of CELF's concept retriever."""

from typing import TYPE_CHECKING, ClassVar

from modeling_common.configuration_base import ConceptConfig
from modeling_common.lexicon import REGION_WORDS

if TYPE_CHECKING:
    # transformers fetches only the files that this one names, and saving a loaded model needs them all.
    from modeling_celf.pipeline_retrieval import ConceptRetrievalPipeline  # noqa: F401


class CelfRetrieverConfig(ConceptConfig):
    """`vocabulary` is the content of `vocabulary.json`; `token_counts` has the length of each entry's name.

    `region_words` are those of the extractor behind the vocabulary, for reading new captions in the same way.
    `patch_width` is that of the patch encoder that `guide` pins. Without one, the retriever has the paper's form.
    """

    model_type = "celf-retriever"
    auto_classes: ClassVar[dict[str, str]] = {
        "AutoConfig": "configuration_retriever.CelfRetrieverConfig",
        "AutoModel": "modeling_retriever.CelfRetriever",
    }
    pipelines: ClassVar[dict[str, str]] = {"concept-retrieval": "pipeline_retrieval.ConceptRetrievalPipeline"}

    vocabulary: dict | None = None
    token_counts: list | tuple = ()
    region_words: list | tuple = REGION_WORDS
    prompt_template: str = "a photo of a {}."
    embedding_size: int = 768
    vision_width: int = 768
    grid: int = 14
    attention_width: int = 256
    attention_heads: int = 4
    lora_targets: list | tuple = ()
    lora_rank: int = 8
    patch_width: int = 0
    guide: dict | None = None
    guide_bundled: bool = False

    @property
    def is_papers(self) -> bool:
        return not self.patch_width

    @property
    def concepts(self) -> list[str]:
        return [entry["name"] for entry in (self.vocabulary or {}).get("entries", [])]
