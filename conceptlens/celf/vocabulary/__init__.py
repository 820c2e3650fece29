"""The concept vocabulary: phrases clustered into named entries."""

from conceptlens.celf.vocabulary.building import COVERAGE, build_vocabulary, counted
from conceptlens.celf.vocabulary.entries import Entry, Vocabulary
from conceptlens.celf.vocabulary.meaning import DEFAULT_ENCODER, PhraseSemantics
from conceptlens.celf.vocabulary.mentions import annotation_counts, mention_counts

__all__ = [
    "COVERAGE",
    "DEFAULT_ENCODER",
    "Entry",
    "PhraseSemantics",
    "Vocabulary",
    "annotation_counts",
    "build_vocabulary",
    "counted",
    "mention_counts",
]
