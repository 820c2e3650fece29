"""Teaching names from which photos have them. Where nobody marked one, its detector shows the probes where to look."""

from collections.abc import Sequence

import torch
from torch.nn.functional import normalize

from conceptlens.data import Sample
from conceptlens.encoding import Scorer
from conceptlens.localization.discovery import spread
from conceptlens.localization.learning.learner import Learner
from conceptlens.localization.learning.mentions import Mentions
from conceptlens.localization.learning.regressions import Linear
from conceptlens.localization.learning.weak_labels import WeakLabels
from conceptlens.localization.teaching.figures import verdict_figures
from conceptlens.localization.teaching.from_marks import unrelated_patches
from conceptlens.localization.teaching.lessons import Lesson, Unseen, add_lesson, detectors_of
from conceptlens.localization.teaching.probes import ProbeTask
from conceptlens.localization.teaching.support_set import MOST_PHOTOS
from conceptlens.measures.detection import balanced_accuracy
from modeling_localizer.detectors import detector_heat
from modeling_localizer.few_shot_probes import LEEWAY, probe_logits

_RIDGE = 100.0
_KIND_LOGIT, _KIND_SPAN, _LEAST_GAP = 6.0, 12.0, 0.1  # in the least typical photo; down to an unrelated one; in cosine


def _marked_before(scorer: Scorer, names: Sequence[str]) -> dict[int, int]:
    """For the names that marks taught, their probes' columns. A name from answers alone has no say of its patches."""
    localizer, probes = scorer.localizer, scorer.localizer.probes
    weights = detectors_of(localizer, probes.detectors if probes else None, len(localizer.taught))[0]
    columns = {name.casefold(): at for at, name in enumerate(localizer.taught) if weights[at] > 0}
    return {at: columns[name.casefold()] for at, name in enumerate(names) if name.casefold() in columns}


def _dense(scorer: Scorer, samples: Sequence[Sample]) -> torch.Tensor:
    batches = scorer.encoder.batches(samples, "Reading patches")
    return torch.cat([scorer.localizer.dense_features(scorer.with_dense(batch)).cpu() for batch in batches])


def _truth(said: WeakLabels, photos: int, concepts: int) -> torch.Tensor:
    """(photos, concepts): 1, 0 or NaN."""
    truth = torch.full((photos, concepts), torch.nan)
    for block in said.blocks(concepts):
        truth[block.rows[:, None], block.columns] = (block.shares > 0).float()
    return truth


def _kind_probe(dense: torch.Tensor, unrelated: torch.Tensor) -> torch.Tensor:
    """It fires in any photo like these, which leaves the answer to the detector, and in no unrelated one."""
    direction = normalize(dense.mean((0, 1)) - unrelated.mean((0, 1)), dim=0)
    high, low = (dense @ direction).amax(1).min(), (unrelated @ direction).amax(1).max()
    slope = _KIND_SPAN / (high - low) if high - low > _LEAST_GAP else 0  # else they are of all kinds
    return torch.cat([slope * direction, (_KIND_LOGIT - slope * high)[None]])


def _placed(scorer: Scorer, names: list[str], dense: torch.Tensor, heat: torch.Tensor, truth: torch.Tensor) -> Lesson:
    """Probes whose marks are the detectors' heat, in the photos that have a concept."""
    where = ProbeTask(dense, heat.mT * (truth == 1)[:, None], ~truth.isnan(), None, 0.5, _RIDGE)
    presence = _kind_probe(dense, unrelated_patches(scorer))[:, None].repeat(1, len(names))
    return Lesson(names, where.fit(), torch.zeros(len(names), len(names)), presence)


@torch.no_grad()
def teach_from_answers(
    scorer: Scorer, names: list[str], samples: Sequence[Sample], mentions: Mentions, unseen: Unseen
) -> dict[str, list[str]]:
    """Each of the names has a yes and a no. Returns their held-out figures."""
    localizer, learner, said = scorer.localizer, Learner.of(scorer, samples), mentions.among(samples, names)
    truth, marked = _truth(said, len(samples), len(names)), _marked_before(scorer, names)
    rows, peaks = (~truth.isnan()).any(1).nonzero()[:, 0], torch.zeros_like(truth)
    if localizer.probes and marked:
        probes = localizer.probes.presence[:, [*marked.values()]].cpu()
        for some in torch.arange(len(samples)).split(MOST_PHOTOS):
            peaks[some[:, None], [*marked]] = probe_logits(_dense(scorer, [samples[at] for at in some]), probes).amax(1)
        for at in marked:
            held_out = unseen.get(names[at], {})
            peaks[:, at] = torch.tensor([held_out.get(s.name, p) for s, p in zip(samples, peaks[:, at], strict=True)])
    detectors, logits = detectors_of(localizer, None, len(names)), torch.empty_like(truth)
    is_marked = torch.tensor([at in marked for at in range(len(names))])
    for block in said.blocks(len(names)):
        some, nothing = block.columns, torch.zeros(len(block.columns))
        before = Linear(is_marked[some].float(), detectors[1:-1, some].T * 0, nothing, peaks[:, some])
        fitted = learner.learn(block._replace(answered=True), before, is_marked[some])
        weights = fitted.weights.clamp(min=1e-6) * is_marked[some]
        detectors[:, some] = torch.cat([weights[None], fitted.directions.T, fitted.biases[None]])
        logits[:, some] = fitted.values.where(~is_marked[some], fitted.values.minimum(peaks[:, some] + LEEWAY))

    if new := [at for at in range(len(names)) if at not in marked]:
        chosen = {*spread(rows.tolist(), MOST_PHOTOS), *(truth[:, new] == 1).int().argmax(0).tolist()}
        dense = _dense(scorer, [samples[row] for row in sorted(chosen)])
        heat = detector_heat(detectors[1:-1, new].T, dense)
        lesson = _placed(scorer, [names[at] for at in new], dense, heat, truth[sorted(chosen)][:, new])
        lesson.detectors = detectors[:, new]
        add_lesson(localizer, lesson)
    assert localizer.probes is not None
    columns, figures = {name.casefold(): at for at, name in enumerate(localizer.taught)}, {}
    table, config = detectors_of(localizer, localizer.probes.detectors, len(columns)), localizer.config
    for at, name in enumerate(names):
        own, known, column = logits[:, at], truth[:, at], columns[name.casefold()]
        table[:, column], taught = detectors[:, at], localizer.taught[column]
        accuracy = balanced_accuracy(known[~known.isnan()] > 0, own[~known.isnan()] >= 0)
        config.taught_accuracy = {**(config.taught_accuracy or {}), taught: accuracy}
        figures[taught] = verdict_figures(own[known == 1], own[known == 0])
    localizer.set_parts({f"probes.{n}": t for n, t in (localizer.probes.state_dict() | {"detectors": table}).items()})
    return figures
