"""Scoring models against annotations. The functions in `__all__` take any callable as the method."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
