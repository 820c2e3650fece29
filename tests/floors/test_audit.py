import random

import pytest

import conceptlens

pytestmark = pytest.mark.pretrained
CONCEPTS = ["sea", "trees", "car", "building", "sky", "person", "rocks"]


def test_errors_that_were_planted_in_one_scene_are_named_and_random_ones_are_not(model, real_data, at_least):
    photos = conceptlens.read_data(real_data / "scenes").samples[::3]

    def findings(error_rate):
        draw, rows = random.Random(0), []
        for index, photo in enumerate(photos):
            label, other = ("even", "odd") if index % 2 == 0 else ("odd", "even")
            wrong = draw.random() < error_rate(photo.labels[0])
            rows.append({"image": str(photo.source), "label": label, "prediction": other if wrong else label})
        return conceptlens.audit(rows, concepts=CONCEPTS, model=model).findings

    planted = findings(lambda scene: 0.8 if scene == "coast" else 0.05)
    sea = planted.iloc[0].to_dict()
    assert (sea["concept"], sea["condition"]) == ("sea", "present")
    at_least(sea, effect=0.55)
    assert findings(lambda _: 0.3).empty
