"""CHILI: calibration, explanations and the concept bottleneck."""
