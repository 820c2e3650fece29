"""The ways to draw where a concept is. Each registers itself, and every command and the app then offer it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from PIL import Image

from modeling_common.errors import InputError
from modeling_common.images import ImagePreparation, open_image
from modeling_common.patch_grids import as_squares, resized
from modeling_localizer.concept_parser import ParsedConcepts
from modeling_localizer.edges import follow_edges
from modeling_localizer.image_features import ImageFeatures

if TYPE_CHECKING:
    from modeling_localizer.localizer import ConceptLocalizer

Drawing = tuple[np.ndarray, np.ndarray]  # a heatmap and its mask
Maps = Sequence[torch.Tensor] | torch.Tensor  # a square for each concept
MAP_METHODS: dict[str, type["MapMethod"]] = {}
BEST_METHOD, QUICK_METHOD = "sharp", "refined"
_DRAWING_BATCH, _BLANK, _CACHED_SIDE = 32, 1e-6, 224
HEAT_SHARE = 0.35  # of its peak, above which a visual concept's map is its region
_HOTTEST = 0.95  # edges are followed in log odds, where a certain patch would flood its neighbours


class MapMethod(ABC):
    """A subclass with a `name` is registered under it, and needs only `maps`."""

    name: ClassVar[str]
    view: ClassVar[str] = ""  # the app shows the methods of one view side by side; by default, its own
    title: ClassVar[str] = ""  # of its pictures there; by default, its name
    patch_level: ClassVar[bool] = True  # whether its maps have a value for each of the backbone's patches
    localises: ClassVar[bool] = True  # whether `evaluate` holds its maps against masks
    gives_probabilities: ClassVar[bool] = False  # otherwise its maps have no scale of their own

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" in vars(cls):
            MAP_METHODS[cls.name] = cls

    def __init__(self, localizer: "ConceptLocalizer") -> None:
        self.localizer, self.preparation = localizer, localizer.config.preparation

    def load(self) -> str:
        """Fetch any further model that it needs, or raise `ResourceError`. Returns that model's fingerprint."""
        return ""

    @abstractmethod
    def maps(self, image: Image.Image, features: ImageFeatures, concepts: ParsedConcepts) -> Maps:
        """Of one photo, on the square that the backbone saw."""

    def draw(self, maps: Maps, onto: Image.Image) -> Iterator[Drawing]:
        """At the size of the upright photo or its thumbnail. By default, a mask is what lies above the mean."""
        return (self.preparation.lay_over(square, *onto.size) for square in maps)

    def to_unit_range(self, heatmap: np.ndarray) -> np.ndarray:
        if self.gives_probabilities:
            return heatmap
        return (heatmap - heatmap.min()) / (heatmap.max() - heatmap.min() or 1)

    def compact(self, square: torch.Tensor) -> torch.Tensor:
        """One of its maps as it is cached, from which a thumbnail can still be drawn."""
        if self.patch_level:
            return square.cpu().clone()
        return as_squares(resized(square.flatten(), _CACHED_SIDE)).half()


def checked_method(name: str) -> str:
    if name not in MAP_METHODS:
        raise InputError(f"method must be one of {sorted(MAP_METHODS)}, not {name!r}.")
    return name


def cut_near_peak(
    maps: Iterable[torch.Tensor], preparation: ImagePreparation, onto: Image.Image, share: float, floor: float
) -> Iterator[Drawing]:
    """Each mask lies above this `share` of its heatmap's peak, and above the `floor`."""
    for square in maps:
        heatmap, _ = preparation.lay_over(square, *onto.size)
        # Cropped margins have the lowest value, and must stay out of a close-up's mask.
        yield heatmap, heatmap > max(share * heatmap.max(), heatmap.min(), floor)


def along_edges(maps: Maps, preparation: ImagePreparation, onto: Image.Image, share: float) -> Iterator[Drawing]:
    """Patch maps of probabilities, enlarged along the photo's edges. A mask lies above this `share` of the peak."""
    unscaled = replace(preparation, mean=(0, 0, 0), std=(1, 1, 1))
    side = round(unscaled.size * unscaled.covered)
    colours = unscaled.pixels(onto if onto.mode == "RGB" else open_image(onto))[:, :side, :side]
    for batch in torch.stack(list(maps)).detach().float().cpu().split(_DRAWING_BATCH):
        enlarged = follow_edges(batch.logit(1e-7), colours).sigmoid()
        yield from cut_near_peak(enlarged, preparation, onto, share, _BLANK)


def draw_heat(heat: torch.Tensor, preparation: ImagePreparation, onto: Image.Image) -> Iterator[Drawing]:
    """Maps on the patch encoder's grid, (maps, patches), with peaks of 1 at most."""
    return along_edges(as_squares(_HOTTEST * heat), replace(preparation, covered=1), onto, HEAT_SHARE)


class RefinedMaps(MapMethod):
    """The probability that a patch shows the concept, enlarged along the photo's edges."""

    name, view, gives_probabilities = QUICK_METHOD, "Raw and refined", True

    def maps(self, image: Image.Image, features: ImageFeatures, concepts: ParsedConcepts) -> Maps:
        return self.localizer.refined_maps(features, concepts)[0]

    def draw(self, maps: Maps, onto: Image.Image) -> Iterator[Drawing]:
        return along_edges(maps, self.preparation, onto, self.localizer.config.fitted.mask_share)
