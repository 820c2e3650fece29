import pytest

import conceptlens

pytestmark = pytest.mark.pretrained


def test_maps_and_presence_on_everyday_photos(model, real_data, at_least):
    photos = conceptlens.read_data(real_data / "coco").split("validation")
    photos.samples = photos.samples[::7]
    figures = conceptlens.evaluate(photos, model, split="all")["chili"]
    maps = figures["segmentation"]["methods"]
    found = {f"{method}_ap": maps[method]["foreground_ap"] for method in ("chili", "refined", "sharp")}
    found["sharp_miou"] = maps["sharp"]["miou"]
    found["presence_auroc"] = figures["detection"]["methods"]["probability"]["auroc"]
    at_least(found, chili_ap=0.54, refined_ap=0.76, sharp_ap=0.85, sharp_miou=0.68, presence_auroc=0.93)
