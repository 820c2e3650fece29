"""The refined maps beside CHILI's: by calibration, by object size, on close-ups, and their cost."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.calibrations import Encodings, compared_models, comparing_parser
from benchmarks.chili_common import rounded
from benchmarks.common import save_result
from benchmarks.random_backbones import random_b16
from conceptlens.data import Data, Sample
from conceptlens.evaluation import evaluate_segmentation
from conceptlens.evaluation.annotations import held_out
from modeling_chili import ChiliModel
from modeling_chili.decomposition import fold
from modeling_localizer.concept_parser import ParsedConcepts

CLOSE_UPS = 50
TIMED_ROUNDS = 9


def close_ups(data: Data) -> Iterator[Sample]:
    """Each photo's first large, solid object, cropped to its box and a tenth more."""
    for sample in data.where(lambda sample: sample.regions):
        image = sample.open()
        for name in sorted(sample.regions):
            mask = sample.mask(name, image.size)
            left, top, right, bottom = Image.fromarray(mask).getbbox() or (0, 0, 0, 0)
            width, height = right - left, bottom - top
            if 100 < min(width, height) > max(width, height) / 2 and mask[top:bottom, left:right].mean() > 0.5:
                left, right = max(left - width // 10, 0), min(right + width // 10, image.width)
                top, bottom = max(top - height // 10, 0), min(bottom + height // 10, image.height)
                regions: dict[str, Callable[[], np.ndarray]] = {name: mask[top:bottom, left:right].copy}
                yield Sample(sample.name, image.crop((left, top, right, bottom)), regions=regions)
                break


def drawings(encodings: Encodings, models: dict[str, ChiliModel], image: Image.Image, names: list[str]) -> dict:
    found = {}
    for calibration, model in models.items():
        features, concepts = encodings.image(image), encodings.scorer.concepts(names)
        for method in ("chili", "refined"):
            found[f"{method}, {calibration}"] = list(model.localizer.heatmaps(image, features, concepts, method))
    return found


def cost(family: str) -> dict[str, float]:
    """CPU time as a multiple of transformers' own image encoding, on B/16 shapes with random weights."""
    backbone = random_b16(family)
    model = ChiliModel.from_backbone(backbone, refinement={"neutral": [0.0] * backbone.embedding_size})
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (480, 640, 3), dtype=np.uint8))
    pixels = model.config.preparation.pixels(image)[None]
    texts = torch.nn.functional.normalize(torch.randn(10, backbone.embedding_size), dim=-1)
    concepts, refined = fold(backbone, ParsedConcepts.literal(texts)), model.localizer.map_method("refined")

    def seconds(job: Callable[[], Any]) -> float:
        start = time.process_time()
        job()
        return time.process_time() - start

    plain: Callable[[], Any] = partial(backbone.model.get_image_features, pixel_values=pixels)
    jobs: dict[str, Callable[[], Any]] = {
        "maps": lambda: model(pixels, concepts=concepts),
        "maps_and_drawing": lambda: list(refined.draw(model(pixels, concepts=concepts).refined_map[0], image)),
    }
    rounds = [[seconds(job) for job in (plain, *jobs.values())] for _ in range(TIMED_ROUNDS + 1)][1:]
    return {name: statistics.median(row[index] / row[0] for row in rounds) for index, name in enumerate(jobs, 1)}


@torch.no_grad()
def main() -> None:
    args = comparing_parser(__doc__).parse_args()
    data, models = held_out(args.data, args.split), compared_models(args)
    localizer = partial(drawings, Encodings(models["masks"]), models)
    crops = Data(f"close-ups from {data.name}", list(islice(close_ups(data), CLOSE_UPS)))
    figures = {
        "backbone": models["masks"].config.backbone_id,
        "calibrations": {name: model.config.calibration_note for name, model in models.items()},
        "photos": evaluate_segmentation(data, localizer, split="all"),
        "close_ups": evaluate_segmentation(crops, localizer, split="all"),
        "cost_of_ten_concepts": {family: cost(family) for family in ("siglip", "clip")},
    }
    save_result("refinement", rounded(figures))


if __name__ == "__main__":
    main()
