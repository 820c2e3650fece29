"""Pseudo-labellers: the first stage of CELF, which proposes each caption's concepts."""

from collections.abc import Callable, Sequence

# Any callable from captions to one list of phrases per caption.
Labeller = Callable[[Sequence[str]], list[list[str]]]
