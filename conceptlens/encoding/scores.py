"""Concept scores with named axes, and the CHILI model that gives them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from conceptlens.data import Sample
from conceptlens.encoding.encoder import Encoder
from conceptlens.encoding.identity import model_identity, tensors_digest
from conceptlens.storage.keys import code_version, digest
from modeling_chili import ChiliModel, ChiliOutput
from modeling_chili.decomposition import EncodedConcepts
from modeling_chili.detectors import EXTRA_FEATURES, photo_features
from modeling_chili.modeling_chili import map_of
from modeling_chili.refinement import EncodedImages
from modeling_chili.score_kinds import SCORE_KINDS
from modeling_chili.wording import Wording


@dataclass(frozen=True)
class ConceptScores:
    """`values` is (photos, concepts, kinds). `scores["object"]` gives one kind, as (photos, concepts)."""

    photos: Sequence[Sample]
    concepts: Sequence[str]
    kinds: Sequence[str]
    values: torch.Tensor

    @classmethod
    def of(
        cls, photos: Sequence[Sample], concepts: Sequence[str], kinds: Mapping[str, torch.Tensor]
    ) -> "ConceptScores":
        return cls(photos, concepts, list(kinds), torch.stack([part.float().cpu() for part in kinds.values()], -1))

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
        self._wording: tuple[list[str], Wording] = [], Wording([], {})

    @property
    def identity(self) -> str:
        return digest(self.encoder.identity, tensors_digest([self.model.head_weights]), self.template, code_version())

    @property
    def model_identity(self) -> str:
        """For what reads presence or maps too."""
        return digest(model_identity(self.model, self.encoder.identity), self.template)

    def embed(self, concepts: Sequence[str]) -> torch.Tensor:
        return self.encoder.texts(self.model.processor.prompts(concepts, self.template))

    def concepts(self, concepts: Sequence[str]) -> EncodedConcepts:
        """For scores alone."""
        return self.model.fold(self.embed(concepts))

    def worded(self, concepts: Sequence[str]) -> EncodedConcepts:
        """For presence and maps too, which read descriptions and negations."""
        return self.model._worded(concepts, self.embed)

    @torch.no_grad()
    def encoded(self, image: Image.Image) -> EncodedImages:
        return self.model.encode_images(self.model.config.preparation.pixels(image)[None])

    @torch.no_grad()
    def drawings(
        self,
        image: Image.Image,
        concepts: Sequence[str],
        method: str,
        encoded: EncodedImages | None = None,
        onto: Image.Image | None = None,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each concept's heatmap and mask as the pipeline gives them, at the size of the photo or of its thumbnail."""
        model, worded, encoded = self.model, self.worded(concepts), encoded or self.encoded(image)
        if method == "sharp":
            return model.draw_all(model.sharp_maps(image, worded, encoded), onto or image, method)
        return model.draw_all(model.locate(encoded, worded)[map_of(method)][0], onto or image, method)

    @torch.no_grad()
    def maps(self, sample: Sample, concepts: Sequence[str]) -> ChiliOutput:
        return self.model.decompose(self.encoder.trace([sample]), self.concepts(concepts))

    def wording(self, concepts: Sequence[str]) -> Wording:
        if self._wording[0] != list(concepts):  # thousands of concepts take seconds, even from the cache
            worded = Wording.of(concepts, self.embed(concepts), self.embed, self.model.config.taught or [])
            self._wording = list(concepts), worded
        return self._wording[1]

    def cues(self, samples: Sequence[Sample], concepts: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        """What detectors read: the photos' `Finder.log_chances` and `photo_features`. Cached as a whole too."""
        dim = self.model.backbone.embedding_size + EXTRA_FEATURES

        def compute(_rows: list[int]) -> list[torch.Tensor]:
            wording, finder = self.wording(concepts), self.model._finder()
            cues, start = torch.empty(len(samples), dim + 2 * len(concepts), dtype=torch.float16), 0
            for images in map(self.encoder.views, self.encoder.batches(samples, "Finding concepts")):
                rows = torch.cat([photo_features(images), finder.log_chances(images, wording).flatten(1)], 1)
                cues[start : (start := start + len(rows))] = rows.cpu()
            return [cues]

        key = digest(list(concepts), [sample.content_hash() for sample in samples])
        [values] = self.encoder.remembered(f"cues {self.model_identity}", [key], compute)
        return values[:, dim:].unflatten(1, (-1, 2)), values[:, :dim].float()

    def scores(self, samples: Sequence[Sample], concepts: Sequence[str]) -> ConceptScores:
        """Every kind of score, and "context". Cached as a whole too, so that refitting on fewer reads no trace."""
        readers = {name: kind.read for name, kind in SCORE_KINDS.items() if kind.read}
        readers["context"] = lambda parts: parts.context

        def compute(_rows: list[int]) -> list[torch.Tensor]:
            encoded, batches = self.concepts(concepts), self.encoder.batches(samples, "Scoring concepts")
            outputs = (self.model.decompose(self.encoder.trace(batch), encoded) for batch in batches)
            return [torch.cat([torch.stack([read(parts) for read in readers.values()], -1).cpu() for parts in outputs])]

        key = digest(list(readers), list(concepts), [sample.content_hash() for sample in samples])
        [values] = self.encoder.remembered(f"scores {self.identity}", [key], compute)
        return ConceptScores(samples, concepts, list(readers), values)
