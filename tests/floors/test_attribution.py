import numpy as np
import pytest
import skimage
from PIL import Image

import conceptlens

pytestmark = pytest.mark.pretrained


def test_the_region_that_a_classifier_reads_is_first_and_named(model, at_least):
    photo = Image.fromarray(skimage.data.astronaut())
    flag = (10, 60, 90, 330)

    def by_flag(images):
        seen = (np.array(image.resize(photo.size).crop(flag).convert("L"), float) for image in images)
        return [{"yes": (share := min(each.std() / 80, 0.99)), "no": 1 - share} for each in seen]

    result = conceptlens.explain(photo, classifier=by_flag, target="yes", model=model)
    assert "flag" in result.regions.concept[0]
    heat = result.attribution(0).clip(0)
    at_least({"on_the_flag": heat[:, :130].sum() / heat.sum()}, on_the_flag=0.7)


def test_a_specialists_photo_gets_no_guessed_words(model, real_data):
    cell = conceptlens.read_data(real_data / "blood_cells/photos.csv")[0].open()
    result = conceptlens.explain(cell, classifier=lambda images: ["cell"] * len(images), model=model)
    assert set(result.regions.concept) == {""}
