"""Giving a model the probes for a support set, and saying how well they do on marks that they did not see."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import torch
from PIL import Image

from conceptlens.data import Sample
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.localization.calibration.collages import backdrops
from conceptlens.localization.teaching.probes import ProbeTask, exclusions_of, presence_probes
from conceptlens.localization.teaching.support_set import SupportExample
from conceptlens.localization.teaching.unmarked import agreed_targets, guesses
from conceptlens.messages import InputError
from modeling_common.configuration_base import saved_config
from modeling_common.images import ImagePreparation
from modeling_common.model_card import last_name
from modeling_localizer.few_shot_probes import LIFT, LOCATION_GRID, PRESENCE_GRID, with_neighbours
from modeling_localizer.localizer import ConceptLocalizer
from modeling_localizer.patch_grids import resized
from modeling_localizer.tiling import MASK_FLOOR, MASK_SHARE

_RADIUS = 0.1  # of the longer side, as in part pointing
_JUDGED = 56
_RIDGE, _RIDGE_UNMARKED = 60.0, 300.0
UNCHECKED = "not checked, as no mark could be held out"


def refuse_to_forget(out: str | Path, kept: Iterable[str]) -> None:
    """Stop if the model in `out` was taught more than the one that is to replace it."""
    known = {name.casefold() for name in kept}
    taught = saved_config(out).get("taught") or ()
    if lost := [name for name in taught if name.casefold() not in known]:
        raise InputError(
            f"The model in '{out}' was taught {lost[:5]}, which would be lost. Name another --out, or to teach it "
            "more, run `teach` with that folder as --model."
        )


def _held_out_figure(name: str, support: list[SupportExample], logits: torch.Tensor) -> str:
    """From one concept's held-out logits, (photos, patches)."""
    hits, overlap, union, masks = [], 0.0, 0.0, 0
    for example, heat in zip(support, resized(logits, _JUDGED).sigmoid(), strict=True):
        if heat.isnan().any():
            continue
        if name in example.areas:
            guess, truth = heat > max(MASK_SHARE * float(heat.max()), MASK_FLOOR), example.target(name, _JUDGED) >= 0.5
            overlap, union, masks = overlap + int((guess & truth).sum()), union + int((guess | truth).sum()), masks + 1
        elif name in example.points:
            peak = (torch.tensor(divmod(int(heat.argmax()), _JUDGED)[::-1]) + 0.5) / _JUDGED
            apart = ((torch.tensor(example.points[name]) - peak) * torch.tensor(example.size)).norm(dim=1)
            hits.append(bool(apart.min() <= _RADIUS * max(example.size)))
    figures = [f"found in {sum(hits)} of {len(hits)} held-out photos"] if hits else []
    figures += [f"IoU {overlap / max(union, 1):.0%} in {masks} held-out photos"] if masks else []
    return "; ".join(figures) or UNCHECKED


def _add(
    localizer: ConceptLocalizer,
    names: list[str],
    location: torch.Tensor,
    exclusions: torch.Tensor,
    presence: torch.Tensor,
) -> None:
    """What the model was taught before stays, unless it is taught again."""
    if earlier := localizer.probes:
        again = {name.casefold() for name in names}
        kept = [at for at, name in enumerate(localizer.taught) if name.casefold() not in again]
        names = [*(localizer.taught[at] for at in kept), *names]
        location = torch.cat([earlier.location[:, kept].cpu(), location], 1)
        presence = torch.cat([earlier.presence[:, kept].cpu(), presence], 1)
        exclusions = torch.block_diag(earlier.exclusions[kept][:, kept].cpu(), exclusions)
    localizer.set_parts({"probes.location": location, "probes.exclusions": exclusions, "probes.presence": presence})
    config, encoder = localizer.config, localizer.patch_encoder.identity
    config.taught = names
    config.guide = config.guide or {**asdict(encoder), "id": encoder.id if encoder.revision else last_name(encoder.id)}


@torch.no_grad()
def teach_from(scorer: Scorer, names: list[str], support: list[SupportExample], photos: PhotoPass) -> dict[str, str]:
    """Teach `scorer.model`, and return each concept's held-out figure in words."""
    localizer = scorer.localizer
    marked = any(example.points or example.areas for example in support)
    fine_view = localizer.patch_encoder.preparation(LOCATION_GRID)
    coarse_view = ImagePreparation.of({**localizer.backbone.image_settings, "mean": (0, 0, 0), "std": (1, 1, 1)})

    def view(sample: Sample) -> Image.Image:
        return scorer.model.config.preparation.visible(sample.open())

    def coarse_features(images: Iterable[Image.Image]) -> torch.Tensor:
        return localizer.encode_patches(
            torch.stack([coarse_view.pixels(image) for image in images]), PRESENCE_GRID
        ).cpu()

    fine, coarse, guessed = [], [], []
    concepts = None if marked else scorer.embed(names)
    for batch in PhotoPass(photos.batch_size, strict=True).loop([each.sample for each in support], view, "Teaching"):
        images = list(batch.values.values())
        fine.append(
            localizer.encode_patches(torch.stack([fine_view.pixels(image) for image in images]), LOCATION_GRID).cpu()
        )
        coarse.append(coarse_features(images))
        if concepts is not None:
            guessed += [guesses(localizer, localizer.encode_view(each), concepts) for each in images]
    features = torch.cat(fine)

    def targets_on(grid: int) -> torch.Tensor:
        return torch.stack([torch.stack([example.target(name, grid) for name in names], 1) for example in support])

    if marked:
        targets, coarse_targets, ridge = targets_on(LOCATION_GRID), targets_on(PRESENCE_GRID), _RIDGE
    else:
        targets, ridge = agreed_targets(features, torch.stack(guessed)), _RIDGE_UNMARKED
        coarse_targets = resized(targets.mT, PRESENCE_GRID).mT
    known = torch.tensor(
        [[not marked or each.marks(name) or name in each.absent for name in names] for each in support]
    )
    points = torch.tensor([not any(name in example.areas for example in support) for name in names])
    exclusions = exclusions_of(targets, known, points)
    where = ProbeTask(with_neighbours(features), targets, known, exclusions, 0.5, ridge)
    whether = ProbeTask(torch.cat(coarse), coarse_targets, known, None, 0.7, ridge / 3)
    presence = presence_probes(whether, coarse_features(backdrops()), marked)
    _add(localizer, names, where.fit(), exclusions, presence)
    if not marked:
        return dict.fromkeys(names, UNCHECKED)
    logits = where.held_out() + LIFT
    return {name: _held_out_figure(name, support, logits[..., at]) for at, name in enumerate(names)}
