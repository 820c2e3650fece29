"""Scoring models against annotations."""
