"""Fitting a CHILI model to a backbone: the paper's head weights, the refined maps and the presence verdict."""
