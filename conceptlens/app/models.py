"""The app's models, loaded at start."""

from functools import lru_cache

import torch

from conceptlens.app.inputs import KEPT_PHOTOS, Photo, opened, prepared
from conceptlens.chili.cards import untiled
from conceptlens.encoding import Scorer
from conceptlens.models.resolving import Models, best_method
from modeling_celf import CelfExtractor, CelfRetriever
from modeling_chili import ChiliClassifier, ChiliOutput


class AppModels:
    """CHILI remembers photos and concepts, so that changing one does not encode the other again."""

    def __init__(self, models: Models) -> None:
        self.chili = chili = models.chili()
        self.extractor = models.load(CelfExtractor) if CelfExtractor in models else None
        self.retriever = models.load(CelfRetriever) if CelfRetriever in models else None
        self.classifier = models.load(ChiliClassifier) if ChiliClassifier in models else None
        self._scorer, preparation = Scorer(chili), chili.config.preparation
        self._images = lru_cache(KEPT_PHOTOS)(lambda photo: chili.encode_images(prepared(photo, preparation)[0]))
        self.method, self._sharp = best_method(chili), lru_cache(KEPT_PHOTOS)(self._draw_sharp)

    @torch.no_grad()
    def locate(self, photo: Photo, concepts: list[str]) -> ChiliOutput:
        return self.chili.locate(self._images(photo), self._scorer.worded(concepts))

    def sharp_maps(self, photo: Photo, concepts: list[str]) -> list[torch.Tensor]:
        return self._sharp(photo, tuple(concepts))

    def _draw_sharp(self, photo: Photo, concepts: tuple[str, ...]) -> list[torch.Tensor]:
        image = untiled(opened(photo))  # a visitor is waiting
        return self.chili.sharp_maps(image, self._scorer.worded(concepts), self._images(photo))
