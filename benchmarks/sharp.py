"""Sharp maps beside refined ones, through the pipeline: by name, with all categories competing, in tiles, and cost."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.chili_common import chili_parser, described, rounded, thinned
from benchmarks.common import save_result
from conceptlens import load_chili
from conceptlens.data import Data, Sample
from conceptlens.encoding import Scorer
from conceptlens.evaluation import evaluate_segmentation
from conceptlens.evaluation.annotations import held_out
from conceptlens.evaluation.segmentation import AlignedSegmentation
from conceptlens.measures.regions import LabelMap
from modeling_chili import ChiliModel, ConceptLocalizationPipeline
from modeling_localizer.tiling import TILED_FROM

METHODS = ("refined", "sharp")
TIMED_PHOTOS, TIMED_CONCEPTS, MOSAICS = 20, 10, 20
QUARTER = 640, 480


def true_labels(sample: Sample, size: tuple[int, int], names: list[str]) -> np.ndarray:
    """Where masks overlap, the smaller lies on top."""
    labels, masks = np.zeros(size[::-1], int), {name: sample.mask(name, size) for name in sample.regions}
    for name in sorted(masks, key=lambda name: -masks[name].sum()):
        labels[masks[name]] = names.index(name) + 1
    return labels


def mean_iou(confusion: np.ndarray) -> dict[str, float]:
    """Over the classes that are in the truth or in the answer."""
    unions = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
    return {
        "miou": float((confusion.diagonal()[unions > 0] / unions[unions > 0]).mean()),
        "classes": int((unions > 0).sum()),
    }


def _asked(drawn: dict[str, dict[int, Any]], names: list[str], _image: Image.Image, asked: list[str]) -> dict[str, Any]:
    return {method: [drawings[names.index(name)] for name in asked] for method, drawings in drawn.items()}


def photo_figures(scorer: Scorer, data: Data) -> dict[str, Any]:
    """Each region asked for by name; and all names asked at once, labelled as `--export png` does."""
    model, names = scorer.model, sorted({name for sample in data for name in sample.regions})
    everything, aligned, count = scorer.encode_concepts(names), AlignedSegmentation(), len(names) + 1
    confusions = {method: np.zeros(count**2, int) for method in METHODS}
    for sample in data:
        image = sample.open()
        encoded = scorer.localizer.encode_image(image)
        output = model.score(encoded, everything)
        present = output.present[0].nonzero().flatten().tolist()
        if not (wanted := sorted({*present, *map(names.index, sample.regions)})):
            wanted = [0]
        asked = everything.select(wanted)
        drawn = {m: dict(zip(wanted, model.localizer.heatmaps(image, encoded, asked, m), strict=True)) for m in METHODS}
        aligned.add(sample, image, partial(_asked, drawn, names))
        truth = true_labels(sample, image.size, names)
        for method in METHODS:
            guess = LabelMap(*image.size)
            for at in present:
                guess.add(at + 1, *drawn[method][at], float(output.probability[0, at]))
            confusions[method] += np.bincount((count * truth + guess.labels).ravel(), minlength=count**2)
    competing = {method: mean_iou(confusion.reshape(count, count)) for method, confusion in confusions.items()}
    return {"by_name": aligned.figures(), "competing": competing}


def mosaics(data: Data) -> Iterator[Sample]:
    """Four photos as one large one."""
    for start in range(0, len(data) - 3, 4):
        image = Image.new("RGB", (2 * QUARTER[0], 2 * QUARTER[1]))
        masks: dict[str, Image.Image] = {}
        for at, sample in enumerate(data.samples[start : start + 4]):
            photo, corner = sample.open(), (at % 2 * QUARTER[0], at // 2 * QUARTER[1])
            image.paste(photo.resize(QUARTER), corner)
            for name in sample.regions:
                mask = masks.setdefault(name, Image.new("1", image.size))
                mask.paste(Image.fromarray(sample.mask(name, photo.size)).resize(QUARTER), corner)
        yield Sample(f"mosaic {start}", image, regions={name: partial(np.array, mask) for name, mask in masks.items()})


def tile_figures(scorer: Scorer, data: Data) -> dict[str, Any]:
    def both(image: Image.Image, names: list[str]) -> dict[str, Any]:
        views = {"whole": image.resize((TILED_FROM - 1, 900)), "tiled": image}
        return {name: list(scorer.heatmaps(view, names, "sharp")) for name, view in views.items()}

    large = Data("mosaics", list(mosaics(thinned(data, 4 * MOSAICS))))
    return evaluate_segmentation(large, both, split="all", min_area=0.005)


def costs(model: ChiliModel, data: Data) -> dict[str, float]:
    """CPU time of the pipeline as a multiple of transformers' float32 image encoding, with the commonest concepts."""
    pipe, said = ConceptLocalizationPipeline(model), [name for sample in data for name in sample.regions]
    names = sorted(set(said), key=lambda name: (-said.count(name), name))[:TIMED_CONCEPTS]

    exact = load_chili(model, dtype="float32").backbone.model

    def seconds(job: Callable[[], Any]) -> float:
        start = time.process_time()
        job()
        return time.process_time() - start

    def plain(image: Image.Image) -> Any:
        return exact.get_image_features(pixel_values=model.config.preparation.pixels(image)[None])

    jobs: list[Callable[..., Any]] = [plain, *(partial(pipe, concepts=names, method=method) for method in METHODS)]
    photos = [sample.open() for sample in thinned(data, TIMED_PHOTOS)]
    times = [[seconds(partial(job, image)) for job in jobs] for image in [photos[0], *photos]][1:]
    means = [statistics.mean(column) for column in zip(*times, strict=True)]
    return {method: mean / means[0] for method, mean in zip(METHODS, means[1:], strict=True)}


@torch.no_grad()
def main() -> None:
    args = chili_parser(__doc__).parse_args()
    data, model = thinned(held_out(args.data, args.split), args.limit), load_chili(args.backbone)
    scorer = Scorer(model)
    figures = {**photo_figures(scorer, data), "mosaics": tile_figures(scorer, data), "cost": costs(model, data)}
    save_result("sharp", {**described(model), "data": data.name, **rounded(figures)})


if __name__ == "__main__":
    main()
