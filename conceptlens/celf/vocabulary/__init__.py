"""The concept vocabulary: phrases clustered into named entries."""

from conceptlens.celf.vocabulary.building import COVERAGE, build_vocabulary
from conceptlens.celf.vocabulary.entries import Entry, Vocabulary
from conceptlens.celf.vocabulary.meaning import DEFAULT_ENCODER, Meaning

__all__ = ["COVERAGE", "DEFAULT_ENCODER", "Entry", "Meaning", "Vocabulary", "build_vocabulary"]
