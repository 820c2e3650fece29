"""Cutting a photo into segments that follow things and their parts."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter
from scipy.ndimage import distance_transform_edt
from sklearn.cluster import AgglomerativeClustering
from sklearn.feature_extraction.image import grid_to_graph
from torch import from_numpy
from torch.nn.functional import one_hot

from modeling_localizer.localizer import ConceptLocalizer
from modeling_localizer.map_methods import draw_heat

_SEGMENTS, SIDE = 16, 224  # a map of segments is a square of this side
_GRID, _SMOOTHED = 24, 5
_SLIVER = 0.004  # of the photo


def segment(localizer: ConceptLocalizer, image: Image.Image) -> np.ndarray:
    """Each pixel's segment, by Ward's clustering of neighbouring patches, enlarged along the photo's edges."""
    preparation = localizer.patch_encoder.preparation(_GRID)
    patches = localizer.encode_patches(preparation.pixels(image)[None], _GRID)[0].cpu().numpy()
    clusters = AgglomerativeClustering(_SEGMENTS, connectivity=grid_to_graph(_GRID, _GRID)).fit_predict(patches)
    members = one_hot(from_numpy(clusters)).T.float().clamp(min=0.05)
    drawings = draw_heat(members, preparation, image.resize((SIDE, SIDE)))
    segments = np.stack([heatmap for heatmap, _ in drawings]).argmax(0).astype(np.uint8)
    return np.array(Image.fromarray(segments).filter(ImageFilter.ModeFilter(_SMOOTHED)))


def with_masks(segments: np.ndarray, masks: Sequence[np.ndarray]) -> tuple[np.ndarray, dict[int, int]]:
    """Each mask becomes a segment, the smaller above the larger. Also gives the mask that each such segment is."""
    first, segments = int(segments.max()) + 1, segments.astype(int)
    for at in sorted(range(len(masks)), key=lambda at: -masks[at].sum()):
        segments[masks[at]] = first + at
    areas = np.bincount(segments.ravel()) / segments.size
    slivers = (areas[segments] < _SLIVER) & (segments < first)
    nearest = distance_transform_edt(slivers, return_distances=False, return_indices=True)
    kept, numbers = np.unique(segments[tuple(nearest)], return_inverse=True)
    return numbers.reshape(segments.shape), {new: old - first for new, old in enumerate(kept.tolist()) if old >= first}
