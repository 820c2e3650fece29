import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from transformers import AutoModel

from modeling_chili import ChiliModel
from modeling_chili.median import median_filter
from tests import tiny
from tests.properties.seeded import seeded

VALUES = st.integers(-2, 2) | st.floats(allow_nan=False, allow_subnormal=False, width=32)


@seeded(60)
@given(arrays(np.float32, array_shapes(min_dims=3, max_dims=4, max_side=5), elements=VALUES))
def test_the_median_network_equals_scipy_with_ties_infinities_and_batches(maps):
    window = (1,) * (maps.ndim - 3) + (3, 3, 1)
    np.testing.assert_array_equal(
        median_filter(torch.from_numpy(maps)), ndimage.median_filter(maps, window, mode="nearest")
    )


@pytest.fixture(scope="module")
def models(backbone):
    return ChiliModel.from_backbone(backbone), AutoModel.from_pretrained(backbone)


@seeded(20)
@given(
    image=arrays(np.uint8, st.tuples(st.integers(1, 6), st.integers(1, 6), st.just(3))),
    concepts=st.lists(
        st.lists(st.sampled_from([*tiny.TEXT.split(), "é", "<b>"]), min_size=1).map(" ".join), min_size=1, max_size=4
    ),
    weights=st.lists(st.floats(0, 1, width=32), min_size=1, max_size=5),
)
def test_the_four_parts_sum_to_the_backbones_cosine_for_any_head_weights(models, image, concepts, weights):
    model, reference = models
    model.localizer.head_weights = torch.from_numpy(np.resize(np.float32(weights), model.localizer.head_weights.shape))
    inputs = model.processor(images=image, concepts=concepts)
    with torch.no_grad():
        output, plain = model(**inputs, output_head_maps=True), reference(**inputs)
    cosine, seen = plain.image_embeds @ plain.text_embeds.T, output.object + output.context + output.register
    for ours, expected in (
        (seen + output.remainder, cosine),
        (seen, output.head_maps.flatten(2).sum(2)),  # so that the remainder cannot hide a fault in the others
        (output.object, output.object_map.sum((2, 3))),
    ):
        torch.testing.assert_close(ours, expected, atol=1e-5, rtol=0)
