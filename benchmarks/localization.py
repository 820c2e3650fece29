"""How well each map finds COCO's objects: mIoU, foreground AP and pointing."""

import argparse
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import torch
from sklearn.metrics import average_precision_score

from benchmarks.common import save_result
from conceptlens.data import read_data
from conceptlens.data.batches import ImageStream
from conceptlens.loading import load_chili

MIN_AREA = 0.02


@dataclass
class Tally:
    confusion: np.ndarray = field(default_factory=lambda: np.zeros(4))
    precisions: list[float] = field(default_factory=list)
    hits: list[bool] = field(default_factory=list)

    def add(self, heatmap: np.ndarray, mask: np.ndarray, truth: np.ndarray) -> None:
        self.confusion += np.bincount((2 * truth + mask).ravel(), minlength=4)
        self.precisions.append(average_precision_score(truth.ravel(), heatmap.ravel()))
        self.hits.append(truth.ravel()[heatmap.argmax()])

    def figures(self) -> dict[str, float]:
        background, false_alarm, miss, found = self.confusion
        miou = np.mean([right / (right + false_alarm + miss) for right in (background, found)])
        figures = {"miou": miou, "foreground_ap": np.mean(self.precisions), "pointing": np.mean(self.hits)}
        return {name: round(100 * float(value), 1) for name, value in figures.items()}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="../shared/data/coco")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--backbone", help="a backbone, or a calibrated CHILI model")
    args = parser.parse_args()

    model = load_chili(args.backbone)
    data = read_data(args.data).split(args.split).where(lambda sample: sample.regions)
    names = sorted({name for sample in data for name in sample.regions})
    concepts, preparation = model.encode_concepts(names), model.config.preparation
    tallies: dict[str, Tally] = defaultdict(Tally)
    for batch in ImageStream().batches(data, preparation, "Scoring"):
        output = model(batch.pixels, concepts=concepts)
        maps = {"raw": output.raw_map, "median": output.object_map + output.context_map, "chili": output.object_map}
        for row, (sample, size) in enumerate(zip(batch.samples, batch.sizes, strict=True)):
            for name in sample.regions:
                coverage = preparation.coverage(sample.mask(name, size))
                if coverage.mean() < MIN_AREA:
                    continue
                for method, grids in maps.items():
                    heatmap, mask = preparation.lay_over(grids[row, names.index(name)], *coverage.shape)
                    tallies[method].add(heatmap, mask, coverage.numpy() >= 0.5)
    header = {"backbone": model.config.backbone_id, "data": data.name, "pairs": len(tallies["raw"].hits)}
    save_result("localization", {**header, **{method: tally.figures() for method, tally in tallies.items()}})


if __name__ == "__main__":
    main()
