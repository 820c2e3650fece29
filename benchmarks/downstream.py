"""C-MNIST's ten labels from ResNet-50 features and concepts: Tables 4 and 15 and Figures 8 to 11 of the CELF paper."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from matplotlib.figure import Figure
from transformers import AutoModel

from benchmarks.common import RESULTS, celf_arguments, celf_parser, percent, save_result
from benchmarks.probes import linear_probe
from benchmarks.retrieval import cmnist_tasks, logits_of
from conceptlens.celf.training.examples import Examples
from conceptlens.measures.detection import detection_figures
from conceptlens.report.plots import figure_image
from conceptlens.storage.keys import code_version, digest
from conceptlens.storage.tensors import TensorCache
from modeling_common.backbone_loading import fingerprint
from modeling_common.images import ImagePreparation

RESNET = "microsoft/resnet-50"
SIZES = (800, 200, 333)
DRAWN_CONCEPTS = 45


def resnet_features(splits: Sequence[Examples]) -> list[np.ndarray]:
    model, store = AutoModel.from_pretrained(RESNET).eval(), TensorCache()
    preparation = ImagePreparation(224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    identity = digest(fingerprint(model), preparation, code_version("modeling_common"))

    def features(batch: Examples) -> torch.Tensor:
        def compute(rows: list[int]) -> torch.Tensor:
            pixels = torch.stack([preparation.pixels(batch.samples[row].open()) for row in rows])
            return model(pixels.to(memory_format=torch.channels_last)).pooler_output.flatten(1)

        return store.tensors([f"{identity} {sample.content_hash()}" for sample in batch.samples], compute)

    return [torch.cat([features(batch) for batch in split.batches(8)]).numpy() for split in splits]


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


def main() -> None:
    model, learnt, true = cmnist_tasks(args := celf_arguments(celf_parser(__doc__)))
    splits, names = replace(learnt, sizes=SIZES).examples(), learnt.vocabulary.names
    labels = sorted({label for sample in learnt.data for label in sample.labels})
    truth = [np.array([[label in s.labels for label in labels] for s in split.samples]) for split in splits]
    resnet = resnet_features(splits)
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
        figures = detection_figures(labels, truth[2], probe.test_scores, probe.test_scores >= probe.thresholds)
        table[row], weights[row] = (
            percent(figures, ("recall", "precision", "f1", "auc")),
            probe.weights[:, -len(names) :],
        )

    known = replace(true, sizes=SIZES).examples()[0].truth()
    draw("figure_08", "Frequency of each extracted concept by label", share(truth[0], extracted[0]), labels, names)
    draw("figure_09", "Concept weights beside ResNet features", weights["ResNet with extracted"], labels, names)
    draw("figure_10", "Concept weights without image features", weights["extracted alone"], labels, names)
    draw("figure_11", "Extracted concepts by true concept", share(known, extracted[0]), true.vocabulary.names, names)
    save_result("downstream", {"backbone": args.backbone, "sizes": [len(split) for split in splits], **table})


if __name__ == "__main__":
    main()
