"""Multi-scale maps: tiles of a large one, and a crop around a small thing."""

import math
from collections.abc import Callable
from itertools import product

import torch
from PIL import Image
from torch.nn.functional import interpolate

# From a view to some concepts' maps (concepts, rows, columns) and probabilities (concepts,).
MapView = Callable[[Image.Image], tuple[torch.Tensor, torch.Tensor]]
Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the photo

MASK_SHARE, MASK_FLOOR = 0.5, 0.1  # a mask lies above this share of the peak, and above this value
TILED_FROM = 1200  # pixels of the longer side: three times what the patch encoder sees
_SIDE = 336
_TILE, _STEP, _MOST_TILES = 0.6, 0.75, 5
_SMALL, _MARGIN, _LEAST_CROP = 0.04, 2.0, 0.25
_TILES_WEIGHT, _CROP_WEIGHT = 0.85, 0.7  # against the whole photo's map


def _enlarged(maps: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    return interpolate(maps[None], (rows, columns), mode="bilinear")[0]


def _crop(image: Image.Image, box: Box) -> Image.Image:
    left, top, right, bottom = (share * side for share, side in zip(box, image.size * 2, strict=True))
    return image.crop((math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)))


def _placed(maps: torch.Tensor, box: Box) -> tuple[torch.Tensor, torch.Tensor]:
    """A view's maps on the whole photo, and their weight, which fades towards the view's inner edges."""
    left, top, right, bottom = (round(share * _SIDE) for share in box)

    def fading(start: int, stop: int) -> torch.Tensor:
        steps = (torch.arange(start, stop) + 0.5 - start) / (stop - start)
        return (8 * torch.minimum(steps + (start == 0), 1 - steps + (stop == _SIDE))).clamp(max=1)

    placed, weight = torch.zeros(len(maps), _SIDE, _SIDE), torch.zeros(_SIDE, _SIDE)
    placed[:, top:bottom, left:right] = _enlarged(maps, bottom - top, right - left)
    weight[top:bottom, left:right] = fading(top, bottom)[:, None] * fading(left, right)
    return placed, weight


def tiles(size: tuple[int, int]) -> list[Box]:
    """Overlapping, nearly square views; none for a photo that one view does justice to."""
    if max(size) < TILED_FROM:
        return []
    side = min(*size, _TILE * max(size))

    def spans(length: int) -> list[tuple[float, float]]:
        count = min(math.ceil((length / side - 1) / _STEP) + 1, _MOST_TILES)
        share = max(side / length, 1 / (1 + _STEP * (count - 1)))
        return [(start, start + share) for start in torch.linspace(0, 1 - share, count).tolist()]

    return [(left, top, right, bottom) for (left, right), (top, bottom) in product(*map(spans, size))]


def tiled(image: Image.Image, whole: torch.Tensor, map_view: MapView) -> torch.Tensor:
    """The maps of the whole photo, joined with those of its `tiles`."""
    boxes = tiles(image.size)
    seen = [map_view(_crop(image, box)) for box in boxes]
    best = torch.stack([probabilities for _, probabilities in seen]).amax(0) + 1e-12
    total, weights = torch.zeros(len(whole), _SIDE, _SIDE), torch.zeros(_SIDE, _SIDE)
    for box, (maps, probabilities) in zip(boxes, seen, strict=True):
        # A map says where a concept would be, so it counts as far as the tile is likely to hold it.
        placed, weight = _placed(maps * (probabilities / best)[:, None, None], box)
        total, weights = total + placed * weight, weights + weight
    return _enlarged(whole, _SIDE, _SIDE).lerp(total / weights, _TILES_WEIGHT)


def _around_small(heat: torch.Tensor) -> Box | None:
    inside = (heat > MASK_SHARE * heat.max()).nonzero().flip(1)
    if not len(inside):
        return None
    start, stop = inside.amin(0) / len(heat), (inside.amax(0) + 1) / len(heat)
    if (stop - start).prod() > _SMALL:
        return None
    size = (_MARGIN * (stop - start)).clamp(_LEAST_CROP, 1)
    corner = ((start + stop - size) / 2).clamp(min=0).minimum(1 - size)
    left, top, right, bottom = torch.cat([corner, corner + size]).tolist()
    return left, top, right, bottom


def zoomed_in(image: Image.Image, heat: torch.Tensor, map_view: MapView) -> torch.Tensor:
    """One concept's map, joined with that of a crop if it marks one small thing."""
    if not (box := _around_small(heat)):
        return heat
    near, _ = map_view(_crop(image, box))
    [placed], weight = _placed(near * heat.max() / near.max().clamp(min=1e-12), box)
    return _enlarged(heat[None], _SIDE, _SIDE)[0].lerp(placed, _CROP_WEIGHT * weight)
