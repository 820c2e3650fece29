"""`ConceptLocalizer`: is this concept in the photo, and where?"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from PIL import Image
from torch import nn
from torch.nn.functional import normalize

from modeling_common.backbone import Backbone
from modeling_common.errors import InputError, ResourceError
from modeling_common.hub_upload import logger
from modeling_common.images import ImagePreparation
from modeling_common.lexicon import NEUTRAL_CONCEPTS
from modeling_common.limits import checked_concepts
from modeling_common.patch_grids import as_squares, resized
from modeling_common.patch_reader import PRESENCE_GRID, PatchReader
from modeling_localizer.background_vocabulary import BackgroundVocabulary
from modeling_localizer.compressed_features import CompressedFeatures
from modeling_localizer.concept_parser import Embed, ParsedConcepts, modifiers
from modeling_localizer.configuration_localizer import LocalizerConfig
from modeling_localizer.evidence import Cues, evidence_cues, logits_of
from modeling_localizer.few_shot_probes import FewShotProbes
from modeling_localizer.image_features import ImageFeatures, encode_images
from modeling_localizer.judging import NO_REASON, judged, reason_text
from modeling_localizer.map_methods import MAP_METHODS, QUICK_METHOD, Drawing, MapMethod, checked_method
from modeling_localizer.presence import Features, composed_presence, verdict
from modeling_localizer.presence_head import CueInputs, presence_cues
from modeling_localizer.refined_maps import location_cues
from modeling_localizer.sharp_maps import SharpMaps
from modeling_localizer.sharpening import Sharpener
from modeling_localizer.taxonomy import Taxonomy, read_taxonomy
from modeling_localizer.word_space import PlacedTexts, WordSpace

_PARTS = {"background": BackgroundVocabulary, "sharpener": Sharpener, "probes": FewShotProbes, "word_space": WordSpace}
_TEXT_BATCH = 32
_PROMINENT_FROM = 3.9  # a z-score; chosen on the train splits of COCO and the aerial set
_CELLS = 2**21  # the most photos × concepts × patches at a time


class ConceptLocalizer(PatchReader, nn.Module):
    """It shares its owner's config and backbone, and holds all that calibration and teaching fit.

    >>> features, concepts = localizer.encode_images(pixel_values), localizer.parse(["beak", "red wing"])
    >>> localizer.presence(features, concepts).shape
    torch.Size([1, 2])
    >>> heatmap, mask = next(localizer.heatmaps(photo, features, concepts))
    """

    config: LocalizerConfig
    background: BackgroundVocabulary | None
    sharpener: Sharpener | None
    probes: FewShotProbes | None
    word_space: WordSpace | None

    def __init__(self, config: LocalizerConfig) -> None:
        super().__init__()
        self.config = config
        self.background = self.sharpener = self.probes = self.word_space = None
        self.head_weights = nn.Buffer(torch.ones(config.traced_layers, config.traced_heads))
        self.set_parts({name: torch.zeros(shape) for name, shape in (config.tensor_shapes or {}).items()})
        self._neutral: dict[tuple[str, torch.dtype], list[float]] = {}

    def attach(self, backbone: Backbone) -> None:
        vars(self)["backbone"] = backbone  # not as a sub-module, or its weights would be listed twice

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "ConceptLocalizer":
        """Move with the model, but stay in float32."""

        def moved(tensor: torch.Tensor) -> torch.Tensor:
            result = fn(tensor)
            return result if result.dtype == tensor.dtype else tensor.to(result.device)

        return super()._apply(moved, recurse)

    def set_parts(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Adopt whole parts, from tensors that are named as in the `state_dict`."""
        parts = defaultdict[str, dict[str, torch.Tensor]](dict)
        for key, tensor in tensors.items():
            part, name = key.split(".")
            parts[part][name] = tensor.detach().float().contiguous().to(self.head_weights.device)
            self.config.tensor_shapes = {**(self.config.tensor_shapes or {}), key: list(tensor.shape)}
        for part, own in parts.items():
            setattr(self, part, _PARTS[part](**own))

    def set_head_weights(self, weights: Any, calibration: dict[str, Any]) -> None:
        """Adopt (layers, heads) weights, with the record of how they were made."""
        weights = torch.as_tensor(weights, dtype=torch.float32)
        same_backbone = calibration["backbone_fingerprint"] == self.config.backbone_fingerprint
        if not same_backbone or weights.shape != self.head_weights.shape:
            raise InputError(
                f"These head weights were fitted on another checkpoint than '{self.config.backbone_id}'. "
                "Run `conceptlens calibrate` with this backbone."
            )
        self.head_weights = weights.to(self.head_weights.device)
        self.config.calibration = calibration

    # The text side

    @torch.no_grad()
    def embed_tokens(self, input_ids: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.backbone.embed_tokens(batch) for batch in input_ids.split(_TEXT_BATCH)])

    def embed_prompts(self, prompts: list[str]) -> torch.Tensor:
        return self.embed_tokens(self.backbone.tokenize(self.backbone.tokenizer, prompts, self.backbone.window))

    def embed(self, concepts: Iterable[str], template: str | None = None) -> torch.Tensor:
        """Unit embeddings of the concepts' prompts, (concepts, dim)."""
        return self.embed_prompts(self.config.prompts(concepts, template))

    def parse(
        self,
        concepts: str | Iterable[str],
        embed: Embed | None = None,
        embeddings: torch.Tensor | None = None,
        template: str | None = None,
    ) -> ParsedConcepts:
        """`embed` may have a cache, and uses `template`. `embeddings` are the concepts' own, where those are known."""
        names, embed = checked_concepts(concepts), embed or partial(self.embed, template=template)
        parsed = ParsedConcepts.of(
            names, embed(names) if embeddings is None else embeddings, embed, self.taught, self.taxonomy
        )
        if self.word_space is None:
            return parsed
        embeddings = parsed.text_embeddings
        if template not in (None, self.config.prompt_template):
            # The built-in words are in the model's own prompt, so what another adds to every word is taken out.
            embeddings = normalize(embeddings - self._neutral_in(template, embed) + self.neutral, dim=-1)
        return replace(parsed, placed=self._placed(parsed.texts, embeddings))

    def built_in_concepts(self) -> ParsedConcepts:
        """The built-in words, each taken as a whole. Their embeddings are the model's, so none is encoded."""
        space, taxonomy = self._built_in()
        concepts = ParsedConcepts.literal(space.derived.embeddings, taxonomy.words)
        return replace(concepts, placed=self._placed(concepts.names, concepts.embeddings))

    @property
    def taxonomy(self) -> Taxonomy | None:
        return read_taxonomy(tuple(self.config.built_in_words)) if self.config.built_in_words else None

    def _built_in(self) -> tuple[WordSpace, Taxonomy]:
        if self.word_space is None or self.taxonomy is None:
            raise InputError(
                "This model holds no built-in words. Open it with `conceptlens.load_chili`, which adds them."
            )
        return self.word_space, self.taxonomy

    def _placed(self, texts: list[str], embeddings: torch.Tensor) -> PlacedTexts:
        space, taxonomy = self._built_in()
        return space.place(texts, embeddings, taxonomy)

    def placed(self, concepts: ParsedConcepts) -> PlacedTexts:
        return concepts.placed or self._placed(concepts.texts, concepts.text_embeddings)

    def _neutral_in(self, template: str, embed: Embed) -> torch.Tensor:
        key = template, self.backbone.model.dtype
        if key not in self._neutral:
            self._neutral[key] = [round(value, 7) for value in embed(list(NEUTRAL_CONCEPTS)).mean(0).tolist()]
        return self.head_weights.new_tensor(self._neutral[key])

    @property
    def neutral(self) -> torch.Tensor:
        """An uncalibrated model encodes it on first use. It stays out of the config, which inference never changes."""
        stored = self.config.fitted.neutral
        return (
            self.head_weights.new_tensor(stored)
            if stored
            else self._neutral_in(self.config.prompt_template, self.embed)
        )

    @property
    def taught(self) -> list[str]:
        return self.config.taught or []

    def probe_column(self, name: str) -> int:
        return self.taught.index(name)

    # The image side

    def encode_images(self, pixel_values: torch.Tensor) -> ImageFeatures:
        return encode_images(self.backbone, pixel_values)

    @torch.no_grad()
    def encode_image(self, image: Image.Image) -> ImageFeatures:
        """A batch of one upright photo."""
        return self.encode_images(self.config.preparation.pixels(image)[None])

    def encode_view(self, view: Image.Image) -> ImageFeatures:
        """All of a tile or a crop, however the model prepares whole photos."""
        return self.encode_images(ImagePreparation.of(self.backbone.image_settings).pixels(view)[None])

    def compress(self, features: ImageFeatures) -> CompressedFeatures:
        return CompressedFeatures.of(features, *self._built_in())

    def unpack(self, rows: torch.Tensor, fine: bool = False) -> CompressedFeatures:
        """From the bytes that `CompressedFeatures.packed` gave."""
        return CompressedFeatures.unpacked(rows.to(self.backbone.device), self.backbone.grid, self._built_in()[0], fine)

    def dense_features(
        self, features: ImageFeatures, rgb: torch.Tensor | None = None, grid: int = PRESENCE_GRID
    ) -> torch.Tensor:
        """`encode_patches`, by default of the backbone's pixels. Kept with `features`, so that it runs once."""
        if (key := self.dense_key(grid)) not in features.dense:
            features.dense[key] = self.encode_patches(features.rgb if rgb is None else rgb, grid)
        return features.dense[key]

    def cues(self, features: ImageFeatures, concepts: ParsedConcepts) -> tuple[Cues, Cues, Cues]:
        """What calibration fits weights to: the cues of refined maps, of the evidence and of the presence head."""
        texts, inputs = concepts.stacked(concepts.things), self._cue_inputs(self.compress(features), concepts)
        evidence = evidence_cues(features, texts, self.neutral, self.background)
        return location_cues(features, texts - self.neutral), evidence, presence_cues(inputs)

    # Whether

    def presence(self, features: Features, concepts: ParsedConcepts) -> torch.Tensor:
        """The probability that each concept is there, (images, concepts). None depends on the others."""
        return self.judge(features, concepts, names_siblings=False)[0]

    def judge(
        self, features: Features, concepts: ParsedConcepts, names_siblings: bool = True
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """`presence`, with the number of each one's reason, for `finding`."""
        if self.word_space is None and isinstance(features, ImageFeatures):
            probability = self.evidence(features, concepts)[..., 0]
            return probability, torch.full_like(probability, NO_REASON, dtype=torch.long)
        compressed = features if isinstance(features, CompressedFeatures) else self.compress(features)
        concepts = replace(concepts, placed=self.placed(concepts))
        blocks = [self._judge(features, compressed, each, names_siblings) for each in self._blocks(features, concepts)]
        probabilities, reasons = zip(*blocks, strict=True)
        return torch.cat(probabilities, 1), torch.cat(reasons, 1)

    def prominence(self, features: CompressedFeatures, concepts: ParsedConcepts) -> torch.Tensor:
        """(images, concepts), in log odds: how far each photo as a whole is about a concept. Search adds it to rank."""
        rows = [concepts.rows[parse.phrases[0].text] for parse in concepts.parses]
        affirms = features.whole.new_tensor([bool(parse.subject) for parse in concepts.parses])
        return (features.whole @ self.placed(concepts).coordinates[rows].T - _PROMINENT_FROM) * affirms

    def reason(self, number: float, said: str) -> str:
        """One of `judge`'s reasons in words, such as "that is a cat". Most verdicts have none."""
        return reason_text(int(number), self.taxonomy, said == "absent")

    def finding(self, probability: float, number: float) -> dict[str, str]:
        """One of `judge`'s answers, as its `verdict` and its `reason`."""
        return {"verdict": verdict(probability), "reason": self.reason(number, verdict(probability))}

    def rules_out(self, said: str) -> bool:
        """Whether a verdict empties the mask. That of a stored model without built-in words is too rough for it."""
        return said == "absent" and self.word_space is not None

    def _blocks(self, features: Features, concepts: ParsedConcepts) -> Iterator[ParsedConcepts]:
        columns, step = range(len(concepts.parses)), max(_CELLS // features.patches.shape[:2].numel(), 1)
        return (concepts.select(columns[start : start + step]) for start in columns[::step])

    @property
    def _prior_shift(self) -> float:
        return -float(torch.tensor(float(self.config.fitted.present_from)).logit(1e-7))

    def _cue_inputs(self, features: CompressedFeatures, concepts: ParsedConcepts) -> CueInputs:
        things = self.placed(concepts)[[concepts.rows[thing] for thing in concepts.things]]
        return CueInputs(features, things, self._built_in()[0], self.neutral)

    def _judge(
        self, features: Features, compressed: CompressedFeatures, concepts: ParsedConcepts, names_siblings: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = self._cue_inputs(compressed, concepts)
        columns = {thing: at for at, thing in enumerate(concepts.things)}
        weights, taxonomy = self.config.fitted.verdict_weights, self._built_in()[1]
        judgement = judged(inputs, weights, self._prior_shift, taxonomy, names_siblings)
        places = {thing: inputs.place(columns[thing]) for thing in concepts.described}
        for thing, probability, place in self._taught_things(features, concepts):
            judgement.learnt(columns[thing], probability, bool(modifiers(thing, concepts.taught[thing])))
            places |= {thing: place} if thing in places else {}
        things = dict(zip(columns, judgement.probability.unbind(1), strict=True))
        along_axes = replace(concepts, text_embeddings=self.placed(concepts).coordinates)
        return judgement.of_concepts(concepts, composed_presence(compressed, along_axes, things, places)).doubted()

    def evidence(self, features: ImageFeatures, concepts: ParsedConcepts) -> torch.Tensor:
        """What detectors start from, (images, concepts, 2): for each concept, and for the thing that it speaks of."""
        results, certain = [], features.regions.new_ones(len(features.regions))
        for block in self._blocks(features, concepts):
            cues = evidence_cues(features, block.stacked(block.things), self.neutral, self.background)
            logits = logits_of(cues, self.config.fitted.presence_weights) + self._prior_shift
            things = dict(zip(block.things, logits.sigmoid().unbind(1), strict=True))
            located = self.text_maps(features, block.stacked(block.described)).unbind(1) if block.described else ()
            places = dict(zip(block.described, located, strict=True))
            for thing, probability, place in self._taught_things(features, block):
                things[thing] = probability
                places |= {thing: place} if thing in places else {}
            subjects = [things[parse.subject.thing] if parse.subject else certain for parse in block.parses]
            composed = composed_presence(features, block, things, places)
            results.append(torch.stack([composed, torch.stack(subjects, 1)], -1))
        return torch.cat(results, 1)

    def _taught_things(
        self, features: Features, concepts: ParsedConcepts
    ) -> Iterator[tuple[str, torch.Tensor, torch.Tensor]]:
        """Each with its probability, (images,), and its place, (images, patches)."""
        taught = [thing for thing in concepts.things if thing in concepts.taught]
        probed = self.probe_presence_logits(features) if taught else torch.empty(0)
        for thing in taught:
            patches = probed[:, self.probe_column(concepts.taught[thing])]
            yield thing, patches.amax(-1).sigmoid(), resized(patches.softmax(-1), self.backbone.grid)

    def probe_presence_logits(self, features: Features) -> torch.Tensor:
        """(images, taught names, the patch encoder's patches)."""
        if isinstance(features, CompressedFeatures):
            raise InputError("Compressed features do not show what was taught. Give those of `encode_images`.")
        assert self.probes is not None
        return self.probes.presence_logits(features, self.dense_features(features))

    # Where

    def text_maps(self, features: ImageFeatures, texts: torch.Tensor) -> torch.Tensor:
        """The probability that a patch shows a text, taken as a whole: (images, texts, patches)."""
        return logits_of(location_cues(features, texts - self.neutral), self.config.fitted.cue_weights).sigmoid()

    def refined_maps(self, features: ImageFeatures, concepts: ParsedConcepts) -> torch.Tensor:
        """Of the concepts' subjects, (images, concepts, rows, columns). That of one which only negates is blank."""
        pairs = zip(concepts.names, concepts.parses, strict=True)
        texts = [parse.subject.text if parse.subject else name for name, parse in pairs]
        drawn = features.plainness.new_tensor([bool(parse.subject) for parse in concepts.parses])
        return as_squares(self.text_maps(features, concepts.stacked(texts)) * drawn[:, None])

    @cached_property
    def _default_method(self) -> str:
        try:
            SharpMaps(self).load()
        except ResourceError as error:
            if self.taught:
                raise
            logger.warning("The maps are refined ones, not sharp. %s", error)
            return QUICK_METHOD
        return SharpMaps.name

    def map_method(self, name: str | None = None) -> MapMethod:
        """Ready to run. The default is "sharp", or "refined" with a warning if the patch encoder cannot be had."""
        method = MAP_METHODS[self._default_method if name is None else checked_method(name)](self)
        method.load()
        return method

    def map_methods(self) -> list[MapMethod]:
        """All that can run here, the default first."""
        default = self.map_method()
        others = [name for name in MAP_METHODS if name not in (default.name, SharpMaps.name)]
        return [default, *map(self.map_method, others)]

    def judged_methods(self, patch_level: bool = False) -> list[MapMethod]:
        """Those whose maps are held against masks. `patch_level` keeps to the ones on the backbone's own grid."""
        if patch_level:
            return [kind(self) for kind in MAP_METHODS.values() if kind.localises and kind.patch_level]
        return [method for method in self.map_methods() if method.localises]

    def quick_heatmaps(
        self, image: Image.Image, features: ImageFeatures, concepts: ParsedConcepts
    ) -> Iterator[Drawing]:
        """For rough regions in many photos: the best `heatmaps` that need no further encoding."""
        return self.heatmaps(image, features, concepts, QUICK_METHOD)

    def heatmaps(
        self,
        image: Image.Image,
        features: ImageFeatures,
        concepts: ParsedConcepts,
        method: str | None = None,
        onto: Image.Image | None = None,
    ) -> Iterator[Drawing]:
        """Each concept's heatmap and mask in one upright photo, at its size or at that of its thumbnail `onto`."""
        chosen = self.map_method(method)
        with torch.no_grad():
            maps = chosen.maps(image, features, concepts)
        return chosen.draw(maps, onto or image)
