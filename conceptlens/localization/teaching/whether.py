"""Probes for whether a marked concept is there, learnt from its marks and from all that was left unmarked."""

from dataclasses import dataclass, replace

import torch
from torch.nn.functional import max_pool2d

from conceptlens.localization.teaching.probes import ProbeTask
from modeling_common.patch_grids import as_squares
from modeling_localizer.few_shot_probes import probe_logits

_SPAN = 8  # log odds from a usual photo with the concept to one without
_LEAST_UNMARKED, _TRAILS, _QUIET = 5, 0.35, 0.8  # photos; a share of that span; a share of the marked photos
_LOOSER = 0.25  # times the ridge, so that the probes can tell a flaw from its look-alikes
# The cut lies above this share of what lacks an outlined concept, but keeps this share of the photos that taught it.
_CLEARED, _KEPT = 0.95, 0.7


def _quantile(values: torch.Tensor, among: torch.Tensor, share: float) -> torch.Tensor:
    return values.where(among, torch.nan).nanquantile(share, 0)


@dataclass
class Presence:
    """The highest logit of a probe is above 0 where its concept is. The other fields are (photos, concepts)."""

    probes: torch.Tensor
    peaks: torch.Tensor  # by probes that never saw the photo, where there are any
    outside: torch.Tensor  # the same, away from a photo's boxes and masks; else NaN
    shown: torch.Tensor
    lacking: torch.Tensor  # as DATA says, or as it was taken to
    held_out: torch.Tensor


def _fitted(task: ProbeTask, unrelated: torch.Tensor, outlined: torch.Tensor, check: bool) -> Presence:
    probes = task.fit()
    seen = probe_logits(task.features, probes)
    logits = task.held_out() if check else torch.full_like(seen, torch.nan)
    held_out, logits = ~logits[:, 0].isnan(), logits.where(~logits.isnan(), seen)
    peaks, shown = logits.amax(1), task.targets.sum(1) > 0
    lacking = task.known & ~shown
    near = max_pool2d(as_squares(task.targets.mT), 5, 1, 2).flatten(2).mT > 0
    has_outside = shown & outlined & ~near.all(1)
    outside, seen_outside = (each.masked_fill(near, -torch.inf).amax(1) for each in (logits, seen))
    outside = outside.where(has_outside, torch.nan)

    high, hidden = _quantile(peaks, shown, 0.5), _quantile(peaks, lacking, 0.5)
    gap = (high - probe_logits(unrelated, probes).amax(1).quantile(0.7, 0)).clamp(min=1)
    # A photo of the same kind that hides a part is the harder case, but there are too few to rest on alone.
    cut = torch.fmax(high - 0.38 * gap, ((high + hidden) / 2).minimum(high - 0.28 * gap))
    # What lies beside a box, or in a photo without one, is as like a flaw as anything gets, and there is much of it.
    others = torch.cat([peaks.where(lacking & outlined, torch.nan), outside])
    # With no photo that lacks it, the cut also keeps well clear of what the final probes find beside their own boxes.
    halfway = (_quantile(seen_outside, has_outside, _CLEARED) + _quantile(seen.amax(1), shown, 0.5)) / 2
    clear = torch.fmax(others.nanquantile(_CLEARED, 0), halfway.where(~lacking.any(0), torch.nan))
    cut = torch.fmax(cut, clear.minimum(_quantile(seen.amax(1), shown, 1 - _KEPT)))
    scale = _SPAN / torch.fmin(gap, (high - others.nanquantile(0.5, 0)).clamp(min=1))
    calibrated = torch.cat([probes[:-1], probes[-1:] - cut]) * scale
    return Presence(calibrated, (peaks - cut) * scale, (outside - cut) * scale, shown, lacking, held_out)


def presence_probes(task: ProbeTask, unrelated: torch.Tensor, outlined: torch.Tensor, check: bool) -> Presence:
    """`unrelated` are the patches of photos of other things. `outlined` says which concepts have boxes or masks.

    A photo without a mark may lack a flaw, or have a beak that nobody clicked. Among points it counts as lacking only
    if such photos as a whole score far below the marked ones. Whoever draws outlines seldom leaves one out, so there it
    does unless most of them are called present by probes that are otherwise quiet.
    """
    first = _fitted(task, unrelated, outlined, check)
    unmarked, high = ~task.known, _quantile(first.peaks, first.shown, 0.5)
    typical = _quantile(first.peaks, unmarked, 0.5)
    is_quiet = first.outside.nanquantile(_QUIET, 0) < 0
    lacks = torch.where(outlined, ~(is_quiet & (typical > 0)), high - typical > _TRAILS * _SPAN)
    lacking = unmarked & lacks & (unmarked.sum(0) >= _LEAST_UNMARKED) & (first.held_out & first.shown).any(0)
    if not lacking.any():
        return first
    # One that scores as the marked ones did in training was more likely overlooked. It teaches nothing, but is counted.
    overlooked = first.peaks > _quantile(probe_logits(task.features, first.probes).amax(1), first.shown, 0.5)
    wider = replace(task, known=task.known | (lacking & ~overlooked), ridge=task.ridge * _LOOSER)
    second = _fitted(wider, unrelated, outlined, check)
    return replace(second, lacking=second.lacking | lacking)
