"""Fitting concept detectors, from photos and what is said of them. No class label comes near."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.nn.functional import pad

from conceptlens.measures.detection import LEAST_CASES
from modeling_celf.words import stem_line
from modeling_chili.detectors import Detectors, Familiarity, evidence
from modeling_chili.presence import PRESENT_FROM, UNSURE_FROM
from modeling_chili.wording import Reading

_BLOCK = 1024
_CONTRAST = 1.5  # beside presence, both standardised
_RIDGES = (0.01, 0.1, 0.3, 1.0, 3.0, 10.0)  # times the number of features
# Priors of slopes, and their precision. Few captions cannot say which cue is better, but can say how sure both are.
_MIXING, _SURENESS = (0.8, 10.0), (1.5, 0.3)
_UNSAID = 0.5  # log odds by which a concept is likelier to be there than to be in a caption
_LEAST_SPREAD = 0.2  # of the features beyond the embedding
_RANK, _UNFAMILIAR_SHARE = 64, 0.02


@dataclass
class Said:
    """For some `rows` of the photos, the share of each one's captions that say the concept in a column."""

    rows: torch.Tensor
    shares: Sequence[Mapping[int, float]]
    complete: bool = False  # annotations leave nothing out, as captions do

    def blocks(self, concepts: int) -> Iterator[tuple[slice, torch.Tensor]]:
        """Some of the columns at a time, with their shares as (rows, columns)."""
        cells = [(row, column, share) for row, said in enumerate(self.shares) for column, share in said.items()]
        rows, columns, shares = torch.tensor(cells, dtype=torch.float64).reshape(-1, 3).T
        for start in range(0, concepts, _BLOCK):
            matrix, inside = (
                torch.zeros(len(self.rows), min(_BLOCK, concepts - start)),
                columns // _BLOCK * _BLOCK == start,
            )
            matrix[rows[inside].long(), columns[inside].long() - start] = shares[inside].float()
            yield slice(start, start + _BLOCK), matrix


def often_enough(truth: torch.Tensor) -> torch.Tensor:
    """Which columns have enough photos with the concept and without, to learn or check it."""
    return torch.minimum(truth.sum(0), (~truth).sum(0)) >= LEAST_CASES


def subject(reading: Reading) -> str | None:
    """What a concept describes: "crown" for "red crown", and "bill" for "hooked bill"."""
    if reading.denied:
        return None
    claim = reading.shown[0]
    return stem_line(claim.thing if claim.descriptions else claim.text.partition(" ")[2]).strip() or None


def rival_groups(readings: Sequence[Reading]) -> list[list[int]]:
    """The concepts that describe one subject in different ways."""
    groups = defaultdict(list)
    for at, reading in enumerate(readings):
        groups[subject(reading)].append(at)
    return [group for name, group in groups.items() if name and len(group) > 1]


