"""The concept vocabulary: phrases clustered into named entries."""

from conceptlens.vocabulary.building import build_vocabulary
from conceptlens.vocabulary.entries import Entry, Vocabulary

__all__ = ["Entry", "Vocabulary", "build_vocabulary"]
