"""Concept scores with named axes, and the CHILI model that gives them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from PIL import Image

from conceptlens.data import Sample
from conceptlens.encoding.encoder import Encoder, compact
from conceptlens.encoding.identity import model_identity
from conceptlens.encoding.photos import PhotoPass
from conceptlens.storage.keys import code_version, digest, tensors_digest
from modeling_chili import ChiliModel
from modeling_chili.decomposition import EncodedConcepts, fold
from modeling_chili.score_kinds import SCORE_KINDS
from modeling_localizer.concept_parser import ParsedConcepts
from modeling_localizer.detectors import log_evidence, photo_features
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.map_methods import Drawing


@dataclass(frozen=True)
class ConceptScores:
    """`values` is (photos, concepts, kinds). `scores["object"]` gives one kind, as (photos, concepts)."""

    photos: Sequence[Sample]
    concepts: Sequence[str]
    kinds: Sequence[str]
    values: torch.Tensor

    def __getitem__(self, kind: str) -> torch.Tensor:
        return self.values[..., self.kinds.index(kind)].contiguous()

    def for_concepts(self, concepts: Sequence[str]) -> "ConceptScores":
        if list(concepts) == list(self.concepts):
            return self
        columns = {name: column for column, name in enumerate(self.concepts)}
        return ConceptScores(self.photos, concepts, self.kinds, self.values[:, [columns[name] for name in concepts]])


class Scorer:
    """A CHILI model with its prompt, reading photos and texts through the cache."""

    def __init__(self, model: ChiliModel, batch_size: int = 8, template: str | None = None) -> None:
        self.model, self.template = model, model.config.prompt_template if template is None else template
        self.encoder = Encoder(model.backbone, model.config.preparation, batch_size)
        self.localizer, self._latest = model.localizer, dict[tuple[str, ...], ParsedConcepts]()

    @property
    def identity(self) -> str:
        head_weights = tensors_digest([self.localizer.head_weights])
        return digest(self.encoder.identity, head_weights, self.template, code_version())

    @property
    def model_identity(self) -> str:
        """For what reads presence or maps too."""
        return digest(model_identity(self.model, self.encoder.identity), self.template)

    def embed(self, concepts: Sequence[str]) -> torch.Tensor:
        return self.encoder.texts(self.model.config.prompts(concepts, self.template))

    def concepts(self, concepts: Sequence[str]) -> EncodedConcepts:
        """For scores alone, which take each concept as it was typed."""
        return fold(self.model.backbone, ParsedConcepts.literal(self.embed(concepts), list(concepts)))

    def parsed(self, concepts: Sequence[str]) -> ParsedConcepts:
        """For the localizer. The latest list is kept, as thousands of concepts take seconds even from the cache."""
        parsed = self._latest.get(tuple(concepts)) or self.localizer.parse(concepts, self.embed, template=self.template)
        self._latest = {tuple(concepts): parsed}
        return parsed

    def encode_concepts(self, concepts: Sequence[str]) -> EncodedConcepts:
        """For both."""
        return fold(self.model.backbone, self.parsed(concepts))

    def heatmaps(
        self,
        image: Image.Image,
        concepts: Sequence[str],
        method: str | None = None,
        features: ImageFeatures | None = None,
        onto: Image.Image | None = None,
    ) -> Iterator[Drawing]:
        """The localizer's, for concepts by name."""
        features = features or self.localizer.encode_image(image)
        return self.localizer.heatmaps(image, features, self.parsed(concepts), method, onto)

    def _kind(self, name: str) -> str:
        return f"{name} {self.localizer.dense_key()}"

    def with_dense(self, samples: Sequence[Sample], features: ImageFeatures | None = None) -> ImageFeatures:
        """Some photos' views, or these `features` of theirs, with the patch encoder's features from the cache."""
        features = features or self.encoder.views(samples)
        features.dense[self.localizer.dense_key()] = self.encoder.dense(self.localizer, samples, features.rgb)
        return features

    def readable(self, samples: Sequence[Sample], photos: PhotoPass) -> list[Sample]:
        """Those that open. What was encoded has been opened before."""

        def check(sample: Sample) -> None:
            if not self.encoder.has("activations", sample):
                sample.preview()

        return [sample for batch in photos.batches(samples, check, "Checking images") for sample in batch.samples]

    def lacking_features(self, samples: Sequence[Sample]) -> list[Sample]:
        return [sample for sample in samples if not self.encoder.has(self._kind("photo features"), sample)]

    def photo_features(self, samples: Sequence[Sample]) -> torch.Tensor:
        """What detectors learn from, for any number of photos."""

        def of_batch(batch: list[Sample]) -> torch.Tensor:
            def compute(rows: list[int]) -> torch.Tensor:
                features = self.with_dense([batch[row] for row in rows])
                return compact(photo_features(features, self.localizer.dense_features(features)))

            return self.encoder.cached(self._kind("photo features"), batch, compute).float()

        return torch.cat(list(map(of_batch, self.encoder.batches(samples, "Describing photos"))))

    def evidence(self, samples: Sequence[Sample], concepts: Sequence[str]) -> torch.Tensor:
        """What detectors start from, (photos, concepts, 2). Cached as a whole too."""

        def compute(_rows: list[int]) -> list[torch.Tensor]:
            table, start = torch.empty(len(samples), len(concepts), 2, dtype=torch.float16), 0
            for batch in self.encoder.batches(samples, "Finding concepts"):
                features = self.with_dense(batch) if self.localizer.taught else self.encoder.views(batch)
                found = self.localizer.evidence(features, self.parsed(concepts))
                table[start : start + len(batch)] = log_evidence(found).cpu()
                start += len(batch)
            return [table]

        key = digest(list(concepts), [sample.content_hash() for sample in samples])
        return self.encoder.cached(f"evidence {self.model_identity}", [key], compute)[0]

    def scores(self, samples: Sequence[Sample], concepts: Sequence[str]) -> ConceptScores:
        """Every kind of score, and "context". Cached as a whole too, so that refitting on fewer reads no trace."""
        readers = {name: kind.read for name, kind in SCORE_KINDS.items() if kind.read}
        readers["context"] = lambda parts: parts.context

        def compute(_rows: list[int]) -> list[torch.Tensor]:
            encoded, batches = self.concepts(concepts), self.encoder.batches(samples, "Scoring concepts")
            outputs = (self.model.decompose(self.encoder.whole(batch).trace, encoded) for batch in batches)
            kinds = ([read(parts) for read in readers.values()] for parts in outputs)
            return [torch.cat([torch.stack(batch, -1).cpu() for batch in kinds])]

        key = digest(list(readers), list(concepts), [sample.content_hash() for sample in samples])
        [values] = self.encoder.cached(f"scores {self.identity}", [key], compute)
        return ConceptScores(samples, concepts, list(readers), values)
