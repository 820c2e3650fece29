"""Table 9 of the CELF paper on model-labelled phrase pairs, with the strict variant; or the cost of both variants.

python -m benchmarks.scs_validation [--pairs dev]
python -m benchmarks.scs_validation --captions CUB/text
"""

import argparse
import csv
import hashlib
import re
import time
from collections.abc import Sequence
from itertools import chain, groupby
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from scipy.stats import binomtest
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from benchmarks.bertscore import BertScorer
from benchmarks.common import save_result
from evaluate_metrics.scs.scs import SCS

DATA = Path(__file__).parent / "data"
RELATIONS = ("synonym", "antonym", "unrelated")
# 0.75 is the highest multiple of 0.05 at which strict matches 70% of the development synonyms.
VARIANTS: dict[str, dict[str, Any]] = {
    "SCS": {},
    "SCS strict": {"strict": True},
    "SCS at 0.75": {"threshold": 0.75},
    "SCS strict at 0.75": {"strict": True, "threshold": 0.75},
}
PAPER_PAIRS = (
    ("horizontal vertical flips", "both horizontal and vertical flip"),
    ("minor translation", "minor translation to left"),
    ("moderate minor saturation brightness", "moderate brightness"),
)
Row = dict[str, Any]


def _matches(scs: SCS, pairs: Sequence[tuple[str, str]], **options: Any) -> list[list[Row]]:
    predictions, references = [[pair[0]] for pair in pairs], [[pair[1]] for pair in pairs]
    return scs.compute(predictions=predictions, references=references, return_matches=True, **options)["matches"]


def _percentages(rows: Sequence[Row], metric: str) -> dict[str, float]:
    return {
        relation: round(100 * fmean(row[metric] for row in rows if row["relation"] == relation), 1)
        for relation in RELATIONS
    }


def _count(rows: Sequence[Row], metric: str) -> Row:
    hits = sum(row[metric] for row in rows)
    interval = binomtest(hits, len(rows)).proportion_ci(method="wilson")
    return {"matched": hits, "of": len(rows), "95% interval": [round(100 * end, 1) for end in interval]}


def validation(path: Path) -> Row:
    """Mean BLEU and BERTScore, and the share that each SCS variant matches, for each relation."""
    with path.open(encoding="utf-8", newline="") as file:
        rows: list[Row] = list(csv.DictReader(file, delimiter="\t"))
    pairs = [(row["prediction"], row["reference"]) for row in rows]
    scs, bert = SCS(), BertScorer()
    for name, options in VARIANTS.items():
        for row, found in zip(rows, _matches(scs, pairs, **options), strict=True):
            row[name] = bool(found)
    for row, (prediction, reference) in zip(rows, pairs, strict=True):
        # Unsmoothed BLEU is 0 for any phrase of under four words.
        row["BLEU"] = sentence_bleu(
            [reference.split()], prediction.split(), smoothing_function=SmoothingFunction().method1
        )
    groups = {relation: [row for row in rows if row["relation"] == relation] for relation in RELATIONS}
    bert_scores = {
        relation: round(100 * bert.recall([[r["prediction"]] for r in group], [[r["reference"]] for r in group]), 1)
        for relation, group in groups.items()
    }
    fields = {field: list(group) for field, group in groupby(rows, key=lambda row: row["field"])}
    return {
        "pairs": {"file": path.name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()},
        "cosines of the paper's examples": [round(m[0]["cosine"], 4) for m in _matches(scs, PAPER_PAIRS, threshold=-1)],
        "percent": {"BERTScore": bert_scores, **{name: _percentages(rows, name) for name in ("BLEU", *VARIANTS)}},
        "counts": {name: {relation: _count(groups[relation], name) for relation in RELATIONS[:2]} for name in VARIANTS},
        "percent by field": {
            field: {name: _percentages(group, name) for name in ("SCS", "SCS strict")}
            for field, group in fields.items()
        },
        "synonyms that only strict refuses": [
            f"{row['prediction']} / {row['reference']}" for row in groups["synonym"] if row["SCS"] > row["SCS strict"]
        ],
        "antonyms that strict matches": [
            f"{row['prediction']} / {row['reference']}" for row in groups["antonym"] if row["SCS strict"]
        ],
    }


def _phrases(caption: str) -> list[str]:
    runs = groupby(
        re.findall(r"\w+|\S", caption.lower()), key=lambda word: word.isalpha() and word not in ENGLISH_STOP_WORDS
    )
    return [" ".join(words) for is_content, words in runs if is_content]


def cost(folder: Path, size: int) -> Row:
    """Seconds to score each caption's phrases against those of its photo's other captions, which near matches fill."""
    predictions, references = [], []
    for path in sorted(folder.rglob("*.txt")):
        captions = [_phrases(line) for line in path.read_text(encoding="utf-8").splitlines()]
        for index, caption in enumerate(captions):
            predictions.append(caption)
            references.append(sorted(set(chain(*captions[:index], *captions[index + 1 :]))))
    if not predictions:
        raise ValueError(f"No captions in '{folder}'. Give a folder with one .txt file a photo, one caption a line.")
    predictions, references = predictions[:size], references[:size]
    figures: Row = {
        "captions": len(predictions),
        "predictions": sum(map(len, predictions)),
        "references": sum(map(len, references)),
        "distinct phrases": len(set(chain(*predictions, *references))),
        "threads": torch.get_num_threads(),
    }
    for name, strict in (("SCS", False), ("SCS strict", True)):
        scs = SCS()
        scs.compute(predictions=[[]], references=[[]], strict=strict)  # Loads the models, which is not timed.
        for call in ("first call", "second call"):
            start = time.perf_counter()
            scs.compute(predictions=predictions, references=references, strict=strict)
            figures[f"{name}, {call}, seconds"] = round(time.perf_counter() - start, 1)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", choices=("test", "dev"), default="test", help="make choices on dev only")
    parser.add_argument("--captions", type=Path, help="measure cost instead, on a folder with one .txt file a photo")
    parser.add_argument("--size", type=int, default=3000, help="captions to time")
    args = parser.parse_args()
    if args.captions:
        save_result("scs_cost", cost(args.captions, args.size))
    else:
        save_result(f"scs_validation_{args.pairs}", validation(DATA / f"scs_pairs_{args.pairs}.tsv"))


if __name__ == "__main__":
    main()
