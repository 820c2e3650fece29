"""Semantic Cosine Similarity (SCS): precision, recall and F1 of concept lists, matched by meaning."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import datasets
import evaluate

# `evaluate` copies only the files that this one imports, so every module of the folder is named here.
from .inputs import check_settings, concept_list, paired_samples
from .matching import links_above, strict_links
from .opposites import OppositeJudge
from .similarity import PhraseEncoder

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
NLI_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
THRESHOLD = 0.8

_Model = TypeVar("_Model")

_DESCRIPTION = """\
Semantic Cosine Similarity (SCS) scores predicted concepts against reference concepts. Two phrases of one sample
match when the cosine of their sentence embeddings reaches a threshold, so a synonym counts as correct.
The strict variant matches each phrase at most once, and never with its opposite.
"""

_CITATION = """\
@misc{celf,
  title = {CELF: A Self-Supervised Multimodal Framework for Concept-Based Interpretability},
  author = {Anonymous},
  note = {Section 5.3 and appendix F.1}
}
"""

_INPUTS = f"""
Args:
    predictions: one list of concept phrases a sample.
    references: the true concepts, in the same form and order.
    threshold: the lowest cosine that is a match. Default {THRESHOLD}.
    model: Hub id or folder of a sentence-transformers model. Default "{MODEL}".
    strict: match one to one, and refuse phrases that contradict each other. Default False, as in the paper.
    nli_model: Hub id or folder of the NLI classifier that `strict` asks. Default "{NLI_MODEL}".
    return_matches: also return the matched pairs.
    device: where the models run. By default a GPU if there is one.
    batch_size: phrases or pairs in one forward pass. Default 64.
Returns:
    precision: the share of all predictions that are matched; 0 if there are none.
    recall: the share of all references that are matched; 0 if there are none.
    f1: the harmonic mean of those two.
    matches: on request, for each sample a list of dicts with "prediction", "reference" and "cosine".
Example:
    >>> scs = evaluate.load("scs")
    >>> scs.compute(predictions=[["big size", "red"]], references=[["large size", "stone texture"]])
    {{'precision': 0.5, 'recall': 0.5, 'f1': 0.5}}
"""


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _kept(store: dict[Any, _Model], build: Callable[..., _Model], *key: str | None) -> _Model:
    if key not in store:
        store[key] = build(*key)
    return store[key]


class SCS(evaluate.Metric):
    """The metric. An instance keeps its models and what they computed, so reuse it across calls."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._encoders: dict[tuple[str, str | None], PhraseEncoder] = {}
        self._judges: dict[tuple[str, str], OppositeJudge] = {}

    def _info(self) -> evaluate.MetricInfo:
        concepts = datasets.Sequence(datasets.Value("string"))
        return evaluate.MetricInfo(
            description=_DESCRIPTION,
            citation=_CITATION,
            inputs_description=_INPUTS,
            features=datasets.Features({"predictions": concepts, "references": concepts}),
            license="Apache-2.0",
        )

    def add(self, *, prediction: Any = None, reference: Any = None, **kwargs: Any) -> None:
        """Keep one sample for the next `compute`."""
        self.add_batch(
            predictions=[concept_list(prediction, "prediction")],
            references=[concept_list(reference, "reference")],
            **kwargs,
        )

    def add_batch(self, *, predictions: Any = None, references: Any = None, **kwargs: Any) -> None:
        """Keep several samples for the next `compute`."""
        predictions, references = paired_samples(predictions, references)
        super().add_batch(predictions=predictions, references=references, **kwargs)

    def compute(
        self,
        *,
        predictions: Any = None,
        references: Any = None,
        threshold: float = THRESHOLD,
        model: str = MODEL,
        strict: bool = False,
        nli_model: str = NLI_MODEL,
        return_matches: bool = False,
        device: str | None = None,
        batch_size: int = 64,
    ) -> Any:
        """Score these samples, and any that were added before."""
        # Whatever can fail comes first: the base class discards the added samples even when scoring raises.
        check_settings(threshold, batch_size, strict=strict, return_matches=return_matches)
        if predictions is not None or references is not None:
            predictions, references = paired_samples(predictions, references)
        elif self.writer is None:
            raise ValueError("There is nothing to score. Pass predictions and references, or call add_batch first.")
        encoder = _kept(self._encoders, PhraseEncoder, str(model), device)
        judge = _kept(self._judges, OppositeJudge, str(nli_model), encoder.device) if strict else None
        return super().compute(
            predictions=predictions,
            references=references,
            encoder=encoder,
            judge=judge,
            threshold=threshold,
            return_matches=return_matches,
            batch_size=batch_size,
        )

    def _compute(
        self,
        *,
        predictions: list[list[str]],
        references: list[list[str]],
        encoder: PhraseEncoder,
        judge: OppositeJudge | None,
        threshold: float,
        return_matches: bool,
        batch_size: int,
    ) -> dict[str, Any]:
        encoder.embed(chain(*predictions, *references), batch_size)
        samples = list(zip(predictions, references, strict=True))
        links = [links_above(encoder.cosines(*sample), threshold) for sample in samples]
        if judge is not None:
            links = strict_links(samples, links, partial(judge.opposed, batch_size=batch_size))

        right = sum(len({prediction for prediction, _ in pairs}) for pairs in links)
        found = sum(len({reference for _, reference in pairs}) for pairs in links)
        precision, recall = _share(right, sum(map(len, predictions))), _share(found, sum(map(len, references)))
        result: dict[str, Any] = {
            "precision": precision,
            "recall": recall,
            "f1": _share(2 * precision * recall, precision + recall),
        }
        if return_matches:
            result["matches"] = [
                [{"prediction": predicted[i], "reference": expected[j], "cosine": c} for (i, j), c in pairs.items()]
                for (predicted, expected), pairs in zip(samples, links, strict=True)
            ]
        return result
