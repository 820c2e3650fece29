"""The app's models, loaded at start."""

from functools import lru_cache

import torch

from conceptlens.app.inputs import KEPT_PHOTOS, Photo, opened, prepared
from conceptlens.encoding import Scorer
from conceptlens.localization.cards import untiled
from conceptlens.localization.loading import chili_of, on_backbone
from conceptlens.models.resolving import Models
from conceptlens.report.drawing import data_uri
from conceptlens.storage.crops import crop_files
from modeling_celf import CelfExtractor, CelfRetriever
from modeling_chili import ChiliClassifier, ChiliOutput
from modeling_common.images import open_image
from modeling_localizer.map_methods import MapMethod, Maps


class AppModels:
    """CHILI remembers photos and concepts, so that changing one does not encode the other again."""

    def __init__(self, models: Models) -> None:
        self.chili = chili = chili_of(models)
        self.untaught = on_backbone(chili.backbone)  # what the owner taught or calibrated is not for visitors to take
        self.extractor = models.load(CelfExtractor) if CelfExtractor in models else None
        self.retriever = models.load(CelfRetriever) if CelfRetriever in models else None
        self.classifier = models.load(ChiliClassifier) if ChiliClassifier in models else None
        self.splits = models.splits_file(ChiliClassifier) if self.classifier else None
        self.crops: dict[str, str] = {}  # of the classifier's visual concepts, as data addresses
        self.scorer, preparation = Scorer(chili), chili.config.preparation
        self._images = lru_cache(KEPT_PHOTOS)(lambda photo: chili.encode_images(prepared(photo, preparation)[0]))
        self.methods, self._maps = chili.localizer.map_methods(), lru_cache(KEPT_PHOTOS)(self._make_maps)

    def show_crops(self) -> None:
        """Those that `fit` kept. They are the owner's photos, and not for strangers."""
        if self.classifier and self.splits:
            for name, path in crop_files(self.classifier.config.to_dict(), self.splits.parent).items():
                self.crops[name] = data_uri(open_image(path))

    def move(self, device: torch.device) -> None:
        for model in (self.chili, self.untaught, self.extractor, self.retriever, self.classifier):
            if model is not None:
                model.to(device)

    @torch.no_grad()
    def score(self, photo: Photo, concepts: list[str]) -> ChiliOutput:
        return self.chili.score(self._images(photo), self.scorer.encode_concepts(concepts))

    def maps(self, photo: Photo, concepts: list[str], method: MapMethod) -> Maps:
        return self._maps(photo, tuple(concepts), method)

    @torch.no_grad()
    def _make_maps(self, photo: Photo, concepts: tuple[str, ...], method: MapMethod) -> Maps:
        image = untiled(opened(photo))  # a visitor is waiting
        return method.maps(image, self._images(photo), self.scorer.parsed(concepts))
