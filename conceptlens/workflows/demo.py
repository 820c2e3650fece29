"""A first result with no data: photos that scikit-image ships, and generated digits."""

import shutil
from pathlib import Path
from typing import Any

from conceptlens.data import read_data
from conceptlens.data.samples import Caption, Data, Sample
from conceptlens.messages import logger
from conceptlens.workflows.building import build_dataset
from conceptlens.workflows.explaining import explain
from conceptlens.workflows.fitting.fit import fit
from conceptlens.workflows.predicting import predict
from modeling_common.backbone_loading import DEFAULT_BACKBONE
from modeling_common.staging import staged

_DIGITS = 360
_HUES = {"red": 0, "yellow": 57, "green": 120, "blue": 225, "purple": 275, "pink": 322}
# Classes that the captions never name, so that the classifier has to explain them by colours.
_RECIPE = {
    "transformations": ["colour", "scale"],
    "concepts": [2, 2],
    "bins": {"colour": {name: [hue - 5, hue + 5] for name, hue in _HUES.items()}},
    "labels": {"fire": ["red", "yellow"], "nature": ["green", "blue"], "blossom": ["purple", "pink"]},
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
    """Explain the photos; then build a small C-MNIST, fit every stage on it, and classify its test images."""
    out = Path(out)
    photos = demo_photos()
    explain(photos, out, model=backbone, **options)
    with staged(out / "photos", "demo") as folder:  # for the tutorial
        for sample in photos:
            shutil.copyfile(sample.source, folder / sample.name)
    logger.info("Concepts in real photos: %s", out / "report.html")
    if photos_only:
        return
    built = build_dataset("c-mnist", out / "c-mnist", "simple", size=_DIGITS, config=_RECIPE)
    digits = read_data(built)
    recipe: dict[str, Any] = {"backbone": backbone or DEFAULT_BACKBONE, "preset": "trial", "concepts_per_class": 5}
    fitted = fit(digits, out / "model", **recipe, **options)
    predict(digits.split("test"), fitted.folder, out / "answers.csv", **options)
    logger.info("\nConcepts in real photos: %s", out / "report.html")
    logger.info("From captioned digits to a classifier: %s", fitted.folder / "report.html")
    logger.info("Its answers, with reasons: %s", out / "answers.csv")
