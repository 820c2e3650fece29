"""A first result with no data: photos that scikit-image ships, and generated digits."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from conceptlens.data import read_data
from conceptlens.data.samples import Caption, Data, Sample
from conceptlens.messages import logger
from conceptlens.workflows.building import build_dataset
from conceptlens.workflows.classifier_explanation import ClassifierExplanation
from conceptlens.workflows.demo_overview import concepts_row, reasons_row, why_row, write_overview
from conceptlens.workflows.explaining import explain
from conceptlens.workflows.fitting.fit import fit
from conceptlens.workflows.predicting import predict
from modeling_common.backbone_loading import DEFAULT_BACKBONE
from modeling_common.staging import staged

CLASSIFIER = "microsoft/resnet-50"
_DIGITS, _ASKED_WHY = 360, 3
_HUES = {"red": 0, "yellow": 57, "green": 120, "blue": 225, "purple": 275, "pink": 322}
# Each class is two colours, which the classifier has to find for itself.
_CLASSES = {"fire": ["red", "yellow"], "nature": ["green", "blue"], "blossom": ["purple", "pink"]}
_RECIPE = {
    "transformations": ["colour", "scale"],
    "concepts": [2, 2],
    "bins": {"colour": {name: [hue - 5, hue + 5] for name, hue in _HUES.items()}},
    "labels": _CLASSES,
    **dict.fromkeys(("omit_rate", "synonym_rate", "filler_rate"), 0),
}
# The captions are model-written.
PHOTOS = {
    "astronaut.png": "An astronaut in an orange suit, with a helmet, a flag and a space shuttle.",
    "chelsea.png": "A tabby cat with green eyes and a pink nose.",
    "coffee.png": "A cup with a spoon on a wooden table.",
    "motorcycle_left.png": "A red motorcycle with a front wheel near a bench.",
    "rocket.jpg": "A rocket between towers under a blue sky.",
    "camera.png": "A man with a camera on a tripod.",
}


def demo_photos() -> Data:
    from skimage import data_dir

    return Data("Demo photos", [Sample(name, Path(data_dir, name), [Caption(text)]) for name, text in PHOTOS.items()])


def run_demo(out: str | Path, *, photos_only: bool = False, backbone: str | None = None, **options: Any) -> None:
    """Find concepts in the photos, explain ResNet-50's answers to some, and fit a classifier on a small C-MNIST."""
    out = Path(out)
    photos = demo_photos()
    explained = explain(photos, out, model=backbone, **options)
    with staged(out / "photos", "demo") as folder:  # for the tutorial
        for sample in photos:
            shutil.copyfile(sample.source, folder / sample.name)
    logger.info("Concepts in real photos: %s", out / "report.html")
    if photos_only:
        return
    asked = replace(photos, samples=photos.samples[:_ASKED_WHY])
    why = explain(asked, out / "why", classifier=CLASSIFIER, model=backbone, **options)
    assert isinstance(why, ClassifierExplanation)
    digits = read_data(build_dataset("c-mnist", out / "c-mnist", "simple", size=_DIGITS, config=_RECIPE))
    digits.samples = [replace(sample, captions=[], concepts=None, regions={}) for sample in digits]
    fitted = fit(digits, out / "model", backbone=backbone or DEFAULT_BACKBONE, **options)
    predict(digits.split("test"), fitted.folder, out / "answers.csv", **options)
    photo, digit = photos[0], digits.split("test")[0]
    rows = [concepts_row(explained, photo), why_row(why, photo), reasons_row(fitted, digit, _CLASSES)]
    with staged(out, "demo overview") as folder:
        write_overview(folder / "index.html", rows)
    logger.info("\nOpen %s", out / "index.html")
