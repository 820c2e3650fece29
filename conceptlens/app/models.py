"""The app's models, loaded at start."""

from functools import lru_cache

import torch

from conceptlens.app.inputs import KEPT_PHOTOS, Photo, opened, prepared
from conceptlens.encoding import Scorer
from conceptlens.localization.cards import untiled
from conceptlens.localization.loading import chili_of
from conceptlens.models.resolving import Models
from modeling_celf import CelfExtractor, CelfRetriever
from modeling_chili import ChiliClassifier, ChiliOutput
from modeling_localizer.map_methods import MapMethod, Maps


class AppModels:
    """CHILI remembers photos and concepts, so that changing one does not encode the other again."""

    def __init__(self, models: Models) -> None:
        self.chili = chili = chili_of(models)
        self.extractor = models.load(CelfExtractor) if CelfExtractor in models else None
        self.retriever = models.load(CelfRetriever) if CelfRetriever in models else None
        self.classifier = models.load(ChiliClassifier) if ChiliClassifier in models else None
        self._scorer, preparation = Scorer(chili), chili.config.preparation
        self._images = lru_cache(KEPT_PHOTOS)(lambda photo: chili.encode_images(prepared(photo, preparation)[0]))
        self.methods, self._maps = chili.localizer.map_methods(), lru_cache(KEPT_PHOTOS)(self._make_maps)

    @torch.no_grad()
    def score(self, photo: Photo, concepts: list[str]) -> ChiliOutput:
        return self.chili.score(self._images(photo), self._scorer.encode_concepts(concepts))

    def maps(self, photo: Photo, concepts: list[str], method: MapMethod) -> Maps:
        return self._maps(photo, tuple(concepts), method)

    @torch.no_grad()
    def _make_maps(self, photo: Photo, concepts: tuple[str, ...], method: MapMethod) -> Maps:
        image = untiled(opened(photo))  # a visitor is waiting
        return method.maps(image, self._images(photo), self._scorer.parsed(concepts))
