"""CHILI's Table 3: our maps and their baselines under one protocol, with their speed."""

import argparse
import importlib.util
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.chili_common import (
    add_model_options,
    calibrated_model,
    chili_parser,
    described,
    parts_template,
    rounded,
    thinned,
)
from benchmarks.common import cached, save_result, work_folder
from benchmarks.localization_baselines import Baseline, Pass, baselines_for
from conceptlens.data import Data, read_data
from conceptlens.encoding import Scorer
from conceptlens.evaluation import evaluate_gandelsman, evaluate_pointing, evaluate_segmentation
from conceptlens.evaluation.annotations import held_out, training_beside
from conceptlens.evaluation.answers import Method
from conceptlens.evaluation.gandelsman import GandelsmanSegmentation
from conceptlens.evaluation.localization import Settings, chili_figures
from conceptlens.evaluation.outputs import OutputReader
from conceptlens.evaluation.pointing import visible_parts
from conceptlens.measures.pixels import scaled, squared
from conceptlens.storage.keys import digest
from modeling_chili import ChiliModel

TIMED_PHOTOS = 3
TIMED_CONCEPTS = ("person", "dog", "cat", "car", "chair", "bird", "cup", "bus", "horse", "book")


def centre(_seen: Pass, texts: torch.Tensor) -> torch.Tensor:
    """A control that looks at nothing: the nearer the image's centre, the higher."""
    steps = torch.linspace(-1, 1, 15)
    return torch.exp(-(steps[:, None] ** 2 + steps**2) * 2).expand(len(texts), -1, -1)


class Maps:
    """A localiser of the named methods, ours and baselines, which share passes. It gives heatmaps and no masks."""

    def __init__(self, scorer: Scorer, ours: list[str], baselines: dict[str, Baseline]) -> None:
        self.scorer, self.ours, self.baselines = scorer, ours, baselines
        self.preparation, self._latest = scorer.model.config.preparation, dict[int, tuple[Image.Image, Pass]]()

    def _seen(self, image: Image.Image) -> Pass:
        if id(image) not in self._latest:
            self._latest = {id(image): (image, Pass(self.scorer.model.backbone, self.preparation.pixels(image)))}
        return self._latest[id(image)][1]

    def scores(self, image: Image.Image, concepts: list[str]) -> torch.Tensor:
        return self.scorer.embed(concepts) @ self._seen(image).embedding

    def __call__(self, image: Image.Image, concepts: list[str]) -> dict[str, list[np.ndarray]]:
        texts, encoded = self.scorer.embed(concepts), self.scorer.localizer.encode_image(image) if self.ours else None
        grids = {name: baseline(self._seen(image), texts) for name, baseline in self.baselines.items()}
        maps = {
            name: [self.preparation.lay_over(grid, *image.size)[0] for grid in each] for name, each in grids.items()
        }
        drawn = partial(self.scorer.heatmaps, image, concepts, features=encoded)
        return maps | {name: [heatmap for heatmap, _ in drawn(name)] for name in self.ours}


