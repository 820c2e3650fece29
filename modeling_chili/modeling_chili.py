"""The CHILI model (section 4 of the paper)."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from PIL import Image

from modeling_chili.configuration_chili import ChiliConfig
from modeling_chili.decomposition import ChiliOutput, EncodedConcepts, decompose, fold
from modeling_chili.processing_chili import ChiliProcessor
from modeling_common.backbone import Backbone, ImageTrace
from modeling_common.errors import InputError
from modeling_common.images import open_image
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.localizing_model import LocalizingModel
from modeling_localizer.map_methods import BEST_METHOD, QUICK_METHOD, Drawing, Maps
from modeling_localizer.presence import PRESENT_FROM, Features

PARTS = ("score", "object", "context", "register", "remainder")


class ChiliModel(LocalizingModel):
    """Splits each image-concept score by layer, head and patch, and regroups it:

        object = Σ w · median(A),  context = Σ (1 - w) · median(A),  register = Σ A - median(A)

    The remainder is what reaches the embedding other than from a patch through a traced head. Presence and heatmaps
    are its `localizer`'s.

    >>> model = ChiliModel.from_backbone("google/siglip2-base-patch16-224")
    >>> model(**model.processor(images=["bird.jpg"], concepts=["beak", "wing"])).object.shape
    torch.Size([1, 2])
    """

    config_class = ChiliConfig
    main_input_name = "pixel_values"

    @classmethod
    def _geometry(cls, backbone: Backbone) -> dict[str, Any]:
        text_side = {"backbone_type": backbone.model.config.model_type, "text_window": backbone.window}
        return super()._geometry(backbone) | text_side

    @property
    def processor(self) -> ChiliProcessor:
        return ChiliProcessor(self.config, self.backbone.tokenizer)

    def encode_concepts(self, concepts: str | Iterable[str], template: str | None = None) -> EncodedConcepts:
        """Encode a concept list once, to pass as `concepts=` with any number of image batches."""
        return fold(self.backbone, self.localizer.parse(concepts, template=template))

    def encode_images(self, pixel_values: torch.Tensor) -> ImageFeatures:
        """All the work that does not depend on the concepts, to pass to `locate`."""
        return self.localizer.encode_images(pixel_values)

    def decompose(self, trace: ImageTrace, concepts: EncodedConcepts, output_head_maps: bool = False) -> ChiliOutput:
        """Split the scores of traced images."""
        return decompose(trace, concepts, self.localizer.head_weights, output_head_maps)

    def score(self, images: Features, concepts: EncodedConcepts, output_head_maps: bool = False) -> ChiliOutput:
        """The split scores, with presence."""
        output = self.decompose(images.trace, concepts, output_head_maps)
        output.probability, output.reason = self.localizer.judge(images, concepts)
        output.present = output.probability >= PRESENT_FROM
        return output

    def locate(self, images: ImageFeatures, concepts: EncodedConcepts, output_head_maps: bool = False) -> ChiliOutput:
        """`score`, with the refined maps."""
        output = self.score(images, concepts, output_head_maps)
        output.refined_map = self.localizer.refined_maps(images, concepts)
        return output

    @torch.no_grad()
    def sharp_maps(self, image: Image.Image, concepts: EncodedConcepts, encoded: ImageFeatures | None = None) -> Maps:
        """Each concept's map of one photo, for `draw` with the method "sharp". `encoded` spares encoding it again."""
        image = open_image(image)
        encoded = encoded or self.localizer.encode_image(image)
        return self.localizer.map_method(BEST_METHOD).maps(image, encoded, concepts)

    def draw(self, grid: torch.Tensor, image: Image.Image, method: str = QUICK_METHOD) -> Drawing:
        """One of a method's maps as a heatmap and a mask, at the size of the upright image or its thumbnail."""
        return next(self.localizer.map_method(method).draw([grid], image))

    def forward(
        self,
        pixel_values: torch.Tensor,
        input_ids: torch.Tensor | None = None,
        concepts: EncodedConcepts | list[str] | None = None,
        output_head_maps: bool = False,
    ) -> ChiliOutput:
        """Score every image against every concept. Give the processor's `input_ids`, or `concepts`."""
        if input_ids is not None and concepts is None:
            names, embeddings = self.processor.concepts_of(input_ids), self.localizer.embed_tokens(input_ids)
            concepts = fold(self.backbone, self.localizer.parse(names, embeddings=embeddings))
        elif input_ids is not None or concepts is None:
            raise InputError("Give either input_ids (from the processor) or concepts, and not both.")
        # Not by its class, since a loaded model's are copies.
        encoded = concepts if hasattr(concepts, "directions") else self.encode_concepts(concepts)
        return self.locate(self.encode_images(pixel_values), cast(EncodedConcepts, encoded), output_head_maps)
