"""A first result with no data, from photos that scikit-image ships."""

from pathlib import Path
from typing import Any

from conceptlens.data.samples import Caption, Data, Sample
from conceptlens.explaining import Explanation, explain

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


def run_demo(out: str | Path, **options: Any) -> Explanation:
    return explain(demo_photos(), out, **options)
