"""What fitting the classifier costs after encoding, on made-up encodings of SigLIP's and DINOv2's shapes."""

import argparse
import os
import tempfile
import time
from collections.abc import Sequence

import torch
from torch.nn.functional import normalize

from benchmarks.common import peak_bytes, save_result
from conceptlens import load_chili
from conceptlens.bottleneck.choice import ClassifierOptions
from conceptlens.bottleneck.fitting import fit_classifier
from conceptlens.bottleneck.labels import LabelledData
from conceptlens.data import Data, Sample
from conceptlens.encoding import Encoder, Scorer
from conceptlens.localization.learning.mentions import Mentions
from modeling_common.backbone import ImageTrace
from modeling_common.lexicon import BASIC_COLOURS
from modeling_common.patch_grids import resized
from modeling_localizer.image_features import ImageFeatures

OWN = 8  # concepts that a class has


class MadeUp(Encoder):
    """A photo's embedding lies near its class's. The cache is not read, and its patches are the same for all."""

    def prepare(self, classes: int) -> None:
        dim, patches, size = self.backbone.embedding_size, self.backbone.grid**2, self.preparation.size
        self.centres = torch.randn(classes, dim)
        self.patches, self.rgb = normalize(torch.randn(1, patches, dim), dim=-1), torch.rand(1, 3, size, size)

    def texts(self, prompts: Sequence[str]) -> torch.Tensor:
        return normalize(torch.randn(len(prompts), self.centres.shape[1]), dim=-1)

    def views(self, samples: Sequence[Sample], pixels: torch.Tensor | None = None) -> ImageFeatures:
        centres = self.centres[[int(sample.labels[0]) for sample in samples]]
        seeded = (torch.Generator().manual_seed(int(sample.name)) for sample in samples)
        noise = torch.stack([torch.randn(centres.shape[1], generator=generator) for generator in seeded])
        embeddings = normalize(centres + 3 * noise, dim=-1)
        patches, rgb = self.patches + embeddings[:, None], self.rgb.expand(len(samples), -1, -1, -1)
        affinity = patches.new_zeros(len(samples), patches.shape[1], patches.shape[1])
        return ImageFeatures(ImageTrace(embeddings, embeddings[:, :0]), patches, patches, affinity, affinity[:, 0], rgb)


class MadeUpPatches(Scorer):
    """The patch encoder's features are a part of the backbone's."""

    def with_dense(self, samples: Sequence[Sample], features: ImageFeatures | None = None) -> ImageFeatures:
        features, key = features or self.encoder.views(samples), self.localizer.dense_key()
        dense = resized(features.patches[..., : self.localizer.patch_encoder.width].mT, key[1]).mT
        features.dense[key] = normalize(dense, dim=-1)
        return features


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"classes": 200, "concepts": 2000, "photos": 6000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    torch.manual_seed(0)
    # Half are coloured things, and half are bare.
    concepts = [f"{BASIC_COLOURS[n % 11]} part{n // 11}" if n % 2 else f"thing{n}" for n in range(args.concepts)]
    own, photos, shares = torch.randint(args.concepts, (args.classes, OWN)).tolist(), [], []
    for row in range(args.photos):
        label, split = row % args.classes, "test" if row >= 0.85 * args.photos else "train"
        photos.append(Sample(str(row), str(row).encode(), labels=[str(label)], split=split))
        shares.append({concepts[at]: 0.4 for at in own[label] if torch.rand(()) < 0.7})
    labelled = LabelledData(Data("made up", photos), sorted(map(str, range(args.classes))), multi_label=False)
    with tempfile.TemporaryDirectory() as os.environ["CONCEPTLENS_CACHE"]:
        scorer = MadeUpPatches(load_chili())
        scorer.encoder = encoder = MadeUp(scorer.model.backbone)
        encoder.prepare(args.classes)
        start = time.perf_counter()
        scorer.photo_features(photos)
        scorer.evidence(photos, concepts)
        read = time.perf_counter()
        _, facts = fit_classifier(scorer, labelled, concepts, concepts, Mentions(photos, shares), ClassifierOptions())
    figures = {
        "backbone": scorer.model.config.backbone_id,
        **vars(args),
        "threads": torch.get_num_threads(),
        "seconds_finding_concepts": round(read - start),
        "seconds_fitting": round(time.perf_counter() - read),
        "peak_gb": round(peak_bytes() / 1e9, 2),
        "accuracy": round(facts["test"]["accuracy"], 3),
    }
    save_result(f"classifier_scale_{args.concepts}", figures)


if __name__ == "__main__":
    main()
