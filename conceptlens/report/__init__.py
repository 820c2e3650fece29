"""Finished results as self-contained HTML pages. Nothing here runs a model."""
