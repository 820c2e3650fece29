"""Fitting the concept bottleneck classifier."""
