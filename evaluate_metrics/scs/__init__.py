"""Semantic Cosine Similarity, as a folder that `evaluate.load` opens and that can be pushed as it is."""
