"""The CHILI model (section 4 of the paper)."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from PIL import Image, ImageOps

from modeling_chili.configuration_chili import ChiliConfig
from modeling_chili.decomposition import ChiliOutput, EncodedConcepts, decompose
from modeling_chili.edges import follow_edges
from modeling_chili.everyday import Everyday
from modeling_chili.finding import Finder
from modeling_chili.presence import PRESENT_FROM
from modeling_chili.processing_chili import ChiliProcessor, checked_concepts
from modeling_chili.refinement import NEUTRAL_CONCEPTS, EncodedImages, Refinement, encode_images
from modeling_chili.sharpening import Sharpener
from modeling_chili.taught import Taught
from modeling_chili.views import MASK_FLOOR, MASK_SHARE
from modeling_chili.wording import Wording, literally, warn_of_negations
from modeling_common.backbone import Backbone, ImageTrace
from modeling_common.errors import InputError
from modeling_common.images import open_image
from modeling_common.modeling_guided import GuidedModel

PARTS = ("score", "object", "context", "register", "remainder")
_METHOD_MAPS = {"raw": "raw_map", "chili": "object_map", "refined": "refined_map"}
PATCH_METHODS = tuple(_METHOD_MAPS)  # whose maps come with the scores
METHODS = (*PATCH_METHODS, "sharp")
_TEXT_BATCH = _DRAWING_BATCH = 32
_BLANK = 1e-6


def checked_method(method: str) -> str:
    if method not in METHODS:
        raise InputError(f"method must be one of {list(METHODS)}, not {method!r}.")
    return method


def map_of(method: str) -> str:
    """The field of `ChiliOutput` that one of `PATCH_METHODS` draws."""
    return _METHOD_MAPS[checked_method(method)]


class ChiliModel(GuidedModel):
    """Splits each image-concept score by layer, head and patch, and regroups it:

        object = Σ w · median(A),  context = Σ (1 - w) · median(A),  register = Σ A - median(A)

    The remainder is what reaches the embedding other than from a patch through a traced head.

    >>> model = ChiliModel.from_backbone("google/siglip-base-patch16-224")
    >>> model(**model.processor(images=["bird.jpg"], concepts=["beak", "wing"])).object.shape
    torch.Size([1, 2])
    """

    config_class = ChiliConfig
    main_input_name = "pixel_values"
    head_weights: torch.Tensor

    def _build(self) -> None:
        self.register_buffer("head_weights", torch.ones(self.config.traced_layers, self.config.traced_heads))
        for name, shape in (self.config.tensor_shapes or {}).items():
            self.register_buffer(name, torch.zeros(shape))
        self._neutral: dict[tuple[str, torch.dtype], list[float]] = {}

    @classmethod
    def _geometry(cls, backbone: Backbone) -> dict[str, Any]:
        return {
            "backbone_type": backbone.model.config.model_type,
            "text_window": backbone.window,
            "traced_layers": backbone.traced_layers,
            "traced_heads": backbone.heads,
            "presence_version": 2,
        }

    def _keep(self, **tensors: torch.Tensor) -> None:
        """Add fitted tensors to the weights."""
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.detach().float().contiguous().to(self.device))
            self.config.tensor_shapes = {**(self.config.tensor_shapes or {}), name: list(tensor.shape)}

    @property
    def processor(self) -> ChiliProcessor:
        return ChiliProcessor(self.config, self.backbone.tokenizer)

    @property
    def calibration_note(self) -> str:
        """What "object" and "context" mean for this model, in a sentence for users."""
        if not (calibration := self.config.calibration):
            return (
                f"There are no head weights for '{self.config._backbone_name}' with resize='{self.config.resize}', "
                "so only the median filter is applied, context is 0, and the presence probability is a rough guess. "
                "Make weights with `conceptlens calibrate`, which needs no data."
            )
        note = (
            f"The head weights were calibrated on {calibration['data']} ({calibration['pairs']} masks in "
            f"{calibration['images']} photos, α = {calibration['alpha']:g})."
        )
        if not self.config.refinement:
            note += " Nothing else was, so the presence probability is a rough guess."
        elif calibration.get("prevalence") is None:
            note += " That set names no absent concepts, so the presence probability is a rough guess."
        return note

    @property
    def refinement(self) -> Refinement:
        return Refinement(**(self.config.refinement or {}))

    def set_head_weights(self, weights: Any, calibration: dict[str, Any]) -> None:
        """Adopt (layers, heads) weights, with the record of how they were made."""
        weights = torch.as_tensor(weights, dtype=torch.float32)
        if (calibration["backbone_fingerprint"], weights.shape) != (
            self.config.backbone_fingerprint,
            self.head_weights.shape,
        ):
            raise InputError(
                f"These head weights were fitted on another checkpoint than '{self.config.backbone_id}'. "
                "Run `conceptlens calibrate` with this backbone."
            )
        self.head_weights = weights.to(self.device)
        self.config.calibration = calibration

    @torch.no_grad()
    def embed_prompts(self, prompts: list[str]) -> torch.Tensor:
        """Unit text embeddings, (prompts, dim)."""
        batches = self.processor.tokenize(prompts).split(_TEXT_BATCH)
        return torch.cat([self.backbone.embed_tokens(batch) for batch in batches])

    def fold(self, embeddings: torch.Tensor) -> EncodedConcepts:
        """Fold the backbone's output projections into text embeddings."""
        embeddings = embeddings.to(self.device)
        return EncodedConcepts(embeddings, self.backbone.head_directions(embeddings))

    def encode_concepts(self, concepts: str | Iterable[str], template: str | None = None) -> EncodedConcepts:
        """Encode a concept list once, to pass as `concepts=` with any number of image batches."""
        return self._worded(concepts, lambda texts: self.embed_prompts(self.processor.prompts(texts, template)))

    def _worded(
        self,
        concepts: str | Iterable[str],
        embed: Callable[[list[str]], torch.Tensor],
        embeddings: torch.Tensor | None = None,
    ) -> EncodedConcepts:
        """`encode_concepts` through any function that embeds concepts, such as one with a cache."""
        names = checked_concepts(concepts)
        encoded = self.fold(embed(names) if embeddings is None else embeddings)
        if self.config.presence_version > 1:
            wording = Wording.of(names, encoded.embeddings, embed, self.config.taught or [])
            if self.config.taught or wording.readings != list(map(literally, names)):
                encoded.wording = wording
        else:
            warn_of_negations(names)
        return encoded

    def decompose(self, trace: ImageTrace, concepts: EncodedConcepts, output_head_maps: bool = False) -> ChiliOutput:
        """Split the scores of traced images."""
        return decompose(trace, concepts, self.head_weights, output_head_maps)

    def _neutral_embedding(self) -> list[float]:
        """An uncalibrated model encodes it on first use. It stays out of the config, which inference never changes."""
        if (key := (self.config.prompt_template, self.dtype)) not in self._neutral:
            mean = self.embed_prompts(self.processor.prompts(NEUTRAL_CONCEPTS)).mean(0)
            self._neutral[key] = [round(value, 7) for value in mean.tolist()]
        return self._neutral[key]

    def against_neutral(self, concepts: EncodedConcepts) -> torch.Tensor:
        """The embeddings less that of the neutral prompts."""
        return concepts.embeddings - self._finder().neutral

    def _finder(self) -> Finder:
        fitted, held = self.refinement, {name: getattr(self, name).float() for name in self.config.tensor_shapes or ()}
        neutral = torch.tensor(fitted.neutral or self._neutral_embedding(), device=self.device)
        everyday = taught = None
        if "blank" in held:
            everyday = Everyday(torch.cat([held["stuff"], held["things"]]), held["blank"], neutral, len(held["stuff"]))
        if self.config.taught:
            taught = Taught(self.config.taught, held["taught_where"], held["taught_rivals"], held["taught_whether"])
        shift = -float(torch.tensor(float(fitted.present_from)).logit(1e-7)) if self.config.presence_version > 1 else 0
        sharpener = Sharpener(everyday, held.get("sharp_inner"), held.get("sharp_outer"))
        return Finder(self.backbone, self._loaded_guide, neutral, fitted, shift, everyday, sharpener, taught)

    def encode_images(self, pixel_values: torch.Tensor) -> EncodedImages:
        """All the work that does not depend on the concepts, to pass to `locate`."""
        return encode_images(self.backbone, pixel_values)

    def locate(self, images: EncodedImages, concepts: EncodedConcepts, output_head_maps: bool = False) -> ChiliOutput:
        """The scores, the maps of every method but "sharp", and presence."""
        output = self.decompose(images.trace, concepts, output_head_maps)
        maps, output.probability = self._finder().concepts(images, concepts)
        output.refined_map = maps.view_as(output.raw_map)
        present_from = PRESENT_FROM if self.config.presence_version > 1 else self.refinement.present_from
        output.present = output.probability >= present_from
        return output

    @torch.no_grad()
    def sharp_maps(
        self, image: Image.Image, concepts: EncodedConcepts, encoded: EncodedImages | None = None
    ) -> list[torch.Tensor]:
        """Each concept's map of one photo, for `draw` with the method "sharp". `encoded` spares encoding it again."""
        image = open_image(image)
        if self.config.resize == "crop":
            image = ImageOps.fit(image, (min(image.size),) * 2)
        return self._finder().sharp_maps(image, concepts, encoded)

    def draw(self, grid: torch.Tensor, image: Image.Image, method: str = "refined") -> tuple[np.ndarray, np.ndarray]:
        """One of a method's maps as a heatmap and a mask, at the size of the upright image or its thumbnail."""
        return next(self.draw_all(grid[None], image, method))

    def draw_all(
        self, grids: torch.Tensor | list[torch.Tensor], image: Image.Image, method: str = "refined"
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """`draw` for each of an image's maps, which share the search for its edges."""
        preparation = self.config.preparation
        if checked_method(method) in ("raw", "chili"):
            yield from (preparation.lay_over(grid, *image.size) for grid in grids)
            return
        maps: Iterable[torch.Tensor] = grids
        share, floor = (MASK_SHARE, MASK_FLOOR) if method == "sharp" else (self.refinement.mask_share, _BLANK)
        if method == "refined":
            unscaled = replace(preparation, mean=(0, 0, 0), std=(1, 1, 1))
            colours = unscaled.pixels(image if image.mode == "RGB" else open_image(image))
            batches = torch.stack(list(grids)).detach().float().cpu().split(_DRAWING_BATCH)
            maps = (grid for some in batches for grid in follow_edges(some.logit(1e-7), colours).sigmoid())
        for grid in maps:
            heatmap, _ = preparation.lay_over(grid, *image.size)
            # Cropped margins have the lowest value, and must stay out of a close-up's mask.
            yield heatmap, heatmap > max(share * heatmap.max(), heatmap.min(), floor)

    def forward(
        self,
        pixel_values: torch.Tensor,
        input_ids: torch.Tensor | None = None,
        concepts: EncodedConcepts | list[str] | None = None,
        output_head_maps: bool = False,
    ) -> ChiliOutput:
        """Score every image against every concept. Give the processor's `input_ids`, or `concepts`."""
        if input_ids is not None and concepts is None:
            processor = self.processor
            embeddings = torch.cat([self.backbone.embed_tokens(ids) for ids in input_ids.split(_TEXT_BATCH)])
            names = processor._concepts_of(input_ids)
            concepts = self._worded(names, lambda texts: self.embed_prompts(processor.prompts(texts)), embeddings)
        elif input_ids is not None or concepts is None:
            raise InputError("Give either input_ids (from the processor) or concepts, and not both.")
        # Not by its class, since a loaded model's are copies.
        encoded = concepts if hasattr(concepts, "directions") else self.encode_concepts(concepts)
        return self.locate(self.encode_images(pixel_values), cast(EncodedConcepts, encoded), output_head_maps)
