"""Fitting concept detectors, from photos and what is said of them. No class label comes near."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.nn.functional import pad

from conceptlens.bottleneck.regressions import Learner, Linear, joined
from conceptlens.english import lemma_line
from conceptlens.measures.detection import LEAST_CASES, often_enough
from modeling_localizer.concept_grammar import Parse
from modeling_localizer.concept_parser import ParsedConcepts
from modeling_localizer.detectors import Detectors, OutOfDistributionDetector, evidence
from modeling_localizer.presence import PRESENT_FROM, UNSURE_FROM

_BLOCK = 1024
_CONTRAST = 1.5  # beside presence, both standardised
# Priors of slopes, and their precision. Few captions cannot say which cue is better, but can say how sure both are.
_MIXING, _SURENESS = (0.8, 10.0), (1.5, 0.3)
_UNSAID = 0.5  # log odds by which a concept is likelier to be there than to be in a caption
_RANK, _UNFAMILIAR_SHARE = 64, 0.02


@dataclass
class WeakLabels:
    """For some `rows` of the photos, the share of each one's captions that say a column's concept; below 0, deny it."""

    rows: torch.Tensor
    shares: Sequence[Mapping[int, float]]
    complete: bool = False  # annotations leave nothing out, as captions do
    things: Mapping[int, str] | None = None  # what a column's concept describes, where the captions' grammar told

    def blocks(self, concepts: int) -> Iterator[tuple[slice, torch.Tensor]]:
        """Some of the columns at a time, with their shares as (rows, columns)."""
        cells = [(row, *cell) for row, shares in enumerate(self.shares) for cell in shares.items()]
        rows, columns, shares = torch.tensor(cells, dtype=torch.float64).reshape(-1, 3).T
        for start in range(0, concepts, _BLOCK):
            matrix = torch.zeros(len(self.rows), min(_BLOCK, concepts - start))
            inside = (columns >= start) & (columns < start + _BLOCK)
            matrix[rows[inside].long(), columns[inside].long() - start] = shares[inside].float()
            yield slice(start, start + _BLOCK), matrix


def subject(parse: Parse) -> str | None:
    """What a concept describes: "crown" for "red crown", and "bill" for "hooked bill"."""
    if parse.negated:
        return None
    phrase = parse.affirmed[0]
    return lemma_line(phrase.thing if phrase.attributes else phrase.text.partition(" ")[2]).strip() or None


def sibling_groups(parses: Sequence[Parse], things: Mapping[int, str] | None = None) -> list[list[int]]:
    """The concepts that describe one subject in different ways. `things` has those that a vocabulary knows."""
    groups = defaultdict(list)
    for at, parse in enumerate(parses):
        groups[lemma_line(things[at]).strip() if things and at in things else subject(parse)].append(at)
    return [group for name, group in groups.items() if name and len(group) > 1]


def _granted(things: torch.Tensor, described: torch.Tensor) -> torch.Tensor:
    """A described thing that the backbone finds in hardly any photo, such as a nape, is taken to be in all."""
    seen = (things.float().exp() >= PRESENT_FROM).float().mean(0) > 0.02
    return torch.where(described, torch.where(seen, UNSURE_FROM, 1e-12), 1)


def fit_detectors(
    log_probabilities: torch.Tensor,
    features: torch.Tensor,
    concepts: ParsedConcepts,
    rows: torch.Tensor,
    weak_labels: WeakLabels,
    calibrated: bool = True,
) -> tuple[Detectors, torch.Tensor]:
    """The detectors, and their probabilities (photos, concepts). Only `rows` and `weak_labels.rows` are learnt from.

    Where presence is not `calibrated` its level means nothing, and a concept is found where it stands out.
    """
    described = torch.tensor([not parse.negated and bool(parse.affirmed[0].attributes) for parse in concepts.parses])
    dim = concepts.embeddings.shape[1]
    texts = pad(concepts.embeddings.cpu(), (0, features.shape[1] - dim))
    contrasts, levels = texts.clone(), torch.zeros(len(texts))
    learning = features[rows]
    for group in sibling_groups(concepts.parses, weak_labels.things):
        contrasts[group] -= (texts[group].sum(0) - texts[group]) / (len(group) - 1)
        # Presence knows a colour's siblings, but would call every bill hooked, and straight too.
        shares = (100 * learning @ texts[group].T).softmax(1).mean(0)
        levels[group] = torch.where(described[group], 0, (shares / shares.max()).clamp(min=0.01).log())
    learner = Learner(features, weak_labels.rows, dim) if len(weak_labels.rows) >= 2 * LEAST_CASES else None
    detectors, probabilities = Detectors(*texts.shape), torch.empty(log_probabilities.shape[:2])
    for some, shares in weak_labels.blocks(len(texts)):
        detectors.granted[some] = _granted(log_probabilities[rows, some, 1], described[some])
        located, nothing = evidence(log_probabilities[:, some], detectors.granted[some]), torch.zeros(shares.shape[1])
        presence = Linear(nothing + 1, 0 * contrasts[some], nothing, located)
        contrast = Linear(nothing, contrasts[some], nothing, features @ contrasts[some].T)
        untaught = (presence.standard(rows) + contrast.standard(rows).scaled(_CONTRAST)).standard(rows)
        deviation, mean = torch.std_mean(located[rows], 0, correction=0)
        scale, shift = (deviation.clamp(min=1), mean + levels[some]) if calibrated else (2, -1)
        fitted = untaught.scaled(scale, shift)
        learnt = often_enough(shares > 0)
        if learner and learnt.any():
            cues = [untaught, learner.fit(shares.sign() * shares.abs().sqrt()).standard(weak_labels.rows)]
            mixed = joined(cues, weak_labels.rows, shares, _MIXING).standard(weak_labels.rows)
            taught = joined([mixed], weak_labels.rows, shares, _SURENESS)
            lift = 0 if weak_labels.complete else _UNSAID * learnt
            fitted = fitted.scaled((~learnt).float()) + taught.scaled(learnt.float(), lift)
        detectors.presence_weights[some], detectors.directions[some] = fitted.weights, fitted.directions
        detectors.biases[some], probabilities[:, some] = fitted.biases, fitted.values.sigmoid()
    return detectors, probabilities


def fit_ood_detector(embeddings: torch.Tensor, folds: Sequence[torch.Tensor]) -> OutOfDistributionDetector:
    """Its limit is passed by few photos that were held out."""
    rank = max(min(_RANK, len(embeddings) // 8, embeddings.shape[1] // 4), 1)

    def fitted(rows: torch.Tensor) -> OutOfDistributionDetector:
        result = OutOfDistributionDetector(rank, embeddings.shape[1])
        centred = rows - result.centre.copy_(rows.mean(0))
        result.axes.copy_(torch.linalg.eigh(centred.T @ centred).eigenvectors.T[-rank:])
        return result

    distances = torch.cat([fitted(embeddings[~fold]).distances(embeddings[fold]) for fold in folds])
    ood_detector = fitted(embeddings)
    ood_detector.limit.copy_(distances.quantile(1 - _UNFAMILIAR_SHARE, interpolation="higher"))
    return ood_detector
