"""Sharp maps: refined maps, or what was taught, along the outlines that the patch encoder sees."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from PIL import Image
from torch.nn.functional import normalize

from modeling_common.patch_grids import as_squares, resized
from modeling_localizer.colours import kept_to_colours
from modeling_localizer.concept_grammar import bare_colours
from modeling_localizer.concept_parser import ParsedConcepts
from modeling_localizer.edges import follow_edges
from modeling_localizer.few_shot_probes import LIFT, LOCATION_GRID, probe_logits, with_neighbours
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.map_methods import BEST_METHOD, Drawing, MapMethod, Maps, cut_near_peak
from modeling_localizer.presence import PRESENT_FROM
from modeling_localizer.sharpening import PatchAffinity
from modeling_localizer.tiling import MASK_FLOOR, MASK_SHARE, tiled, tiles, zoomed_in

GRID, _CROP_GRID = 25, 16  # the patch encoder's patches a side, for a photo and for a crop around a small thing
_BLOCK = 64  # concepts whose cues exist at a time


def _enlarged(logits: torch.Tensor, colours: torch.Tensor) -> torch.Tensor:
    return follow_edges(as_squares(logits.cpu()), colours).sigmoid()


class SharpMaps(MapMethod):
    """Large photos are tiled, and small things are seen again from close by."""

    name, patch_level, gives_probabilities = BEST_METHOD, False, True

    def load(self) -> str:
        return self.localizer.patch_encoder.identity.fingerprint

    def maps(self, image: Image.Image, features: ImageFeatures, concepts: ParsedConcepts) -> Maps:
        image = self.preparation.visible(image)
        zero_shot, taught, colours = {}, {}, {}
        for at, phrase in enumerate(parse.subject for parse in concepts.parses):
            if phrase and phrase.thing in concepts.taught:
                taught[at] = self.localizer.probe_column(concepts.taught[phrase.thing])
            elif phrase:
                # An attribute alone would draw the map to anything that it fits: "black bill" to a black body.
                texts = concepts.stacked([phrase.text, concepts.anchors.get(phrase.text, phrase.thing)])
                zero_shot[at] = normalize(texts.mean(0), dim=0)
                colours[at] = bare_colours(phrase.text)
        maps: dict[int, torch.Tensor] = {}
        if zero_shot:
            maps |= zip(zero_shot, self._zero_shot(image, features, torch.stack([*zero_shot.values()])), strict=True)
        for at in filter(colours.get, zero_shot):  # a colour's name alone draws the map to any plain background
            maps[at] = kept_to_colours(maps[at], features.rgb, colours[at])
        if taught:
            maps |= zip(taught, self._taught(image, features)[list(taught.values())], strict=True)
        return [maps.get(at, torch.zeros(1, 1)) for at in range(len(concepts.parses))]

    def _zero_shot(self, image: Image.Image, features: ImageFeatures, texts: torch.Tensor) -> Iterator[torch.Tensor]:
        aligned = features if self.preparation.covered == 1 else None  # with the patch encoder, which sees all
        maps, probabilities = self._of_view(image, texts, GRID, aligned)
        if tiles(image.size):
            maps = tiled(image, maps, partial(self._of_view, texts=texts, grid=GRID))
        for text, heat, probability in zip(texts, maps, probabilities, strict=True):
            of_crop = partial(self._of_view, texts=text[None], grid=_CROP_GRID)
            yield zoomed_in(image, heat, of_crop) if probability >= PRESENT_FROM else heat

    def _of_view(
        self, view: Image.Image, texts: torch.Tensor, grid: int, features: ImageFeatures | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The texts' maps and probabilities in a photo, a tile or a crop."""
        localizer = self.localizer
        features = features or localizer.encode_view(view)
        colours = localizer.patch_encoder.preparation(grid).pixels(view)
        affinity = PatchAffinity(localizer.dense_features(features, colours[None], grid)[0])
        maps, probabilities = [], []
        for block in texts.split(_BLOCK):
            logits = resized(localizer.text_maps(features, block)[0].logit(1e-6), grid)
            if localizer.sharpener is None or localizer.background is None:
                logits = affinity.sharpened(logits)
            else:
                competition = affinity.competition(features, block, localizer.background, localizer.neutral)
                logits = localizer.sharpener(logits, affinity, competition)
            maps.append(_enlarged(logits, colours))
            probabilities.append(localizer.evidence(features, ParsedConcepts.literal(block))[0, :, 0].cpu())
        return torch.cat(maps), torch.cat(probabilities)

    def _taught(self, image: Image.Image, features: ImageFeatures) -> torch.Tensor:
        localizer, probes = self.localizer, self.localizer.probes
        assert probes is not None
        colours = localizer.patch_encoder.preparation(LOCATION_GRID).pixels(image)
        dense = with_neighbours(localizer.dense_features(features, colours[None], LOCATION_GRID)[0])
        maps = _enlarged(probe_logits(dense, probes.location, probes.exclusions).T + LIFT, colours)
        probabilities = localizer.probe_presence_logits(features)[0].amax(-1).sigmoid().cpu()
        fading = (probabilities / PRESENT_FROM).clamp(max=1) ** 3  # an absent part falls below any mask's floor
        return maps * fading[:, None, None]

    def draw(self, maps: Maps, onto: Image.Image) -> Iterator[Drawing]:
        return cut_near_peak(maps, replace(self.preparation, covered=1), onto, MASK_SHARE, MASK_FLOOR)
