"""Teaching names from a support set: from its points, boxes and masks, or from guesses where it has none."""

from collections.abc import Iterable

import torch
from PIL import Image

from conceptlens.cleaning.duplicates import originals, units
from conceptlens.data import Sample
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.localization.calibration.collages import backdrops
from conceptlens.localization.teaching.figures import place_figures, verdict_figures
from conceptlens.localization.teaching.lessons import Lesson, add_lesson
from conceptlens.localization.teaching.probes import ProbeTask, exclusions_of
from conceptlens.localization.teaching.support_set import SupportExample
from conceptlens.localization.teaching.unmarked import agreed_targets, guesses
from conceptlens.localization.teaching.whether import Presence, presence_probes
from conceptlens.measures.detection import balanced_accuracy
from modeling_common.images import ImagePreparation
from modeling_common.patch_grids import resized
from modeling_common.patch_reader import PRESENCE_GRID
from modeling_localizer.few_shot_probes import LIFT, LOCATION_GRID, with_neighbours

_RIDGE, _RIDGE_UNMARKED = 60.0, 300.0
_ONE_OBJECT = 0.5  # of so few photos, this share may well be exposures of one


def _coarse_features(scorer: Scorer, images: Iterable[Image.Image]) -> torch.Tensor:
    view = ImagePreparation.of({**scorer.model.backbone.image_settings, "mean": (0, 0, 0), "std": (1, 1, 1)})
    return scorer.localizer.encode_patches(torch.stack(list(map(view.pixels, images))), PRESENCE_GRID).cpu()


def unrelated_patches(scorer: Scorer) -> torch.Tensor:
    """Of the sample photos, in which nothing that users teach should be found."""
    kind = f"unrelated {scorer.localizer.dense_key()}"
    return scorer.encoder.cached(kind, ["backdrops"], lambda _: [_coarse_features(scorer, backdrops())])[0]


def _judge(lesson: Lesson, support: list[SupportExample], presence: Presence) -> None:
    for at, name in enumerate(lesson.names):
        rows, peaks, outside = presence.held_out[:, at], presence.peaks[:, at], presence.outside[:, at]
        shown, lacking = presence.shown[:, at] & rows, presence.lacking[:, at] & rows
        lesson.verdicts[name] = verdict_figures(peaks[shown], peaks[lacking], outside[rows & ~outside.isnan()])
        lesson.accuracies[name] = balanced_accuracy(shown[shown | lacking], peaks[shown | lacking] >= 0)
        lesson.unseen[name] = {each.sample.name: float(peak) for each, peak in zip(support, peaks, strict=True)}


@torch.no_grad()
def teach_from_marks(scorer: Scorer, names: list[str], support: list[SupportExample], photos: PhotoPass) -> Lesson:
    """Teach `scorer.model`. The photos are not cached, as they may be a visitor's."""
    localizer, fine_view = scorer.localizer, scorer.localizer.patch_encoder.preparation(LOCATION_GRID)
    marked = any(example.points or example.areas for example in support)
    known = torch.tensor([[not marked or each.marks(n) or n in each.absent for n in names] for each in support])
    rows = known.any(1)  # the other photos may teach whether, but not where

    def view(sample: Sample) -> Image.Image:
        return scorer.model.config.preparation.visible(sample.open())

    fine, coarse, guessed = [], [], []
    concepts = None if marked else scorer.embed(names)
    for batch in PhotoPass(photos.batch_size, strict=True).loop([each.sample for each in support], view, "Teaching"):
        coarse.append(_coarse_features(scorer, batch.values.values()))
        if images := [image for row, image in batch.values.items() if rows[row]]:
            fine.append(localizer.encode_patches(torch.stack(list(map(fine_view.pixels, images))), LOCATION_GRID).cpu())
        if concepts is not None:
            guessed += [guesses(localizer, localizer.encode_view(each), concepts) for each in images]
    features = torch.cat(fine)

    def targets_on(grid: int) -> torch.Tensor:
        return torch.stack([torch.stack([example.target(name, grid) for name in names], 1) for example in support])

    if marked:
        targets, coarse_targets, ridge = targets_on(LOCATION_GRID)[rows], targets_on(PRESENCE_GRID), _RIDGE
    else:
        targets, ridge = agreed_targets(features, torch.stack(guessed)), _RIDGE_UNMARKED
        coarse_targets = resized(targets.mT, PRESENCE_GRID).mT
    outlined = torch.tensor([any(name in example.areas for example in support) for name in names])
    exclusions = exclusions_of(targets, known[rows], ~outlined)
    samples, patches = [each.sample for each in support], torch.cat(coarse)
    copies = units(samples, originals(samples, patches.mean(1), _ONE_OBJECT))
    groups = torch.from_numpy(copies).unique(return_inverse=True)[1]
    where = ProbeTask(with_neighbours(features), targets, known[rows], exclusions, 0.5, ridge, groups[rows])
    whether = ProbeTask(patches, coarse_targets, known, None, 0.7, ridge / 3, groups)
    presence = presence_probes(whether, unrelated_patches(scorer), outlined, marked)
    lesson = Lesson(names, where.fit(), exclusions, presence.probes)
    if marked:
        logits, placed = where.held_out() + LIFT, [each for each, row in zip(support, rows, strict=True) if row]
        lesson.places = {name: place_figures(name, placed, logits[..., at]) for at, name in enumerate(names)}
        _judge(lesson, support, presence)
    add_lesson(localizer, lesson)
    return lesson
