"""CHILI's Tables 10 to 14: other artefact filters, filter and weights alone, α, and calibrating on another set."""

from collections.abc import Callable, Iterator
from functools import partial
from math import isqrt
from typing import Any

import torch
from PIL import Image
from torch.nn.functional import adaptive_avg_pool2d, max_pool2d

from benchmarks.chili_common import CUB, chili_parser, parts_template, rounded, thinned
from benchmarks.common import PAPER_DTYPE, save_result
from conceptlens import load_chili, read_data
from conceptlens.data import Data, Sample
from conceptlens.encoding import Encoder, PhotoPass
from conceptlens.evaluation.annotations import Presence, held_out, says_presence
from conceptlens.evaluation.answers import ScoreTable
from conceptlens.evaluation.detection import detection_aurocs
from conceptlens.evaluation.hallucination import probe_figures
from conceptlens.evaluation.segmentation import MIN_AREA, AlignedSegmentation
from conceptlens.evaluation.triplets import read_triplets
from conceptlens.localization.calibration.calibrating import head_ious
from modeling_chili import ChiliModel
from modeling_chili.median import median_filter

ALPHA, ALPHAS = 10, (1, 5, 50, 100)
CALIBRATION_PHOTOS = 200
Variants = dict[str, tuple[str, torch.Tensor]]  # a filter's name, and the head weights


# Each filter takes maps as (concepts, heads, rows, columns). The paper names the other three without defining them.
def median(maps: torch.Tensor) -> torch.Tensor:
    return median_filter(maps.movedim(0, -1)).movedim(-1, 0)


def opening(maps: torch.Tensor) -> torch.Tensor:
    """A 3×3 erosion, then a dilation."""
    return max_pool2d(-max_pool2d(-maps, 3, 1, 1), 3, 1, 1)


def pca(maps: torch.Tensor) -> torch.Tensor:
    """Without the first principal component over the heads, which spikes dominate."""
    centred = maps.flatten(2) - maps.flatten(2).mean(-1, keepdim=True)
    first = torch.linalg.eigh(centred @ centred.mT).eigenvectors[..., -1:]
    return maps - (first @ (first.mT @ centred)).view_as(maps)


def thresholding(maps: torch.Tensor) -> torch.Tensor:
    """Zero where a value lies three standard deviations from its map's mean."""
    deviation, mean = torch.std_mean(maps, (2, 3), keepdim=True)
    return maps * ((maps - mean).abs() <= 3 * deviation)


FILTERS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "none": lambda maps: maps, "opening": opening, "pca": pca, "thresholding": thresholding, "median": median
}  # fmt: skip


def traced(model: ChiliModel, data: Data) -> Iterator[tuple[Sample, Image.Image, torch.Tensor]]:
    """Each photo with its messages, from the cache."""
    encoder = Encoder(model.backbone, model.config.preparation)
    for batch in PhotoPass().batches(data, Sample.open, "Tracing"):
        for (sample, image), messages in zip(batch, encoder.whole(batch.samples).trace.messages, strict=True):
            yield sample, image, messages.cpu()


def directions_of(model: ChiliModel, names: list[str], template: str | None = None) -> dict[str, torch.Tensor]:
    return dict(zip(names, model.encode_concepts(names, template).directions.cpu().unbind(-1), strict=True))


def region_names(data: Data) -> list[str]:
    return sorted({name for sample in data for name in sample.regions})


def ious(model: ChiliModel, everything: Data) -> torch.Tensor:
    """(regions, heads) on the train split, as `calibrate` finds them. Every α then comes from one pass."""
    data = thinned(everything.split("train").where(lambda sample: sample.regions), CALIBRATION_PHOTOS)
    directions, rows = directions_of(model, region_names(data)), []
    for sample, image, messages in traced(model, data):
        for name in sample.regions:
            if (covered := model.config.preparation.coverage(sample.mask(name, image.size))).mean() >= MIN_AREA:
                truth = adaptive_avg_pool2d(covered[None], model.backbone.grid)
                rows.append(head_ious(messages, directions[name][..., None], truth)[:, 0])
    return torch.stack(rows)


