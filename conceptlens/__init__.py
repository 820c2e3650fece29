"""Concept-based explanations of image-text models.

>>> import conceptlens
>>> conceptlens.explain("photo.jpg", concepts=["beak", "wing"]).scores

The names in `__all__` are the public interface; so are those of `conceptlens.evaluation` and `conceptlens.metric`.
"""

import lazy_loader

from conceptlens.version import __version__ as __version__

# The public names are in __init__.pyi. Each is imported on first use, so that `--help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