def under_one_rule(localizer: Method, data: Data, training: Data | None) -> dict[str, Any]:
    """Every method cut at its heatmap's mean, and under "fitted" at the threshold that suits it best on `training`."""
    if not training:
        return evaluate_segmentation(data, localizer, split="all")
    tried = evaluate_segmentation(training, localizer, split="all")["methods"]

    def cut(heatmap: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
        heatmap = squared(heatmap, Image.Resampling.BILINEAR)
        return heatmap, scaled(heatmap) >= tried[name]["best_threshold"]

    def both(image: Image.Image, concepts: list[str]) -> dict[str, Any]:
        maps = localizer(image, concepts)
        return maps | {f"fitted {name}": [cut(heatmap, name) for heatmap in each] for name, each in maps.items()}

    figures = evaluate_segmentation(data, both, split="all")
    for name, found in tried.items():
        fitted = figures["methods"].pop(f"fitted {name}")
        figures["methods"][name]["fitted"] = {"threshold": found["best_threshold"], **fitted}
    return {**figures, "training_photos": len(training)}


def judged(maps: Maps, data: Data, training: Data | None, args: argparse.Namespace) -> dict[str, Any]:
    """Through the functions that score any user's method."""
    if args.protocol == "gandelsman":
        # A mean map would cost 1,000 backward passes a photo, and leave nothing of a map that ignores the text.
        return evaluate_gandelsman(data, maps, maps.scores, classes=args.classes, subtract_mean=False, split="all")
    if args.protocol == "parts":
        return evaluate_pointing(data, maps, split="all")
    return under_one_rule(maps, data, training)


def costs(model: ChiliModel, data: Data, jobs: dict[str, Callable[[torch.Tensor, Any], Any]]) -> dict[str, Any]:
    """Each job alone, from pixels to patch maps, as a multiple of plain encoding timed beside it."""
    clock = time.process_time if model.device.type == "cpu" else time.perf_counter
    photos = [model.config.preparation.pixels(sample.open()).to(model.device) for sample in data.samples[:TIMED_PHOTOS]]
    concepts = {count: model.encode_concepts(TIMED_CONCEPTS[:count]) for count in (1, len(TIMED_CONCEPTS))}

    def plain(pixels: torch.Tensor) -> torch.Tensor:
        return model.backbone.model.get_image_features(pixel_values=pixels[None]).pooler_output

    def seconds(job: Callable[..., torch.Tensor], *arguments: Any) -> float:
        start = clock()
        job(*arguments).cpu()
        return clock() - start

    ratios: dict[str, dict[str, list[float]]] = {name: {str(count): [] for count in concepts} for name in jobs}
    plain(photos[0])
    for pixels in photos:
        for name, job in jobs.items():
            base = seconds(plain, pixels)
            for count, encoded in concepts.items():
                ratios[name][str(count)].append(seconds(job, pixels, encoded) / base)
    return {name: {count: float(np.median(rows)) for count, rows in ratios[name].items()} for name in jobs}


def our_costs(model: ChiliModel, data: Data) -> dict[str, Any]:
    def decomposed(pixels: torch.Tensor, concepts: Any) -> torch.Tensor:
        return model.decompose(model.backbone.trace(pixels[None]), concepts).object_map

    def refined(pixels: torch.Tensor, concepts: Any) -> torch.Tensor:
        return model(pixels[None], concepts=concepts).refined_map

    found = costs(model, data, {"chili": decomposed, "refined": refined})
    return {"raw": found["chili"], **found}  # one call gives both maps


def cached_baselines(scorer: Scorer, data: Data, training: Data | None, args: argparse.Namespace) -> dict[str, Any]:
    """Each baseline's figures from `--work`. Those that are missing there run now, on one shared pass."""
    classes = GandelsmanSegmentation(args.classes).classes if args.protocol == "gandelsman" else None
    model, inputs = scorer.model, [scorer.identity, classes, [sample.name for sample in (*data, *(training or ()))]]
    folder = work_folder(args.work, args.backbone, args.data) / "localization" / f"{args.protocol}-{digest(inputs)}"
    baselines = {"centre": centre, **baselines_for(model)}
    if unknown := set(args.baselines or ()) - baselines.keys():
        raise SystemExit(f"There is no baseline {sorted(unknown)}. The baselines are {list(baselines)}.")
    paths: dict[str, Path] = {name: folder / f"{name}.json" for name in baselines}
    wanted = [] if args.ours_only else args.baselines or baselines
    missing = {name: baselines[name] for name in wanted if not paths[name].exists()}
    if "grad_cam" in missing and not importlib.util.find_spec("pytorch_grad_cam"):
        print("Grad-CAM is left out. It needs `pip install grad-cam`, and so torchvision.")
        del missing["grad_cam"]

    def alone(baseline: Baseline, pixels: torch.Tensor, concepts: Any) -> torch.Tensor:
        return baseline(Pass(model.backbone, pixels), concepts.embeddings)

    if missing:
        timed = {name: partial(alone, baseline) for name, baseline in missing.items() if baseline is not centre}
        cost = costs(model, data, {**timed}) if args.protocol == "aligned" else {}
        for name, figures in judged(Maps(scorer, [], missing), data, training, args)["methods"].items():
            cached(paths[name], partial(dict, figures, cost=cost.get(name)))
    if absent := [name for name, path in paths.items() if not path.exists()]:
        print(f"{folder} has no figures of {', '.join(absent)}, so the result leaves them out.")
    return {name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}


@torch.no_grad()
def main() -> None:
    parser = chili_parser(__doc__)
    add_model_options(parser)
    parser.add_argument("--protocol", choices=("aligned", "gandelsman", "parts"), help="default: as in `evaluate`")
    parser.add_argument("--classes", help="for the gandelsman protocol (default: ImageNet's)")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="keeps each baseline's figures")
    parser.add_argument("--baselines", nargs="+", metavar="NAME", help="the baselines to run (default: all)")
    parser.add_argument("--ours-only", action="store_true", help="run no baseline; report those kept in --work")
    parser.add_argument("--fit-on", type=int, default=65, help="the most training photos for the thresholds")
    args = parser.parse_args()

    everything = read_data(args.data)
    data = held_out(everything, args.split)
    if training := training_beside(everything, data):
        training = thinned(training.where(lambda sample: sample.regions), args.fit_on)
    data = thinned(data.where(visible_parts if args.protocol == "parts" else lambda s: s.regions), args.limit)
    args.protocol = args.protocol or Settings(classes=args.classes).protocol_for(data)
    args.template = args.template or (parts_template(data) if args.protocol == "parts" else None)
    model = calibrated_model(args)
    scorer = Scorer(model, template=args.template)
    baselines = cached_baselines(scorer, data, training, args)
    if args.protocol == "gandelsman":
        settings = Settings(args.protocol, args.classes, experiments=["segmentation"])
        figures = chili_figures(OutputReader(scorer), data, None, settings)["segmentation"]
    else:
        ours = [method.name for method in model.localizer.judged_methods()]
        figures = judged(Maps(scorer, ours, {}), data, training, args)
    if args.protocol == "aligned":
        for method, cost in our_costs(model, data).items():
            figures["methods"][method]["cost"] = cost
    figures["methods"] = {**baselines, **figures["methods"]}
    header = {**described(model), "data": data.name, "template": args.template or model.config.prompt_template}
    name = "localization" if args.protocol == "aligned" else f"localization_{args.protocol}"
    save_result(name, {**rounded(figures), **header})


if __name__ == "__main__":
    main()
