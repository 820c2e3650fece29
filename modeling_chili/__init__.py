"""CHILI: a score split into object, context, register and remainder, with heatmaps, and a classifier on top."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so that `--help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
