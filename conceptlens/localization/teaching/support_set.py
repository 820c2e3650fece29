"""The support set of few-shot teaching: what DATA's points, boxes and masks say about each photo."""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from PIL import Image

from conceptlens.data import Data, Sample
from conceptlens.encoding import PhotoPass
from conceptlens.messages import InputError, logger

Point = tuple[float, float]
MOST_PHOTOS, _LEAST_EACH, _MOST_UNMARKED = 200, 10, 60
_LEAST_MARKED, _LEAST_UNMARKED = 2, 10
_SIDE = 112
_SPREAD = 0.9 / 28  # of a point, as a share of the photo's side


@dataclass
class SupportExample:
    """One photo's marks, as shares of its sides. A concept that is neither marked nor `absent` is unknown here."""

    sample: Sample
    size: tuple[int, int]
    points: dict[str, list[Point]] = field(default_factory=dict)
    areas: dict[str, torch.Tensor] = field(default_factory=dict)  # (_SIDE, _SIDE): the share that is covered
    absent: set[str] = field(default_factory=set)

    def marks(self, name: str) -> bool:
        return name in self.points or name in self.areas

    def target(self, name: str, grid: int) -> torch.Tensor:
        """How far each patch shows a concept, (patches,)."""
        parts = [torch.zeros(grid, grid)]
        if name in self.areas:
            parts.append(torch.nn.functional.adaptive_avg_pool2d(self.areas[name][None], grid)[0])
        steps, spread = (torch.arange(grid) + 0.5) / grid, max(_SPREAD, 0.7 / grid)
        for x, y in self.points.get(name, ()):
            parts.append((-((steps - x) ** 2 + (steps[:, None] - y) ** 2) / (2 * spread**2)).exp())
        target = torch.stack(parts).amax(0).flatten()
        return target * (target > 1e-4)


def marked_concepts(sample: Sample) -> list[str]:
    """The concepts that a photo has marks of."""
    shown = [name for name, points in sample.parts().items() if points]
    return [*(mark.concept for mark in sample.marks), *sample.regions, *shown]


def _support_example(names: list[str], crop: bool, sample: Sample) -> SupportExample:
    size, spelt = sample.open().size, {name.casefold(): name for name in names}
    width, height = (min(size),) * 2 if crop else size
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    example = SupportExample(sample, (width, height))

    def add(concept: str, where: tuple[float, ...] | np.ndarray) -> None:
        if (name := spelt.get(concept.casefold())) is None:
            return
        if isinstance(where, tuple) and len(where) == 2:
            example.points.setdefault(name, []).append(((where[0] - left) / width, (where[1] - top) / height))
            return
        mask = np.zeros(size[::-1], bool) if isinstance(where, tuple) else where
        if isinstance(where, tuple) and where:
            mask[int(where[1]) : math.ceil(where[3]), int(where[0]) : math.ceil(where[2])] = True
        seen = mask[top : top + height, left : left + width]
        if seen.any():
            area = np.array(Image.fromarray(seen.astype(np.float32)).resize((_SIDE, _SIDE), Image.Resampling.BOX))
            example.areas[name] = torch.from_numpy(area).maximum(example.areas.get(name, torch.zeros(1)))
        else:
            example.absent.add(name)

    for mark in sample.marks:
        if not mark.concept or mark.concept.casefold() in spelt:
            add(mark.concept, mark.on(size))
    for part, points in sample.parts().items():
        for point in points:
            add(part, point)
        if not points:
            add(part, ())
    for region in sample.regions:
        if region.casefold() in spelt:
            add(region, sample.mask(region, size))
    # Masks come with a full list of what is there. Someone who clicks may leave a visible part out.
    if sample.concepts is not None and sample.regions and not sample.marks:
        example.absent |= set(names) - {spelt.get(concept.casefold(), "") for concept in sample.concepts}
    return example


def _spaced(samples: list[Sample], count: int) -> list[Sample]:
    return samples[:: math.ceil(len(samples) / count) or 1]


def _check_marks(data: Data, support: list[SupportExample], names: list[str]) -> None:
    wanted = {name.casefold() for name in names}
    rows = [mark for example in support for mark in example.sample.marks if mark.concept.casefold() in wanted]
    for name in names:
        if not (count := sum(example.marks(name) for example in support)):
            place = next((f"{mark.place}: " for mark in rows if mark.concept.casefold() == name.casefold()), "")
            raise InputError(
                f"{place}'{name}' has no usable mark in '{data.name}'. Give it a point, a box or a mask in a few "
                "photos, or name the others with --concepts."
            )
        if count == 1 and len(support) > 1:
            logger.warning("'%s' is marked in one photo alone, so it cannot be checked. Mark it in two more.", name)
    if sum(any(map(example.marks, names)) for example in support) < _LEAST_MARKED:
        place = rows[0].place if rows else f"'{support[0].sample.name}'"
        raise InputError(
            f"{place}: this is the only photo with marks, so none can be held out to check the result. "
            f"Mark at least {_LEAST_MARKED} photos; five do well."
        )
    marked = [(mark, numbers) for mark in rows if (numbers := mark.on((10**9, 10**9)))]
    if marked and all(max(numbers) <= 1 for _, numbers in marked):
        raise InputError(
            f"{marked[0][0].place}: every mark lies between 0 and 1, as shares of the photo do. "
            "Multiply them by its width and height, to give pixels."
        )


def read_support_set(
    data: Data, names: list[str] | None, photos: PhotoPass, crop: bool
) -> tuple[list[str], list[SupportExample]]:
    """The concepts to teach, and the photos to learn from. Either each concept has marks, or no photo has any."""
    said = {id(sample): {name.casefold(): name for name in marked_concepts(sample)} for sample in data}
    marked = any(said.values())
    if names is None:
        if not marked:
            raise InputError(
                f"'{data.name}' has no points, boxes or masks. Give a table with the columns image, concept, x and y; "
                'or, for unmarked photos of one kind, name their parts: --concepts "beak,wing,tail".'
            )
        names = [name for sample in data for name in said[id(sample)].values() if name]
    names = list({name.casefold(): name for name in reversed(names)}.values())[::-1]
    chosen = _spaced(data.samples, MOST_PHOTOS)
    if marked:
        chosen = [sample for sample in data if said[id(sample)] or sample.concepts is not None]
        if len(chosen) > MOST_PHOTOS:
            count = max(MOST_PHOTOS // len(names or [""]), _LEAST_EACH)
            each = (_spaced([s for s in chosen if name.casefold() in said[id(s)]], count) for name in names)
            kept = {id(sample) for samples in each for sample in samples}
            chosen = [sample for sample in chosen if id(sample) in kept]
        unmarked = [sample for sample in data if not said[id(sample)] and sample.concepts is None]
        chosen += _spaced(unmarked, _MOST_UNMARKED)
    if len(chosen) < len(data):
        logger.info("Teaching from %d of the %d photos.", len(chosen), len(data))
    batches = photos.batches(chosen, partial(_support_example, names, crop), "Reading marks")
    support = [example for batch in batches for _, example in batch]
    if marked:
        _check_marks(data, support, names)
    elif len(support) < _LEAST_UNMARKED:
        raise InputError(
            f"'{data.name}' has {len(support)} readable photos, and teaching without marks needs {_LEAST_UNMARKED} "
            "or more of one kind; 100 do well. Add some, or mark a few in a table of image, concept, x and y."
        )
    return names, support
