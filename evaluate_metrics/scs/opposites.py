"""Telling opposites from synonyms, which sentence embeddings place equally close, by natural language inference."""

from collections.abc import Collection, Sequence

Pair = tuple[str, str]

# NLI models learnt from sentences, and judge a phrase better inside one.
_SENTENCE = "It is {}."
# The reverse direction seldom overturns a probability this close to 0 or 1, so it is not paid for.
_SURE = 0.02


def _key(pair: Pair) -> Pair:
    """One spelling and one order, so that a verdict is the same whichever side is the prediction."""
    first, second = sorted(" ".join(phrase.lower().split()).rstrip(".") for phrase in pair)
    return first, second


class OppositeJudge:
    """Decides whether two phrases contradict each other, and keeps each verdict for later calls."""

    def __init__(self, model: str, device: str) -> None:
        # Imported late: they take seconds, which loading or installing the metric need not pay.
        import torch
        from sentence_transformers import CrossEncoder

        try:
            self._model = CrossEncoder(model, device=device, max_length=256, model_kwargs={"dtype": torch.float32})
        except (OSError, ValueError) as error:
            raise ValueError(
                f"nli_model={model!r} could not be loaded. Give the Hub id or the folder of an NLI classifier. "
                f"Cause: {error}"
            ) from error
        labels = {name.lower(): index for index, name in self._model.config.id2label.items()}
        if "contradiction" not in labels:
            raise ValueError(
                f"nli_model={model!r} has the labels {sorted(labels)}. Give an NLI classifier with a 'contradiction' "
                "label, or leave nli_model out."
            )
        self._contradiction = labels["contradiction"]
        self._entailment = labels.get("entailment")
        self._verdicts: dict[Pair, bool] = {}
        self._entailed: dict[Pair, float] = {}

    def opposed(self, pairs: Collection[Pair], batch_size: int) -> set[Pair]:
        """The pairs whose phrases contradict each other."""
        keys = {pair: _key(pair) for pair in pairs}
        new = {key for key in keys.values() if key[0] != key[1] and key not in self._verdicts}
        ordered = sorted(new)
        probabilities = dict(zip(ordered, self._probabilities(ordered, batch_size), strict=True))
        unsure = [key for key in ordered if _SURE < probabilities[key] < 1 - _SURE]
        reverses = self._probabilities([(b, a) for a, b in unsure], batch_size)
        for key, reverse in zip(unsure, reverses, strict=True):
            probabilities[key] = (probabilities[key] + reverse) / 2
        self._verdicts.update({key: value > 0.5 for key, value in probabilities.items()})
        return {pair for pair, key in keys.items() if key[0] != key[1] and self._verdicts[key]}

    def entailment(self, sentences: Sequence[Pair], batch_size: int) -> list[float]:
        """For each pair of whole sentences, the probability that the first implies the second."""
        new = sorted(set(sentences) - self._entailed.keys())
        rows = self._model.predict(new, batch_size=batch_size, apply_softmax=True, show_progress_bar=False)
        self._entailed.update({pair: float(row[self._entailment]) for pair, row in zip(new, rows, strict=True)})
        return [self._entailed[pair] for pair in sentences]

    def _probabilities(self, pairs: Sequence[Pair], batch_size: int) -> list[float]:
        """For each pair, the probability that the second phrase contradicts the first."""
        sentences = [(_SENTENCE.format(premise), _SENTENCE.format(hypothesis)) for premise, hypothesis in pairs]
        probabilities = self._model.predict(
            sentences, batch_size=batch_size, apply_softmax=True, show_progress_bar=False
        )
        return [float(row[self._contradiction]) for row in probabilities]
