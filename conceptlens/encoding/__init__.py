"""From photos and texts to features and scores."""

from conceptlens.encoding.encoder import Encoder, compact
from conceptlens.encoding.index import PhotoIndex
from conceptlens.encoding.photos import PhotoPass, ResumablePass
from conceptlens.encoding.scores import ConceptScores, Scorer

__all__ = ["ConceptScores", "Encoder", "PhotoIndex", "PhotoPass", "ResumablePass", "Scorer", "compact"]
