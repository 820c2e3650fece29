"""C-MNIST's ten labels from ResNet-50 features and concepts: Tables 4 and 15 and Figures 8 to 11 of the CELF paper."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.common import RESULTS, cached, celf_arguments, celf_parser, save_result
from benchmarks.judging import judged
from benchmarks.probes import linear_probe, standardised
from benchmarks.resnet import RESNET, CutResNet, Tuned, Tuning, WithConcepts
from benchmarks.retrieval import cmnist_tasks
from benchmarks.retrieval_rivals import logits_of
from benchmarks.xcb import CrossModalBottleneck, caption_ids
from conceptlens.measures.detection import fit_thresholds
from conceptlens.report.plots import figure_image
from conceptlens.storage.keys import digest

DRAWN_CONCEPTS = 45


def draw(name: str, title: str, values: np.ndarray, rows: Sequence[str], columns: Sequence[str]) -> None:
    values, columns = values[:, :DRAWN_CONCEPTS], columns[:DRAWN_CONCEPTS]
    figure = Figure((12, 2.8 + 0.2 * len(rows)), dpi=80, layout="constrained")
    axes, peak = figure.add_subplot(title=title), float(np.abs(values).max())
    colours = {"cmap": "RdBu_r", "vmin": -peak, "vmax": peak} if values.min() < 0 else {"cmap": "Reds"}
    figure.colorbar(axes.imshow(values, aspect="auto", **colours))
    axes.set_xticks(range(len(columns)), columns, rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(rows)), rows)
    RESULTS.mkdir(parents=True, exist_ok=True)
    figure_image(figure).quantize(128).save(RESULTS / f"{name}.png", optimize=True)


def share(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """How often each column holds among the images of each row."""
    return rows.T.astype(float) @ columns / np.maximum(rows.sum(0), 1)[:, None]


def tuned_rows(
    tuning: Tuning, labels: list[str], concepts: dict[str, list[np.ndarray]], args: argparse.Namespace
) -> dict[str, Any]:
    def row(make: Callable[[], Tuned], beside: list[torch.Tensor]) -> dict[str, Any]:
        validation, test, epoch = tuning.run(make, beside)
        thresholds = fit_thresholds(tuning.truth[1], validation, tuning.truth[0].mean(0))
        return {**judged(labels, tuning.truth[2], test, thresholds), "epoch": epoch}

    nothing, ids = [np.zeros((len(split), 0)) for split in tuning.splits], caption_ids(tuning.splits)
    rows = {
        name: partial(row, partial(WithConcepts, tuning.resnet, parts[0].shape[1], len(labels)), standardised(parts))
        for name, parts in {"ResNet": nothing, **concepts}.items()
    }
    rows["XCB"] = partial(row, partial(CrossModalBottleneck, tuning.resnet, ids[0], len(labels)), ids)
    steps = args.work / "downstream" / digest(tuning.resnet.identity, args.sizes, args.batch_size, args.epochs)
    return {name: cached(steps / f"{name}.json", compute) for name, compute in rows.items()}


def main() -> None:
    parser = celf_parser(__doc__)
    parser.add_argument("--sizes", type=int, nargs=3, default=[800, 200, 333], help="train, validation, test")
    parser.add_argument("--side", type=int, default=112, help="of the images in fine-tuning (the paper: 224)")
    parser.add_argument("--frozen", type=int, default=2, help="ResNet's stages that are not tuned (the paper: 0)")
    parser.add_argument("--batch-size", type=int, default=16, help="the paper: 64")
    parser.add_argument("--epochs", type=int, default=12, help="at most (the paper: 50, and 40 for XCB)")
    model, learnt, true = cmnist_tasks(args := celf_arguments(parser))
    splits, names = replace(learnt, sizes=args.sizes).examples(), learnt.vocabulary.names
    labels = sorted({label for sample in learnt.data for label in sample.labels})
    truth = [np.array([[label in s.labels for label in labels] for s in split.samples]) for split in splits]
    resnet = list(map(CutResNet(RESNET, 224, frozen=4).features, splits))
    retrieved = [torch.from_numpy(logits_of(model, split)).sigmoid().numpy() for split in splits]
    extracted = [split.truth().astype(np.float32) for split in splits]
    inputs = {
        "ResNet": [resnet],
        "ResNet with retrieved": [resnet, retrieved],
        "ResNet with extracted": [resnet, extracted],
        "retrieved alone": [retrieved],
        "extracted alone": [extracted],
    }
    table, weights = {}, {}
    for row, parts in inputs.items():
        probe = linear_probe([np.hstack(split) for split in zip(*parts, strict=True)], truth[0], truth[1])
        table[row] = judged(labels, truth[2], probe.test_scores, probe.thresholds)
        weights[row] = probe.weights[:, -len(names) :]
    tuning = Tuning(CutResNet(RESNET, args.side, args.frozen), splits, truth, args.batch_size, args.epochs)
    tuned = tuned_rows(tuning, labels, {"ResNet with retrieved": retrieved, "ResNet with extracted": extracted}, args)

    known = replace(true, sizes=args.sizes).examples()[0].truth()
    draw("figure_08", "Frequency of each extracted concept by label", share(truth[0], extracted[0]), labels, names)
    draw("figure_09", "Concept weights beside ResNet features", weights["ResNet with extracted"], labels, names)
    draw("figure_10", "Concept weights without image features", weights["extracted alone"], labels, names)
    draw("figure_11", "Extracted concepts by true concept", share(known, extracted[0]), true.vocabulary.names, names)
    settings = {name: getattr(args, name) for name in ("backbone", "side", "frozen", "batch_size", "epochs")}
    save_result("downstream", {**settings, "sizes": list(map(len, splits)), "probed": table, "tuned": tuned})


if __name__ == "__main__":
    main()
