"""BERTScore recall (Zhang et al., 2020) between concept phrases, as section 6 of the CELF paper applies it."""

from collections.abc import Iterable, Sequence
from itertools import chain
from statistics import fmean

import torch
from transformers import AutoModel, AutoTokenizer


class BertScorer:
    """Encodes each distinct phrase once, and keeps its tokens for later calls.

    The defaults are BERTScore's own for English: layer 17 of RoBERTa-large, no IDF weights and no rescaling.
    """

    def __init__(
        self, model: str = "FacebookAI/roberta-large", layer: int = 17, device: str = "cpu", batch_size: int = 64
    ) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(model)
        # The layers above the one that is read are never built.
        self._model = AutoModel.from_pretrained(model, num_hidden_layers=layer, add_pooling_layer=False)
        self._model.to(device).eval().requires_grad_(False)
        self._batch_size = batch_size
        self._tokens: dict[str, torch.Tensor] = {}

    def recall(self, predictions: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> float:
        """Each reference's best score among its sample's predictions, averaged within and then across samples.

        A sample without predictions scores 0, and one without references is left out.
        """
        if len(predictions) != len(references):
            raise ValueError(f"Got {len(predictions)} predictions and {len(references)} references; give one a sample.")
        if any(isinstance(sample, str) for sample in chain(predictions, references)):
            raise ValueError("A sample is a bare string. Give a list of phrases for each sample.")
        if not any(references):
            raise ValueError("No sample has a reference, so recall is undefined. Give at least one.")
        self._encode(chain(*predictions, *references))
        return fmean(
            fmean(max((self._score(phrase, target) for phrase in predicted), default=0.0) for target in expected)
            for predicted, expected in zip(predictions, references, strict=True)
            if expected
        )

    def _score(self, prediction: str, reference: str) -> float:
        # The start and end tokens can be matched, but need no match themselves.
        return float((self._tokens[reference][1:-1] @ self._tokens[prediction].T).amax(1).mean())

    def _encode(self, phrases: Iterable[str]) -> None:
        new = sorted(set(phrases) - self._tokens.keys(), key=lambda phrase: (len(phrase), phrase))
        if not all(phrase.strip() for phrase in new):
            raise ValueError("A phrase is blank. Leave it out; a sample without concepts is [].")
        for start in range(0, len(new), self._batch_size):
            batch = new[start : start + self._batch_size]
            # With a leading space, RoBERTa spells the first word as it spells the others.
            texts = [f" {phrase.strip()}" for phrase in batch]
            inputs = self._tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(self._model.device)
            states = torch.nn.functional.normalize(self._model(**inputs).last_hidden_state, dim=-1)
            for phrase, tokens, mask in zip(batch, states, inputs["attention_mask"], strict=True):
                self._tokens[phrase] = tokens[mask.bool()].cpu()
