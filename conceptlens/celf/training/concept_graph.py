"""The concept graph, and the text encoder's "seeing" mask (CELF, section 5.2.1)."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations

import torch

from conceptlens.celf.vocabulary import Vocabulary
from modeling_common.backbone import Backbone

Reader = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]  # as `Backbone.read_text`
_LEAST_TOGETHER, _LEAST_LIFT = 3, 1.5
_LONGEST_NAME = 12


class ConceptGraph:
    """Concepts are linked if they share a parent cluster, or occur together clearly more often than by chance."""

    def __init__(self, backbone: Backbone, vocabulary: Vocabulary, concepts_by_image: Sequence[Sequence[int]]) -> None:
        self.backbone = backbone
        self.parents = [entry.parent for entry in vocabulary]
        longest = min(_LONGEST_NAME, backbone.text_capacity)
        self.tokens = [
            backbone.tokenizer(f" {name.lower()}", add_special_tokens=False)["input_ids"][:longest]
            or [backbone.tokenizer.unk_token_id]
            for name in vocabulary.names
        ]
        alone = Counter(concept for concepts in concepts_by_image for concept in concepts)
        together = Counter(pair for concepts in concepts_by_image for pair in combinations(sorted(concepts), 2))
        self.pairs = {
            (a, b)
            for (a, b), count in together.items()
            if count >= _LEAST_TOGETHER and count * len(concepts_by_image) >= _LEAST_LIFT * alone[a] * alone[b]
        }

    def linked(self, a: int, b: int) -> bool:
        related = self.parents[a] is not None and self.parents[a] == self.parents[b]
        return a == b or related or (min(a, b), max(a, b)) in self.pairs

    def fitting(self, concepts: Sequence[int], seed: str) -> list[int]:
        """All the concepts, or a sample of them where they overflow the text window."""
        chosen, room = [], self.backbone.text_capacity
        for concept in random.Random(seed).sample(list(concepts), len(concepts)):
            if len(self.tokens[concept]) <= room:
                chosen.append(concept)
                room -= len(self.tokens[concept])
        return sorted(chosen)

    def description(self, concepts: Sequence[int]) -> str:
        """All that `embed` depends on, for a cache key."""
        return repr([(self.tokens[a], [self.linked(a, b) for b in concepts]) for a in concepts])

    def seeing_mask(self, concepts: Sequence[int], length: int) -> torch.Tensor:
        """A concept's tokens see their own and linked concepts. The closing tokens, which are pooled, see all."""
        visible = torch.ones(length, length, dtype=torch.bool)
        start = len(self.backbone.special_tokens[0])
        owners = [concept for concept in concepts for _ in self.tokens[concept]]
        stop = start + len(owners)
        # The closing tokens have seen everything, so looking at them would leak across missing edges.
        visible[:stop, stop:] = False
        visible[:start, start:] = False
        if owners:
            visible[start:stop, start:stop] = torch.tensor([[self.linked(a, b) for b in owners] for a in owners])
        return visible

    def embed(self, graphs: Sequence[Sequence[int]]) -> torch.Tensor:
        """One unit embedding for each image's concepts, read as one text."""
        input_ids, lengths = self.backbone.frame(
            [[t for concept in graph for t in self.tokens[concept]] for graph in graphs]
        )
        visible = torch.stack([self.seeing_mask(graph, input_ids.shape[1]) for graph in graphs])
        return self.backbone.read_text(input_ids, lengths, visible)[1]

    def prompts(
        self, concepts: Sequence[int], template: str, read: Reader | None = None
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Each concept inside the prompt: the projected tokens of its name, and the prompt's unit embedding."""
        before: list[int]
        after: list[int]
        before, after = (
            self.backbone.tokenizer(part.rstrip().lower(), add_special_tokens=False)["input_ids"] if part else []
            for part in template.split("{}")
        )
        texts = [[*before, *self.tokens[concept], *after] for concept in concepts]
        if max(map(len, texts)) > self.backbone.text_capacity:
            before, texts = [], [self.tokens[concept] for concept in concepts]
        tokens, embeddings = (read or self.backbone.read_text)(*self.backbone.frame(texts))
        start = len(self.backbone.special_tokens[0]) + len(before)
        return [row[start : start + len(self.tokens[c])] for row, c in zip(tokens, concepts, strict=True)], embeddings
