"""`--dtype fast` beside float32: maps and presence on COCO, and a bird classifier that was fitted with `fast`."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.chili_common import CUB, chili_parser, rounded, thinned
from benchmarks.common import fast_precision, processor_kind, save_result, work_folder
from benchmarks.reasons import birds
from conceptlens import load_chili, predict, read_data
from conceptlens.data import Data
from conceptlens.encoding import Scorer
from conceptlens.evaluation.annotations import held_out
from conceptlens.evaluation.segmentation import AlignedSegmentation
from conceptlens.measures.detection import per_concept
from modeling_chili import ChiliModel

DTYPES = ("float32", "fast")


def photo_figures(scorer: Scorer, data: Data) -> tuple[dict[str, float], np.ndarray]:
    """With the object scores of every photo and category."""
    names = sorted({name for sample in data for name in sample.regions})
    concepts, aligned, rows = scorer.encode_concepts(names), AlignedSegmentation(), []
    for sample in data:
        encoded = scorer.localizer.encode_image(image := sample.open())
        output = scorer.model.locate(encoded, concepts)
        rows.append(torch.cat([output.probability, output.object]))

        def drawn(image: Any, asked: list[str], encoded: Any = encoded) -> dict[str, Any]:
            return {method: list(scorer.heatmaps(image, asked, method, encoded)) for method in ("refined", "sharp")}

        aligned.add(sample, image, drawn)
    probabilities, scores = torch.stack(rows, 1).numpy()
    truth = np.array([[name in sample.regions for name in names] for sample in data])
    figures = {f"{method}_map_ap": found["foreground_ap"] for method, found in aligned.figures()["methods"].items()}
    return {**figures, "presence_auroc": float(per_concept(roc_auc_score, truth, probabilities).mean())}, scores


def bird_figures(folder: Path, work: Path, fast: ChiliModel) -> dict[str, Any]:
    """The ten captioned species of `benchmarks.reasons`."""
    fitted = birds(folder.parent, work, fast)
    test = read_data(folder).where(lambda sample: sample.captions).split("test")
    truth = [sample.labels[0] for sample in test]
    answers = {dtype: predict(test, work, dtype=dtype).label for dtype in DTYPES}
    return {
        "fitted": fitted,
        "accuracy": {dtype: float((said == truth).mean()) for dtype, said in answers.items()},
        "same_answer": float((answers["fast"] == answers["float32"]).mean()),
    }


@torch.no_grad()
def main() -> None:
    parser = chili_parser(__doc__)
    parser.add_argument("--cub", type=Path, default=CUB, help="a folder named cub, beside coco")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for the fitted model")
    args = parser.parse_args()
    models = {dtype: load_chili(args.backbone, dtype=dtype) for dtype in DTYPES}
    work = work_folder(args.work, args.backbone, args.cub) / f"fast-birds-{processor_kind()}"
    results: dict[str, Any] = {"fast": fast_precision(models["fast"])}
    results["backbone"] = models["fast"].config.backbone_id
    results["birds"] = bird_figures(args.cub, work, models["fast"])
    print(results, flush=True)
    data, scores = thinned(held_out(args.data, args.split), args.limit), []
    results["coco"] = {"photos": len(data)}
    for dtype, model in models.items():
        results["coco"][dtype], found = photo_figures(Scorer(model), data)
        scores.append(found.ravel())
    results["coco"]["object_score_correlation"] = float(np.corrcoef(scores)[0, 1])
    save_result(f"fidelity_{processor_kind()}", rounded(results))


if __name__ == "__main__":
    main()
