"""The steps from a photo to its `Attribution`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from conceptlens.attribution.attribution import Attribution, Region
from conceptlens.attribution.naming import Namer
from conceptlens.attribution.questioning import Questioner
from conceptlens.attribution.segments import SIDE, segment, with_masks
from conceptlens.attribution.surrogate import IS_FLAT, contributions, kept_segments
from conceptlens.encoding import Scorer
from conceptlens.probing.edits import blanked, removed
from conceptlens.probing.field_of_view import Canvas, scaled
from modeling_localizer.footing import VISUAL, ZERO_SHOT, footing, footings
from modeling_localizer.presence import PRESENT_FROM

_MOST_OWN = 8  # of the user's concepts in one photo, the likeliest: each needs its share of the answers
Own = tuple[str, dict[str, Any], np.ndarray]  # a concept, its footing and its mask


class Attributor:
    """It caches no photo, which may be a visitor's. What the scorer's model was taught counts among the concepts."""

    def __init__(self, scorer: Scorer, questioner: Questioner, method: str | None = None) -> None:
        self.scorer, self.localizer, self.questioner, self.method = scorer, scorer.localizer, questioner, method

    @cached_property
    def _namer(self) -> Namer:
        """Not at the start, when a ZeroGPU Space can run nothing."""
        return Namer(self.localizer)

    def _own(self, canvas: Canvas, concepts: Sequence[str]) -> list[Own]:
        """Those that are present in the photo, with their masks within the view."""
        if not (names := list(dict.fromkeys([*concepts, *self.localizer.taught]))):
            return []
        features, parsed = self.localizer.encode_image(canvas.photo), self.scorer.parsed(names)
        probabilities = self.localizer.presence(features, parsed)[0]
        likeliest = probabilities.argsort(descending=True, stable=True)[:_MOST_OWN].tolist()
        if not (found := [at for at in likeliest if probabilities[at] >= PRESENT_FROM]):
            return []
        present = parsed.select(found)
        drawings = self.localizer.heatmaps(canvas.photo, features, present, self.method)
        masks = (_resized(canvas.within(mask), (SIDE, SIDE)) for _, mask in drawings)
        return list(zip(present.names, footings(present, self.localizer.config), masks, strict=True))

    def _regions(
        self, view: Image.Image, segments: np.ndarray, own: dict[int, Own], values: np.ndarray
    ) -> list[Region]:
        regions = [Region(name, [at], 0, **ground) for at, (name, ground, _) in own.items()]
        users = {region.concept.casefold(): region for region in regions}
        free = [at for at in range(len(values)) if at not in own]
        for name, members in self._namer(view, segments, free):
            if name.casefold() in users:
                users[name.casefold()].segments += members
            else:
                regions.append(Region(name, members, 0, **footing(ZERO_SHOT if name else VISUAL)))
        for region in regions:
            region.contribution = float(values[region.segments].sum())
        return sorted(regions, key=lambda region: -region.contribution)

    @torch.no_grad()
    def __call__(self, photo: Image.Image, target: str | None = None, concepts: Sequence[str] = ()) -> Attribution:
        """For the `target` class, or else for the classifier's answer."""
        self.questioner.require(target)
        canvas = self.questioner.canvas(photo)
        own = self._own(canvas, concepts)
        segments, masks = with_masks(segment(self.localizer, canvas.seen), [mask for _, _, mask in own])
        kept, pixels = kept_segments(segments.max() + 1), _resized(segments.astype(np.uint8), canvas.seen.size)
        edits = [(blanked if is_flat else removed, keep) for is_flat, keep in zip(IS_FLAT, kept, strict=True)]
        copies = (canvas.framed(edit(canvas.seen, ~keep[pixels])) for edit, keep in edits[1:])
        answers = self.questioner.answers(photo, copies)
        prediction, probability = max(answers[0].items(), key=lambda pair: pair[1])
        target, probabilities = self.questioner.probabilities(prediction if target is None else target, answers)
        values, fit = contributions(kept, probabilities)
        return Attribution(
            size=photo.size,
            view=scaled(canvas.box, canvas.photo.size, photo.size),
            prediction=prediction,
            probability=probability,
            target=target,
            target_probability=float(probabilities[0]),
            blank_probability=float(probabilities[1]),
            fit=fit,
            regions=self._regions(canvas.seen, segments, {at: own[mask] for at, mask in masks.items()}, values),
            contributions=values.tolist(),
            segments_png=Attribution.packed(segments),
        )


def _resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST))
