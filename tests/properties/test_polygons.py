import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as rle
from scipy import ndimage

from conceptlens.report.polygons import polygons
from tests.properties.seeded import seeded


@seeded(150)
@given(seed=st.integers(0, 999), width=st.integers(1, 40), height=st.integers(1, 40), blur=st.integers(0, 3))
def test_polygons_cover_just_a_masks_pixels_whatever_its_holes(seed, width, height, blur):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(height, width)), blur)
    mask = noise >= np.quantile(noise, seed % 10 / 10)
    assert (rle.decode(rle.merge(rle.frPyObjects(polygons(mask), height, width))) == mask).all()