@dataclass
class _Linear:
    """A linear function of evidence and features for each concept, with its `values` (photos, concepts)."""

    weights: torch.Tensor
    directions: torch.Tensor
    biases: torch.Tensor
    values: torch.Tensor

    def scaled(self, factor: torch.Tensor | float, shift: torch.Tensor | float = 0) -> "_Linear":
        factor = torch.as_tensor(factor).expand_as(self.biases)
        directions = self.directions * factor[:, None]
        return _Linear(self.weights * factor, directions, self.biases * factor + shift, self.values * factor + shift)

    def standard(self, rows: torch.Tensor) -> "_Linear":
        deviation, mean = torch.std_mean(self.values[rows], 0, correction=0)
        factor = torch.where(deviation > 1e-5, 1 / deviation, 0)
        return self.scaled(factor, -mean * factor)

    def __add__(self, other: "_Linear") -> "_Linear":
        return _Linear(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


class _Regression:
    """Ridge regressions on standardised features. A photo that they learn from is answered as if left out."""

    def __init__(self, features: torch.Tensor, rows: torch.Tensor, dim: int) -> None:
        self.features, self.rows = features, rows
        deviation, self.mean = torch.std_mean(features[rows], 0, correction=0)
        # A colour that hardly any photo has must not decide when it does come.
        self.deviation = deviation.maximum(torch.where(torch.arange(len(deviation)) < dim, 1e-6, _LEAST_SPREAD))
        self.left, self.sizes, self.right = torch.linalg.svd((features[rows] - self.mean) / self.deviation, False)

    def fit(self, targets: torch.Tensor) -> _Linear:
        targets, count = targets - targets.mean(0), len(targets)
        projected, least = self.left.T @ targets, torch.full(targets.shape[1:], torch.inf)
        weights, held_out = torch.zeros_like(projected), torch.zeros_like(targets)
        for ridge in _RIDGES:
            gains = self.sizes / (self.sizes**2 + ridge * len(self.mean))
            leverage = self.left**2 @ (gains * self.sizes) + 1 / count
            errors = (targets - self.left @ ((gains * self.sizes)[:, None] * projected)) / (1 - leverage[:, None])
            better = (loss := errors.square().sum(0)) < least
            least, weights = least.minimum(loss), torch.where(better, gains[:, None] * projected, weights)
            # Leaving a photo out also moves the mean away from its own target, which would give that away.
            held_out = torch.where(better, targets - errors + targets / (count - 1), held_out)
        directions = weights.T @ self.right / self.deviation
        values = (self.features - self.mean) @ directions.T
        values[self.rows] = held_out
        return _Linear(torch.zeros(len(directions)), directions, -directions @ self.mean, values)


def _joined(cues: Sequence[_Linear], rows: torch.Tensor, truth: torch.Tensor, belief: tuple[float, float]) -> _Linear:
    """Each concept's logistic regression on the cues, by Newton steps. No slope is negative."""
    design = pad(torch.stack([cue.values[rows].T for cue in cues], 1), (0, 0, 0, 1), value=1.0)  # concepts, cues, rows
    prior, firmness = (torch.tensor([value] * len(cues) + [0.0]) for value in belief)
    weights, known = torch.zeros(len(design), len(prior)), truth.T.float().contiguous()
    moving = often_enough(truth).nonzero()[:, 0]
    weights[:, -1] = known.mean(1).logit(1e-3)
    for _ in range(20):
        own, now = design[moving], weights[moving]
        chances = (own * now[..., None]).sum(1, keepdim=True).sigmoid()
        slopes = (own * (chances - known[moving, None])).sum(-1) + (now - prior) * firmness
        free = ((now > 0) | (slopes < 0) | (firmness == 0)).float()
        curvature = (own * (chances * (1 - chances))) @ own.mT * free[:, None] * free[..., None]
        step = torch.linalg.solve(curvature + torch.diag(firmness + 0.01), slopes * free).clamp(-1, 1)
        weights[moving] -= step
        weights[:, :-1].clamp_(min=0)
        moving = moving[step.abs().amax(1) > 1e-4]
    first, *others = (cue.scaled(slope) for cue, slope in zip(cues, weights.T, strict=False))
    return sum(others, first).scaled(1, weights[:, -1])


def _granted(things: torch.Tensor, described: torch.Tensor) -> torch.Tensor:
    """A described thing that the backbone finds in hardly any photo, such as a nape, is taken to be in all."""
    seen = (things.float().exp() >= PRESENT_FROM).float().mean(0) > 0.02
    return torch.where(described, torch.where(seen, UNSURE_FROM, 1e-12), 1)


def fit_detectors(
    log_chances: torch.Tensor,
    features: torch.Tensor,
    texts: torch.Tensor,
    readings: Sequence[Reading],
    rows: torch.Tensor,
    said: Said,
    calibrated: bool = True,
) -> tuple[Detectors, torch.Tensor]:
    """The detectors, and their probabilities (photos, concepts). Only `rows` and `said.rows` are learnt from.

    Where presence is not `calibrated` its level means nothing, and a concept is found where it stands out.
    """
    described = torch.tensor([not each.denied and bool(each.shown[0].descriptions) for each in readings])
    dim, texts = texts.shape[1], pad(texts, (0, features.shape[1] - texts.shape[1]))
    contrasts, levels = texts.clone(), torch.zeros(len(texts))
    learning = features[rows]
    for group in rival_groups(readings):
        contrasts[group] -= (texts[group].sum(0) - texts[group]) / (len(group) - 1)
        # Presence knows the rivals of a colour, but would call every bill hooked, and straight too.
        shares = (100 * learning @ texts[group].T).softmax(1).mean(0)
        levels[group] = torch.where(described[group], 0, (shares / shares.max()).clamp(min=0.01).log())
    regression = _Regression(features, said.rows, dim) if len(said.rows) >= 2 * LEAST_CASES else None
    detectors, probabilities = Detectors(*texts.shape), torch.empty(log_chances.shape[:2])
    for some, shares in said.blocks(len(texts)):
        detectors.granted[some] = _granted(log_chances[rows, some, 1], described[some])
        located, nothing = evidence(log_chances[:, some], detectors.granted[some]), torch.zeros(shares.shape[1])
        presence = _Linear(nothing + 1, 0 * contrasts[some], nothing, located)
        contrast = _Linear(nothing, contrasts[some], nothing, features @ contrasts[some].T)
        untaught = (presence.standard(rows) + contrast.standard(rows).scaled(_CONTRAST)).standard(rows)
        deviation, mean = torch.std_mean(located[rows], 0, correction=0)
        fitted = untaught.scaled(deviation.clamp(min=1), mean + levels[some]) if calibrated else untaught.scaled(2, -1)
        learnt = often_enough(shares > 0)
        if regression and learnt.any():
            cues = [untaught, regression.fit(shares.sqrt()).standard(said.rows)]
            mixed = _joined(cues, said.rows, shares > 0, _MIXING).standard(said.rows)
            taught = _joined([mixed], said.rows, shares > 0, _SURENESS)
            lift = 0 if said.complete else _UNSAID * learnt
            fitted = fitted.scaled((~learnt).float()) + taught.scaled(learnt.float(), lift)
        detectors.presence_weights[some], detectors.directions[some] = fitted.weights, fitted.directions
        detectors.biases[some], probabilities[:, some] = fitted.biases, fitted.values.sigmoid()
    return detectors, probabilities


def fit_familiarity(embeddings: torch.Tensor, folds: Sequence[torch.Tensor]) -> Familiarity:
    """Its limit is passed by few photos that were held out."""
    rank = max(min(_RANK, len(embeddings) // 8, embeddings.shape[1] // 4), 1)

    def fitted(rows: torch.Tensor) -> Familiarity:
        result = Familiarity(rank, embeddings.shape[1])
        result.centre = rows.mean(0)
        result.axes = torch.linalg.eigh((rows - result.centre).T @ (rows - result.centre))[1].T[-rank:].contiguous()
        return result

    distances = torch.cat([fitted(embeddings[~fold]).distances(embeddings[fold]) for fold in folds])
    familiarity = fitted(embeddings)
    familiarity.limit = distances.quantile(1 - _UNFAMILIAR_SHARE, interpolation="higher")
    return familiarity
