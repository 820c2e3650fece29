"""Giving a model the probes for some lessons, and saying how well they do on marks that they did not see."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import torch
from PIL import Image, ImageOps

from conceptlens.chili.calibration.collages import backdrops
from conceptlens.chili.teaching.lessons import Lesson
from conceptlens.chili.teaching.probes import Course, presence_probes, rivals_of
from conceptlens.chili.teaching.unmarked import agreed_targets, guesses
from conceptlens.data import Sample
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.messages import InputError
from modeling_chili import ChiliModel
from modeling_chili.sharpening import resized
from modeling_chili.taught import LIFT, WHERE_GRID, WHETHER_GRID, with_neighbours
from modeling_chili.views import MASK_FLOOR, MASK_SHARE
from modeling_common.configuration_base import saved_config
from modeling_common.images import ImagePreparation
from modeling_common.model_card import last_name

_RADIUS = 0.1  # of the longer side, as in part pointing
_JUDGED = 56
_RIDGE, _RIDGE_UNMARKED = 60.0, 300.0
UNCHECKED = "not checked, as no mark could be held out"


def refuse_to_forget(out: str | Path, kept: Iterable[str]) -> None:
    """Stop if the model in `out` was taught more than the one that is to replace it."""
    known = {name.casefold() for name in kept}
    if lost := [name for name in saved_config(out).get("taught") or () if name.casefold() not in known]:
        raise InputError(
            f"The model in '{out}' was taught {lost[:5]}, which would be lost. Name another --out, or to teach it "
            "more, run `teach` with that folder as --model."
        )


def _held_out_figure(name: str, lessons: list[Lesson], logits: torch.Tensor) -> str:
    """From one concept's held-out logits, (photos, patches)."""
    hits, overlap, union, masks = [], 0.0, 0.0, 0
    for lesson, heat in zip(lessons, resized(logits, _JUDGED).sigmoid(), strict=True):
        if heat.isnan().any():
            continue
        if name in lesson.areas:
            guess, truth = heat > max(MASK_SHARE * float(heat.max()), MASK_FLOOR), lesson.target(name, _JUDGED) >= 0.5
            overlap, union, masks = overlap + int((guess & truth).sum()), union + int((guess | truth).sum()), masks + 1
        elif name in lesson.points:
            peak = (torch.tensor(divmod(int(heat.argmax()), _JUDGED)[::-1]) + 0.5) / _JUDGED
            apart = ((torch.tensor(lesson.points[name]) - peak) * torch.tensor(lesson.size)).norm(dim=1)
            hits.append(bool(apart.min() <= _RADIUS * max(lesson.size)))
    figures = [f"found in {sum(hits)} of {len(hits)} held-out photos"] if hits else []
    figures += [f"IoU {overlap / max(union, 1):.0%} in {masks} held-out photos"] if masks else []
    return "; ".join(figures) or UNCHECKED


def _add(model: ChiliModel, names: list[str], where: torch.Tensor, rivals: torch.Tensor, whether: torch.Tensor) -> None:
    """What the model was taught before stays, unless it is taught again."""
    if earlier := model._finder().taught:
        again = {name.casefold() for name in names}
        kept = [at for at, name in enumerate(earlier.names) if name.casefold() not in again]
        names = [*(earlier.names[at] for at in kept), *names]
        where = torch.cat([earlier.where[:, kept].cpu(), where], 1)
        whether = torch.cat([earlier.whether[:, kept].cpu(), whether], 1)
        rivals = torch.block_diag(earlier.rivals[kept][:, kept].cpu(), rivals)
    model._keep(taught_where=where, taught_rivals=rivals, taught_whether=whether)
    guide = model._loaded_guide().identity
    model.config.taught = names
    model.config.guide = model.config.guide or {
        **asdict(guide),
        "id": guide.id if guide.revision else last_name(guide.id),
    }


@torch.no_grad()
def teach_lessons(scorer: Scorer, names: list[str], lessons: list[Lesson], photos: PhotoPass) -> dict[str, str]:
    """Teach `scorer.model`, and return each concept's held-out figure in words."""
    finder, crop = scorer.model._finder(), scorer.model.config.resize == "crop"
    marked = any(lesson.points or lesson.areas for lesson in lessons)
    fine_view = finder.guide().preparation(WHERE_GRID)
    coarse_view = ImagePreparation.of({**finder.backbone.image_settings, "mean": (0, 0, 0), "std": (1, 1, 1)})

    def view(sample: Sample) -> Image.Image:
        image = sample.open()
        return ImageOps.fit(image, (min(image.size),) * 2) if crop else image

    def coarse_features(images: Iterable[Image.Image]) -> torch.Tensor:
        return finder.coarse_features(torch.stack([coarse_view.pixels(image) for image in images])).cpu()

    fine, coarse, guessed = [], [], []
    concepts = None if marked else scorer.embed(names)
    for batch in PhotoPass(photos.batch_size, strict=True).loop([each.sample for each in lessons], view, "Teaching"):
        images = list(batch.values.values())
        fine.append(finder.features(torch.stack([fine_view.pixels(image) for image in images])).cpu())
        coarse.append(coarse_features(images))
        if concepts is not None:
            guessed += [guesses(finder, finder.encoded(each), concepts) for each in images]
    features = torch.cat(fine)

    def targets_on(grid: int) -> torch.Tensor:
        return torch.stack([torch.stack([lesson.target(name, grid) for name in names], 1) for lesson in lessons])

    if marked:
        targets, coarse_targets, ridge = targets_on(WHERE_GRID), targets_on(WHETHER_GRID), _RIDGE
    else:
        targets, ridge = agreed_targets(features, torch.stack(guessed)), _RIDGE_UNMARKED
        coarse_targets = resized(targets.mT, WHETHER_GRID).mT
    known = torch.tensor(
        [[not marked or each.marks(name) or name in each.absent for name in names] for each in lessons]
    )
    points = torch.tensor([not any(name in lesson.areas for lesson in lessons) for name in names])
    rivals = rivals_of(targets, known, points)
    where = Course(with_neighbours(features), targets, known, rivals, 0.5, ridge)
    whether = Course(torch.cat(coarse), coarse_targets, known, None, 0.7, ridge / 3)
    _add(scorer.model, names, where.fit(), rivals, presence_probes(whether, coarse_features(backdrops()), marked))
    if not marked:
        return dict.fromkeys(names, UNCHECKED)
    logits = where.held_out() + LIFT
    return {name: _held_out_figure(name, lessons, logits[..., at]) for at, name in enumerate(names)}
