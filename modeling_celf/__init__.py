"""CELF: concepts extracted from captions, and retrieved from images."""

from modeling_celf.configuration_extractor import CelfExtractorConfig
from modeling_celf.configuration_retriever import CelfRetrieverConfig
from modeling_celf.modeling_extractor import CelfExtractor
from modeling_celf.modeling_retriever import CelfRetriever
from modeling_celf.pipeline_extraction import ConceptExtractionPipeline
from modeling_celf.pipeline_retrieval import ConceptRetrievalPipeline

__all__ = [
    "CelfExtractor",
    "CelfExtractorConfig",
    "CelfRetriever",
    "CelfRetrieverConfig",
    "ConceptExtractionPipeline",
    "ConceptRetrievalPipeline",
]
