"""Whether `explain --classifier` is faithful, follows the model's weights, finds a planted bias, and is quick."""

import argparse
import copy
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from scipy.stats import sem, spearmanr
from transformers import AutoImageProcessor, AutoModelForImageClassification

from benchmarks.attribution_baselines import Ask, grad_cam, in_random_order, largest_first, lime, rise
from benchmarks.auditing import RESNET, pasted, probe
from benchmarks.common import save_result
from conceptlens import explain, load_chili, read_data
from conceptlens.attribution.attribution import Attribution
from conceptlens.attribution.attributor import Attributor
from conceptlens.attribution.questioning import Questioner
from conceptlens.attribution.surrogate import COPIES
from conceptlens.data import Data, Sample
from conceptlens.data.class_lists import ClassList
from conceptlens.encoding import Scorer
from conceptlens.localization.discovery import spread
from conceptlens.models.classifiers import Classifier, load_classifier
from conceptlens.probing.edits import grown, removed
from modeling_chili import ChiliModel
from modeling_common.backbone_loading import DEFAULT_BACKBONE

VIT = "google/vit-base-patch16-224"
ANSWERS = COPIES + 2
_STEPS, _BLUR, _BATCH = 8, 10, 8
_SHUFFLED, _PASTED, _TIMED = 8, 24, 5
Figures = dict[str, Any]


def _photos(data: Path, count: int) -> Data:
    """The first ones. Rows 200 to 259 chose the method and its settings."""
    return Data("imagenet", read_data(data / "imagenet/photos.csv").samples[: min(count, 200)])


def _areas(picture: np.ndarray, filling: np.ndarray, heat: np.ndarray, ask: Ask, ends: float) -> list[float]:
    """Under the curves of insertion and deletion, by the trapezoid rule. `ends` is the mean of their common ends."""
    ranks = np.argsort(-heat.ravel(), kind="stable").argsort().reshape(*heat.shape, 1) / heat.size
    firsts = [ranks < step / _STEPS for step in range(1, _STEPS)]
    curves = (ask([np.where(first, *two) for first in firsts]) for two in ((picture, filling), (filling, picture)))
    return [float(curve.sum() + ends) / _STEPS for curve in curves]


def faithfulness(name: str, count: int, data: Path, _work: Path, chili: ChiliModel) -> Figures:
    """Every method's answers, and the curves', come from the classifier in bfloat16."""
    processor, exact = AutoImageProcessor.from_pretrained(name), AutoModelForImageClassification.from_pretrained(name)
    model = copy.deepcopy(exact).to(torch.bfloat16).to(memory_format=torch.channels_last)
    mean, std = (np.array(each, np.float32) for each in (processor.image_mean, processor.image_std))

    def probabilities(pictures: Sequence[np.ndarray], target: int) -> np.ndarray:
        pixels = torch.from_numpy((np.stack(pictures) / 255 - mean) / std).permute(0, 3, 1, 2).bfloat16()
        return torch.cat([model(batch).logits.float().softmax(-1)[:, target] for batch in pixels.split(_BATCH)]).numpy()

    photos, areas = _photos(data, count), defaultdict(list)
    result: Any = explain(photos, classifier=model, transform=partial(processor, return_tensors="pt"), model=chili)
    for number, (sample, found) in enumerate(result.explained.values()):
        pixels = processor(sample.open(), return_tensors="pt")["pixel_values"]
        picture = 255 * (pixels[0].permute(1, 2, 0).numpy() * std + mean)
        target = int(model(pixels.bfloat16()).logits.argmax())
        ask, (left, top, right, bottom) = partial(probabilities, target=target), found.view
        ours, segments = (
            cv2.resize(each[top:bottom, left:right], picture.shape[:2], interpolation=cv2.INTER_NEAREST)
            for each in (result.attribution(sample.name), found.segments())
        )
        maps = {"ours": ours, "grad_cam": grad_cam(exact, pixels, target)}
        maps |= {"lime": lime(picture, ask, ANSWERS), "rise": rise(picture, ask, ANSWERS)}
        maps |= {"random": in_random_order(segments, number), "largest_first": largest_first(segments)}
        fillings = np.broadcast_to(picture.mean((0, 1)), picture.shape), cv2.GaussianBlur(picture, (0, 0), _BLUR)
        pairs = [(filling, float(ask([picture, filling]).mean())) for filling in fillings]
        for method, heat in maps.items():
            areas[method].append(
                [area for filling, ends in pairs for area in _areas(picture, filling, heat, ask, ends)]
            )
    columns = "insertion_mean", "deletion_mean", "insertion_blur", "deletion_blur"
    figures = {
        method: {
            **dict(zip(columns, np.mean(rows, 0).round(3).tolist(), strict=True)),
            "error_of_gap": sem(np.subtract(areas["ours"], rows)).round(3).tolist(),
        }
        for method, rows in areas.items()
    }
    return {"classifier": name, "photos": len(photos), "answers": ANSWERS, "methods": figures}