def combined(messages: torch.Tensor, directions: list[torch.Tensor], variants: Variants) -> dict[str, torch.Tensor]:
    """Each variant's maps, (concepts, rows, columns)."""
    maps = (messages @ torch.stack(directions, -1)).movedim(-1, 0).unflatten(-1, (isqrt(messages.shape[1]), -1))
    filtered = {name: FILTERS[name](maps) for name in {name for name, _ in variants.values()}}
    return {name: torch.einsum("cgij,g->cij", filtered[kind], w) for name, (kind, w) in variants.items()}


def segmentation(model: ChiliModel, data: Data, variants: Variants) -> dict[str, Any]:
    def localizer(messages: torch.Tensor, image: Image.Image, concepts: list[str]) -> dict[str, Any]:
        found = combined(messages, [directions[concept] for concept in concepts], variants)
        return {name: [lay_over(grid, *image.size) for grid in grids] for name, grids in found.items()}

    experiment, lay_over = AlignedSegmentation(), model.config.preparation.lay_over
    directions = directions_of(model, region_names(data))
    for sample, image, messages in traced(model, data.where(lambda sample: sample.regions)):
        experiment.add(sample, image, partial(localizer, messages))
    methods = experiment.figures()["methods"]
    return {name: {key: value for key, value in row.items() if key != "by_size"} for name, row in methods.items()}


def detection(model: ChiliModel, data: Data, variants: Variants, triplets: str | None) -> dict[str, Any]:
    def scorer(messages: torch.Tensor, _image: Image.Image, concepts: list[str]) -> dict[str, torch.Tensor]:
        found = combined(messages, [directions[concept] for concept in concepts], variants)
        return {name: grids.sum((1, 2)) for name, grids in found.items()}

    data = data.where(says_presence)
    table = ScoreTable(Presence(data).varied())
    directions = directions_of(model, table.names, parts_template(data))
    for sample, image, messages in traced(model, data):
        table.add(sample, image, partial(scorer, messages))
    hard = probe_figures(table, read_triplets(triplets) if triplets else None)["methods"]
    hard = {name: {key: row[key] for key in row if key.endswith(("auroc", "interval"))} for name, row in hard.items()}
    return {"data": data.name, "detection": detection_aurocs(table)["methods"], "hard_cases": hard}


@torch.no_grad()
def main() -> None:
    parser = chili_parser(__doc__)
    parser.add_argument("--other", default=CUB, help="Table 14's second data set (default: the CUB slice)")
    parser.add_argument("--triplets", help="for --data: a preset or a CSV (default: derived)")
    parser.add_argument("--other-triplets", help="the same for --other")
    args = parser.parse_args()

    model = load_chili(args.backbone, dtype=PAPER_DTYPE)
    main_set, other_set = read_data(args.data), read_data(args.other)
    own, foreign = ious(model, main_set), ious(model, other_set)

    def weights(overlaps: torch.Tensor, alpha: float = ALPHA) -> torch.Tensor:
        return (1 - torch.exp(-alpha * overlaps)).mean(0)

    even = torch.ones(own.shape[1])
    crossed: Variants = {"chili": ("median", weights(own)), "calibrated_on_other": ("median", weights(foreign))}
    variants: Variants = {
        "neither": ("none", even),
        "median": ("median", even),
        "weights": ("none", weights(own)),
        **{f"alpha_{alpha}": ("median", weights(own, alpha)) for alpha in ALPHAS},
        **crossed,
    }
    filters: Variants = {name: (name, even) for name in ("opening", "pca", "thresholding")}
    data, other = (thinned(held_out(each, args.split), args.limit) for each in (main_set, other_set))
    figures = {
        "backbone": model.config.backbone_id,
        "calibration_pairs": {main_set.name: len(own), other_set.name: len(foreign)},
        **detection(model, data, variants, args.triplets),
        "segmentation": segmentation(model, data, variants | filters),
        "other": detection(model, other, crossed, args.other_triplets),
    }
    save_result("ablations", rounded(figures))


if __name__ == "__main__":
    main()
