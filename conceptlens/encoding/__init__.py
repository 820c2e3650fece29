"""From photos and texts to features and scores."""

from conceptlens.encoding.encoder import Encoder, compact
from conceptlens.encoding.photos import KeptPass, PhotoPass
from conceptlens.encoding.scores import ConceptScores, Scorer

__all__ = ["ConceptScores", "Encoder", "KeptPass", "PhotoPass", "Scorer", "compact"]