def shuffled(data: Path, _work: Path, chili: ChiliModel) -> Figures:
    """Each model's own answer, after the weights of the last layer, or of every one, were shuffled among themselves."""
    model, figures = AutoModelForImageClassification.from_pretrained(RESNET), {}

    def attributions() -> list[Attribution]:
        attributor = Attributor(Scorer(chili), Questioner(load_classifier(model), ClassList()))
        return [attributor(sample.open()) for sample in _photos(data, _SHUFFLED)]

    before, generator = attributions(), torch.Generator().manual_seed(0)
    for name, layers in {"last": model.classifier, "every": model}.items():
        for weight in (each for each in layers.parameters() if each.dim() > 1):
            weight.copy_(weight.flatten()[torch.randperm(weight.numel(), generator=generator)].view_as(weight))
        pairs = [(one, other) for one, other in zip(before, attributions(), strict=True) if other.is_explained]
        correlations = [spearmanr(one.contributions, other.contributions).statistic for one, other in pairs]
        figures[name] = {"explained": len(pairs), "correlation": round(np.mean(correlations), 2) if pairs else None}
    return {"photos": len(before), **figures}


def _backgrounds(folder: Path, samples: Sequence[Sample], classifier: Classifier, attributor: Attributor) -> Figures:
    """A region is background if most of it lies outside the pasted object. The true masks give the ceiling."""
    firsts, truths = [], []
    for sample in samples:
        mask = np.load(folder.with_name(f"{folder.name}-masks") / sample.labels[0] / f"{sample.source.stem}.npy")
        found = attributor(photo := sample.open())
        firsts.append(mask[np.isin(found.segments(), found.regions[0].segments)].mean() < 0.5)
        scene, thing = classifier(
            [removed(photo, each) for each in (grown(mask), ~grown(mask))], classifier.classes or ()
        )
        truths.append(scene[found.target] > thing[found.target])
    return {"photos": len(samples), "background_first": int(sum(firsts)), "with_true_masks": sum(truths)}


def backgrounds(data: Path, work: Path, chili: ChiliModel) -> Figures:
    """Of some test photos, and of those that the probe gets wrong."""

    def of_probe(name: str, usual: float) -> Figures:
        folder = pasted(data, work / f"{name}-photos", usual)
        classifier, test = load_classifier(probe(folder, work / f"{name}-probe")), read_data(folder).split("test")
        answers = (classifier([sample.open()], classifier.classes or ())[0] for sample in test)
        wrong = [sample for sample, answer in zip(test, answers, strict=True) if answer[sample.labels[0]] < 0.5]
        attributor = Attributor(Scorer(chili), Questioner(classifier, ClassList()))
        return {
            "accuracy": round(1 - len(wrong) / len(test), 3),
            "all": _backgrounds(folder, spread(test, _PASTED), classifier, attributor),
            "errors": _backgrounds(folder, spread(wrong, _PASTED // 2), classifier, attributor),
        }

    return {name: of_probe(name, usual) for name, usual in {"wholly": 1, "biased": 0.95, "balanced": 0.5}.items()}


def cost(data: Path, _work: Path, chili: ChiliModel) -> Figures:
    """Of a whole call for one photo, report included, with ResNet-50 in float32."""
    model, seconds = AutoModelForImageClassification.from_pretrained(RESNET), []
    for sample in spread(read_data(data / "coco/val2017"), _TIMED + 1):
        start = time.process_time()
        explain(sample.source, classifier=model, model=chili)
        seconds.append(time.process_time() - start)
    return {"threads": torch.get_num_threads(), "seconds": round(float(np.median(seconds[1:])), 1)}


@torch.no_grad()
def main() -> None:
    parts: dict[str, Callable[..., Figures]] = {
        "resnet": partial(faithfulness, RESNET, 60),
        "vit": partial(faithfulness, VIT, 30),
        **{part.__name__: part for part in (shuffled, backgrounds, cost)},
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks/auditing"), help="for probes and reports")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds imagenet, coco and scenes")
    args, chili = parser.parse_args(), load_chili()
    for name in args.parts or parts:
        figures = parts[name](args.data.resolve(), args.work, chili)
        save_result(f"attribution_{name}", {"backbone": DEFAULT_BACKBONE, **figures})


if __name__ == "__main__":
    main()
