"""Parser of `gtsegs_ijcv.mat`, the ImageNet-segmentation set of Guillaumin, Küttel and Ferrari.

MATLAB 7.3 files are HDF5: a cell is a reference to another array, and every array's axes are reversed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dataset_scripts.extras import from_extra


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    h5py = from_extra("h5py", "matlab", "Reading a .mat file")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"'{path}' is not a whole gtsegs_ijcv.mat, with value.img and value.gt in MATLAB 7.3 format ({error}). "
            "Download it again; other .mat files are not read."
        ) from error


def photo_count(path: Path) -> int:
    with _opened(path) as file:
        if file["value/img"].shape != file["value/gt"].shape:
            raise ValueError("its photos and masks differ in number")
        return file["value/img"].size


def _cell(file: Any, field: str, index: int) -> np.ndarray:
    cells = file["value"][field]
    array = file[cells[np.unravel_index(index, cells.shape)]][()]
    while array.dtype == object:  # a photo's masks are a cell again, and the benchmark scores the first
        array = file[array.flat[0]][()]
    return np.ascontiguousarray(array.T)


def read_photo(path: Path, index: int) -> np.ndarray:
    """(height, width[, 3]) uint8."""
    with _opened(path) as file:
        return _cell(file, "img", index)


def read_object_mask(path: Path, index: int) -> np.ndarray:
    """(height, width) bool."""
    with _opened(path) as file:
        return _cell(file, "gt", index) > 0
