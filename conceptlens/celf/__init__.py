"""CELF: labelling captions, the vocabulary, and training its two models."""
