"""From photos and texts to features and scores."""

from conceptlens.encoding.encoder import Encoder, compact
from conceptlens.encoding.index import PhotoIndex
from conceptlens.encoding.photos import KeptPass, PhotoPass
from conceptlens.encoding.scores import ConceptScores, Scorer

__all__ = ["ConceptScores", "Encoder", "KeptPass", "PhotoIndex", "PhotoPass", "Scorer", "compact"]
