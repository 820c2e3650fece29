"""Fitting concept detectors, from photos and what is said of them. No class label comes near."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch.nn.functional import pad

from conceptlens.english import lemma_line
from conceptlens.localization.learning.learner import Learner
from conceptlens.localization.learning.regressions import Linear
from conceptlens.localization.learning.weak_labels import WeakLabels
from modeling_localizer.concept_grammar import Parse
from modeling_localizer.concept_parser import ParsedConcepts
from modeling_localizer.detectors import Detectors, evidence
from modeling_localizer.presence import PRESENT_FROM, UNSURE_FROM

_CONTRAST = 1.5  # beside presence, both standardised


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
    learner: Learner,
    concepts: ParsedConcepts,
    weak_labels: WeakLabels,
    calibrated: bool = True,
    unusual: bool = False,
) -> tuple[Detectors, torch.Tensor]:
    """The detectors, and their probabilities (photos, concepts).

    Where presence is not `calibrated` its level means nothing, and a concept is found where it stands out. On
    `unusual` photos the backbone's reading of a word has to earn its say.
    """
    features, rows = learner.features, learner.rows
    described = torch.tensor([not parse.negated and bool(parse.affirmed[0].attributes) for parse in concepts.parses])
    is_taught = torch.tensor(concepts.needs_pixels)
    texts = pad(concepts.embeddings.cpu(), (0, features.shape[1] - concepts.embeddings.shape[1]))
    contrasts, levels, learning = texts.clone(), torch.zeros(len(texts)), features[rows]
    for group in sibling_groups(concepts.parses, weak_labels.things):
        contrasts[group] -= (texts[group].sum(0) - texts[group]) / (len(group) - 1)
        # Presence knows a colour's siblings, but would call every bill hooked, and straight too.
        shares = (100 * learning @ texts[group].T).softmax(1).mean(0)
        levels[group] = torch.where(described[group], 0, (shares / shares.max()).clamp(min=0.01).log())
    contrasts[is_taught & ~described] = 0  # a taught name means what its examples showed, whatever its words
    detectors, probabilities = Detectors(*texts.shape), torch.empty(log_probabilities.shape[:2])
    for block in weak_labels.blocks(len(texts)):
        some, nothing = block.columns, torch.zeros(len(block.columns))
        found = log_probabilities[:, some]
        detectors.granted[some] = _granted(found[rows, :, 1], described[some])
        located = evidence(found, detectors.granted[some])
        presence = Linear(nothing + 1, 0 * contrasts[some], nothing, located)
        contrast = Linear(nothing, contrasts[some], nothing, features @ contrasts[some].T)
        untaught = (presence.standard(rows) + contrast.standard(rows).scaled(_CONTRAST)).standard(rows)
        deviation, mean = torch.std_mean(located[rows], 0, correction=0)
        scale, shift = (deviation.clamp(min=1), mean + levels[some]) if calibrated else (2, -1)
        fitted = learner.learn(block, untaught.scaled(scale, shift), is_taught[some] | (not unusual))
        detectors.presence_weights[some], detectors.directions[some] = fitted.weights, fitted.directions
        detectors.biases[some], probabilities[:, some] = fitted.biases, fitted.values.sigmoid()
    return detectors, probabilities
