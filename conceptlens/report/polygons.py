"""A mask as COCO's polygons. Tools take `iscrowd: 0` to mean these, and some cannot read RLE at all."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import find_contours


def _corners(contour: np.ndarray) -> np.ndarray:
    """A closed contour without its repeated end and the points on its straight runs."""
    ring = contour[:-1]
    return ring[(ring - np.roll(ring, 1, 0) != np.roll(ring, -1, 0) - ring).any(1)]


def _with_holes(outline: np.ndarray, holes: list[np.ndarray]) -> np.ndarray:
    """COCO has no holes, so the outline reaches each along a cut of no width, goes round it, and returns."""
    tree, detours = KDTree(outline), [[corner[None]] for corner in outline]
    for hole in holes:
        distances, nearest = tree.query(hole)
        entry = distances.argmin()
        detours[nearest[entry]] += [hole[entry:], hole[: entry + 1], outline[nearest[entry]][None]]
    return np.concatenate([piece for detour in detours for piece in detour])


def polygons(mask: np.ndarray) -> list[list[float]]:
    """One flat list of x and y for each connected piece. They run between pixels, so they cover just the mask's."""
    pieces, found = ndimage.label(mask, np.ones((3, 3)))[0], []
    for number, (rows, columns) in enumerate(ndimage.find_objects(pieces), 1):
        contours = find_contours(np.pad(pieces[rows, columns] == number, 1), 0.5, fully_connected="high")
        outline, *holes = sorted(map(_corners, contours), key=lambda ring: ring[:, 0].min())
        points = _with_holes(outline, holes) if holes else outline
        # Less the padding, and with pixels' centres at the halves.
        found.append((points[:, ::-1] + (columns.start - 0.5, rows.start - 0.5)).ravel().tolist())
    return found
