"""Cutting captions into windows that fit the text encoder, and scoring their words by attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch

from modeling_celf.words import Word
from modeling_common.backbone import Backbone, finite
from modeling_common.errors import InputError

# Opens every window. Scores are relative, and in a bare list of concepts these words are the only low ones.
_OPENING = ("a", "photo", "of")
_FIRST_LAYERS, _LAST_LAYERS = 4, 3


@dataclass
class Window:
    """`pieces[i]` holds the token ids of the caption's word `positions[i]`; the opening's words have position -1."""

    positions: list[int]
    pieces: list[list[int]]


class WindowCutter:
    """Cuts a caption into windows that fit the text encoder."""

    def __init__(self, backbone: Backbone) -> None:
        tokenizer = backbone.tokenizer

        # Word by word, because SigLIP's tokenizer gives no offsets.
        @lru_cache(maxsize=50_000)
        def tokens(text: str) -> list[int]:
            return tokenizer(f" {text}", add_special_tokens=False, verbose=False)["input_ids"]

        self.tokens = tokens
        self.opening = [tokens(word) for word in _OPENING]
        self.room = backbone.text_capacity - sum(map(len, self.opening))
        if self.room < 1:
            raise InputError(f"The backbone's text window of {backbone.window} tokens is too short for captions.")

    def __call__(self, words: Sequence[Word]) -> list[Window]:
        """A full window ends at its last punctuation mark, if that lies in its second half."""
        pieces = [self.tokens(word.text)[: self.room] for word in words]
        windows, start = [], 0
        while start < len(words):
            stop, used = start, 0
            while stop < len(words) and used + len(pieces[stop]) <= self.room:
                stop, used = stop + 1, used + len(pieces[stop])
            if stop < len(words):
                marks = [index for index in range((start + stop) // 2, stop) if not words[index].is_word]
                stop = marks[-1] + 1 if marks else stop
            if kept := [index for index in range(start, stop) if pieces[index]]:
                windows.append(Window([-1] * len(self.opening) + kept, self.opening + [pieces[i] for i in kept]))
            start = stop
        return windows


@dataclass
class WordAttention:
    """The text encoder's attention in one window, by word."""

    received: torch.Tensor  # (words,): summed over layers, heads and attending tokens, averaged over sub-words
    mutual: torch.Tensor  # (words, words): between words, in the first four and last three layers

    def min_max(self) -> torch.Tensor:
        """Scores for training."""
        return (self.received - self.received.min()) / (self.received.max() - self.received.min() + 1e-6)

    def standardised(self) -> torch.Tensor:
        """Scores for inference."""
        return ((self.received - self.received.mean()) / (self.received.std(correction=0) + 1e-6)).sigmoid()


def word_attention(backbone: Backbone, windows: Sequence[Window]) -> tuple[list[WordAttention], torch.Tensor]:
    """Each window's attention by word (CELF, section 5.1.2), and the windows' text embeddings."""
    input_ids, lengths = backbone.frame([[token for piece in w.pieces for token in piece] for w in windows])
    attention, embeddings = backbone.text_attention(input_ids, lengths)
    depth = attention.shape[1]
    outer = [layer for layer in range(depth) if layer < _FIRST_LAYERS or layer >= depth - _LAST_LAYERS]
    results = []
    for window, layers in zip(windows, finite(attention), strict=True):
        average = torch.zeros(len(window.pieces), input_ids.shape[1])
        start = len(backbone.special_tokens[0])
        for row, piece in enumerate(window.pieces):
            average[row, start : start + len(piece)] = 1 / len(piece)
            start += len(piece)
        average = average.to(layers.device)
        between = average @ layers.detach()[outer].sum(0) @ average.T
        results.append(WordAttention(average @ layers.sum((0, 1)), between + between.T))
    return results, embeddings
