"""CHILI's training."""
