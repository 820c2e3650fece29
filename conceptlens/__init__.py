"""Concept-based explanations of image-text models."""
