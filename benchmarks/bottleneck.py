"""The CHILI paper's Table 4 on CUB, beside a linear probe, random concepts and a Label-free-CBM-style head."""

import argparse
import random
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import PAPER_DTYPE, cached, save_result, work_folder
from benchmarks.label_free import elastic_net_heads, projected
from conceptlens.bottleneck.concepts import usable_concepts
from conceptlens.bottleneck.heads import Head
from conceptlens.bottleneck.labels import LabelledData, labelled_data
from conceptlens.bottleneck.training import Training
from conceptlens.celf.lists import read_concepts
from conceptlens.celf.vocabulary import Vocabulary
from conceptlens.data import read_data
from conceptlens.data.splits import assign_splits
from conceptlens.encoding import Scorer
from conceptlens.english import english_lexicon
from conceptlens.localization.loading import load_chili
from conceptlens.measures.classification import label_matrix
from conceptlens.workflows.fitting.fit import fit
from dataset_scripts.cub import attribute_names, attribute_phrase
from modeling_common.backbone_loading import DEFAULT_BACKBONE

SIZES = (5, 10, 20, 30)


def random_concepts(count: int) -> list[str]:
    """Pairs of nouns, drawn from the labeller's lexicon with no regard to birds."""
    lexicon = english_lexicon()
    nouns = sorted(word for word, tag in lexicon.items() if tag == "N" and word.isalpha() and word.islower())
    draw = random.Random(0)
    return [" ".join(draw.sample(nouns, 2)) for _ in range(count)]


class Table:
    """Test accuracy of heads on one set of labelled photos."""

    def __init__(self, scorer: Scorer, labelled: LabelledData, work: Path) -> None:
        self.scorer, self.data, self.work = scorer, labelled.data, work
        self.training = Training.of(labelled)
        self.labels = torch.from_numpy(label_matrix(self.data, labelled.classes).argmax(1))

    def _accuracy(self, head: Head, features: torch.Tensor) -> float:
        test = ~self.training.rows
        return round(100 * (head(features[test]).argmax(1) == self.labels[test]).float().mean().item(), 1)

    def row(self, name: str, features: torch.Tensor, sizes: tuple[int, ...] = SIZES) -> dict[str, float]:
        def accuracy(size: int | None) -> float:
            return self._accuracy(self.training.probe(features, size).head, features)

        return {
            str(size or "dense"): cached(self.work / f"{name} {size}.json", partial(accuracy, size))
            for size in (None, *sizes)
        }

    def label_free(self, embeddings: torch.Tensor, scores: torch.Tensor) -> dict[str, float]:
        train, val = (torch.tensor([s.split == split for s in self.data]) for split in ("train", "validation"))
        features, rows = projected(embeddings, scores, train, val), self.training.rows
        heads = elastic_net_heads(features[rows].numpy(), self.labels[rows].numpy(), SIZES)
        return {str(size or "dense"): self._accuracy(head, features) for size, head in heads.items()}

    def rows(self, concepts: list[str], control: bool) -> dict[str, Any]:
        scores, embeddings = self.scorer.scores(self.data, concepts), self.scorer.encoder.embeddings(self.data)
        rows = {
            "linear probe": self.row("probe", embeddings, ()),
            "plain": self.row("plain", scores["plain"]),
            "object": self.row("object", scores["object"]),
            "label-free": cached(self.work / "label-free.json", partial(self.label_free, embeddings, scores["plain"])),
        }
        if control:
            rows["random"] = self.row("random", self.scorer.scores(self.data, random_concepts(len(concepts)))["object"])
        return {"concepts": len(concepts), "test_photos": int((~self.training.rows).sum()), **rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="../shared/data/cub")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for fitted models and steps")
    parser.add_argument("--concepts", type=Path, help="a list, for other data than CUB with its attributes")
    parser.add_argument("--no-captions", action="store_true", help="leave out the table that needs an extractor")
    args = parser.parse_args()
    args.work = work_folder(args.work, args.backbone, args.data, args.concepts)

    scorer, data = Scorer(load_chili(args.backbone, dtype=PAPER_DTYPE)), read_data(args.data)
    data = assign_splits(data, seed=0)
    names = read_concepts(args.concepts or list(map(attribute_phrase, attribute_names(args.data).values())))
    results = {"attributes": Table(scorer, labelled_data(data), args.work / "attributes").rows(names, control=True)}

    if not args.no_captions:
        if not (vocabulary := args.work / "birds" / "vocabulary.json").exists():
            fit(args.data, vocabulary.parent, backbone=args.backbone, stage="vocabulary", dtype=PAPER_DTYPE)
        captioned = labelled_data(data.where(lambda sample: sample.captions))
        names, _ = usable_concepts(Vocabulary.load(vocabulary).names, captioned.classes, False, [])
        results["captions"] = Table(scorer, captioned, args.work / "captions").rows(names, control=False)
    save_result("bottleneck", {"backbone": args.backbone, **results})


if __name__ == "__main__":
    main()
