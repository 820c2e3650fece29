"""The concept bottleneck, over detectors or over CHILI's scores (section 6 of the paper)."""

import difflib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from transformers.utils import ModelOutput

from modeling_chili.configuration_bottleneck import ChiliClassifierConfig
from modeling_chili.decomposition import EncodedConcepts, decompose, fold
from modeling_chili.score_kinds import SCORE_KINDS
from modeling_common.backbone import Backbone, finite
from modeling_common.errors import InputError
from modeling_common.patch_grids import as_squares, resized
from modeling_localizer.concept_parser import ParsedConcepts
from modeling_localizer.detectors import (
    Detectors,
    OutOfDistributionDetector,
    detector_heat,
    feature_sizes,
    log_evidence,
    photo_features,
)
from modeling_localizer.footing import LEARNT, VISUAL, ZERO_SHOT, footing
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.localizing_model import LocalizingModel
from modeling_localizer.map_methods import Drawing, MapMethod, draw_heat
from modeling_localizer.patch_patterns import PatchPatterns, match_heat
from modeling_localizer.presence import PRESENT_FROM

Interventions = Mapping[str, bool | float | None]
_LEAST_SAY = 0.05  # of the largest contribution
_LITERAL: dict[str, Any] = {"parses": {}, "texts": [], "taught": {}, "anchors": {}}


def position_of(name: str, names: Sequence[str], kind: str) -> int:
    if name not in names:
        nearest = difflib.get_close_matches(str(name), names, 3, 0)
        raise InputError(f"The classifier has no {kind} {name!r}. The nearest are {nearest}.")
    return list(names).index(name)


def decide(logits: torch.Tensor, thresholds: torch.Tensor, multi_label: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Each class's probability, and whether it is predicted."""
    if multi_label:
        return logits.sigmoid(), logits >= thresholds
    return logits.softmax(-1), nn.functional.one_hot(logits.argmax(-1), logits.shape[1]) > 0


def largest(values: torch.Tensor, eligible: torch.Tensor, top_k: int) -> list[tuple[int, float]]:
    order = values.argsort(descending=True, stable=True)
    order = order[eligible[order]][:top_k]
    return list(zip(order.tolist(), values[order].tolist(), strict=True))


@dataclass
class ChiliClassifierOutput(ModelOutput):
    """`logits`, `probabilities` and the boolean `predicted` are (images, classes).

    `concept_scores` is (images, concepts), after any intervention; `object_map` is (images, concepts, rows, columns),
    and for a visual concept holds its match. `unfamiliar` is true for each image that is unlike the training photos.
    """

    loss: Any = None
    logits: Any = None
    probabilities: Any = None
    predicted: Any = None
    concept_scores: Any = None
    object_map: Any = None
    unfamiliar: Any = None


class ChiliClassifier(LocalizingModel):
    """A linear head on standardised concept scores, so that for each class

    logit = base value + Σ contributions,  contribution = weight · (score - training mean) / training deviation

    These are the exact SHAP values of the concepts, with the training photos as the background. A detector's score is
    its probability, and its deviation counts as 1.
    """

    config_class = ChiliClassifierConfig
    main_input_name = "pixel_values"
    concept_embeddings: torch.Tensor
    score_mean: torch.Tensor
    score_scale: torch.Tensor
    score_levels: torch.Tensor  # (2, concepts): what an intervention sets for absent and for present
    thresholds: torch.Tensor  # on each logit, for several labels
    class_lifts: torch.Tensor  # (3, classes, concepts): class mean less overall mean of head input, object and context
    text_embeddings: torch.Tensor
    _encoded: tuple[object, EncodedConcepts] | None = None

    def _build(self) -> None:
        super()._build()
        config = self.config
        if config.scores not in SCORE_KINDS:
            raise InputError(f"scores must be one of {list(SCORE_KINDS)}, not {config.scores!r}.")
        concepts, words, classes = len(config.concepts), len(config.words), len(config.classes)
        self.head = nn.Linear(concepts, classes)
        self.register_buffer("concept_embeddings", torch.zeros(words, config.embedding_size))
        self.register_buffer("score_mean", torch.zeros(concepts))
        self.register_buffer("score_scale", torch.ones(concepts))
        self.register_buffer("score_levels", torch.zeros(2, concepts))
        self.register_buffer("thresholds", torch.zeros(classes))
        self.register_buffer("class_lifts", torch.zeros(3, classes, concepts))
        if config.ood_rank is not None:
            self.ood_detector = OutOfDistributionDetector(config.ood_rank, config.embedding_size)
        if config.detects:
            self.detectors = Detectors(words, sum(feature_sizes(config.embedding_size, config.patch_width)))
        if config.visual_concepts:
            self.patterns = PatchPatterns(len(config.visual_concepts), config.patch_width, config.embedding_size)
        stored = config.parsed_concepts or _LITERAL
        self._parsed = ParsedConcepts.restored(stored, config.words)
        if stored["texts"]:
            self.register_buffer("text_embeddings", torch.zeros(len(stored["texts"]), config.embedding_size))

    @contextmanager
    def _bundling(self, folder: Path, self_contained: bool | None) -> Iterator[None]:
        with super()._bundling(folder, self_contained) if self.config.detects else nullcontext():
            yield

    @classmethod
    def _geometry(cls, backbone: Backbone) -> dict[str, Any]:
        return {**super()._geometry(backbone), "embedding_size": backbone.embedding_size}

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._encoded = None
        super()._load_from_state_dict(*args, **kwargs)

    @property
    def concepts(self) -> EncodedConcepts:
        """The words, as they were parsed in fitting. They are encoded anew only after weights move, load or train."""
        state = self.backbone, self.device, self.dtype, self.training
        if self.training or self._encoded is None or self._encoded[0] != state:
            with torch.inference_mode(False), torch.set_grad_enabled(self.training):  # a later call may need gradients
                own = self.concept_embeddings.float()
                table = torch.cat([own, self.text_embeddings.float()]) if hasattr(self, "text_embeddings") else own
                self._encoded = state, fold(self.backbone, replace(self._parsed, embeddings=own, text_embeddings=table))
        return self._encoded[1]

    def _save_extras(self, folder: Path) -> None:
        """The same preparation as a stock image processor, for AutoImageProcessor and "image-classification"."""
        ours = self.config.preparation
        square, crop = {"height": ours.size, "width": ours.size}, ours.resize == "crop"
        settings = {
            "image_processor_type": "CLIPImageProcessor",
            "size": {"shortest_edge": ours.size} if crop else square,
            "do_center_crop": crop,
            "crop_size": square,
            "resample": ours.resample,
            "image_mean": ours.mean,
            "image_std": ours.std,
        }
        (folder / "preprocessor_config.json").write_text(json.dumps(settings, indent=1) + "\n", encoding="utf-8")

    def _standardised(self, concept_scores: torch.Tensor) -> torch.Tensor:
        return (concept_scores.to(self.device, torch.float32) - self.score_mean.float()) / self.score_scale.float()

    def _intervened(self, concept_scores: torch.Tensor, interventions: Interventions) -> torch.Tensor:
        if not isinstance(interventions, Mapping):
            raise InputError('interventions must be a dictionary, as in {"red crown": True, "water": None}.')
        concept_scores = concept_scores.to(self.device, torch.float32, copy=True)
        for name, value in interventions.items():
            column = position_of(name, self.config.concepts, "concept")
            if value is None:
                concept_scores[:, column] = self.score_mean[column]
            elif isinstance(value, bool | np.bool_):
                absent, present = self.score_levels[:, column].tolist()
                # A score that is beyond the level stays. An older model may read a concept the other way round.
                bound = "min" if value == (absent <= present) else "max"
                concept_scores[:, column].clamp_(**{bound: present if value else absent})
            elif isinstance(value, Real) and math.isfinite(value):
                concept_scores[:, column] = float(value)
            else:
                raise InputError(f"Set {name!r} to True, False, None (removed) or a score, not {value!r}.")
        return concept_scores

    def classify(
        self, concept_scores: torch.Tensor, interventions: Interventions | None = None
    ) -> ChiliClassifierOutput:
        """The head alone, on (images, concepts).

        An intervention makes a concept present (True) or absent (False), removes its say (None), or gives its score.
        """
        concept_scores = self._intervened(concept_scores, interventions or {})
        logits = self._standardised(concept_scores) @ self.head.weight.float().T + self.base_values
        probabilities, predicted = decide(finite(logits), self.thresholds, self.config.multi_label)
        return ChiliClassifierOutput(None, logits, probabilities, predicted, concept_scores)

    @property
    def base_values(self) -> torch.Tensor:
        """Each class's mean logit over the training photos."""
        return self.head.bias.float()

    def contributions(self, concept_scores: torch.Tensor, label: str | int) -> torch.Tensor:
        """The SHAP value of each concept for one class's logit, in the shape of `concept_scores`."""
        row = position_of(label, self.config.classes, "class") if isinstance(label, str) else label
        return self._standardised(concept_scores) * self.head.weight[row].float()

    def speaks_for(self, concept_scores: torch.Tensor, label: int) -> torch.Tensor:
        """Which concepts speak for the class by being there, and not negligibly."""
        contributions = self.contributions(concept_scores, label)
        return (self.head.weight[label] > 0) & (contributions > _LEAST_SAY * contributions.max().clamp(min=0))

    def consistent(self, concept_scores: torch.Tensor, stated: torch.Tensor) -> torch.Tensor:
        """Those of one photo's `stated` concepts that no likelier one among them contradicts."""
        scores, before, kept = concept_scores.tolist(), stated.tolist(), stated.clone()
        for pair in self.config.contradictions:
            if before[pair[0]] and before[pair[1]]:
                kept[min(pair, key=scores.__getitem__)] = False
        return kept

    def reasons(self, concept_scores: torch.Tensor, label: int, top_k: int) -> list[tuple[int, float]]:
        """For one photo, the concepts that speak most for a class, with their contributions.

        With detectors, those are concepts that the photo has, and that agree with each other.
        """
        contributions, weights = self.contributions(concept_scores, label).detach(), self.head.weight[label]
        found = (concept_scores.to(self.device) >= PRESENT_FROM) & self.speaks_for(concept_scores, label)
        return largest(
            contributions, self.consistent(concept_scores, found) if self.config.detects else weights != 0, top_k
        )

    def describe(self, concept_scores: torch.Tensor, label: int, column: int) -> dict[str, Any]:
        """One concept's part in a class's logit.

        It is `absent` if its detector says so, or else if its score lies on that side of the training mean.
        """
        config, name, score = self.config, self.config.concepts[column], concept_scores[column].item()
        low, high = self.score_levels[:, column].tolist()
        offset = score - (PRESENT_FROM if config.detects else self.score_mean[column].item())
        unchecked = name in config.unchecked_concepts
        return {
            "concept": name,
            "contribution": self.contributions(concept_scores, label)[column].item(),
            "score": score,
            "probability": score if config.detects else None,
            "weight": self.head.weight[label, column].item(),
            "absent": offset < 0 if low <= high else offset > 0,
            "weak": None if unchecked else name in config.weak_concepts,
            "unchecked": unchecked,
            **self.footing(column),
        }

    def footing(self, column: int) -> dict[str, Any]:
        """What a concept stands on, and its held-out accuracy."""
        config, name, held_out = self.config, self.config.concepts[column], self.config.held_out or {}
        if column >= len(config.words):
            return footing(VISUAL, held_out.get(name))
        is_learnt = config.detects and (name in held_out or name not in config.unchecked_concepts)
        return footing(LEARNT if is_learnt else ZERO_SHOT, held_out.get(name))

    def explain_classes(self, top_k: int = 5) -> dict[str, list[dict[str, Any]]]:
        """What each class relies on: the concepts with the largest mean contribution on its training photos.

        `context_share` is the part of the class's difference from other photos that lies in the concept's context
        score rather than its object score. Detectors read neither, so theirs is 0.
        """
        explained = {}
        for row, name in enumerate(self.config.classes):
            inputs, in_object, in_context = self.class_lifts[:, row].float()
            shares = (in_context.abs() / (in_object.abs() + in_context.abs()).clamp(min=1e-12)).tolist()
            means, weights = self.score_mean + inputs, self.head.weight[row]
            used = weights > 0 if self.config.detects else weights != 0
            explained[name] = [
                {**self.describe(means, row, i), "context_share": shares[i], "mostly_context": shares[i] > 0.5}
                for i, _ in largest(self.contributions(means, row).detach(), used, top_k)
            ]
        return explained

    def forward(
        self,
        pixel_values: torch.Tensor,
        labels: torch.Tensor | None = None,
        interventions: Interventions | None = None,
    ) -> ChiliClassifierOutput:
        return self.classify_images(self.localizer.encode_images(pixel_values), labels, interventions)

    def _read(self, features: ImageFeatures) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The scores and the patch maps of the words, and then of the visual concepts."""
        config, localizer = self.config, self.localizer
        dense = localizer.dense_features(features) if config.patch_width else None
        if config.words:
            parts = decompose(features.trace, self.concepts, localizer.head_weights)
            if read := SCORE_KINDS[config.scores].read:
                yield read(parts), parts.object_map
            else:
                evidence = log_evidence(localizer.evidence(features, self.concepts))
                yield self.detectors(evidence, photo_features(features, dense)), parts.object_map
        if config.visual_concepts:
            matches = self._matches(features)
            yield (
                self.patterns(matches),
                as_squares(resized(match_heat(matches, self.patterns.thresholds), features.grid)),
            )

    def _matches(self, features: ImageFeatures) -> torch.Tensor:
        return self.patterns.matches(self.patterns.embed(features, self.localizer.dense_features(features)))

    def classify_images(
        self, features: ImageFeatures, labels: torch.Tensor | None = None, interventions: Interventions | None = None
    ) -> ChiliClassifierOutput:
        """`forward` for photos that the localizer has encoded, so that their maps need no second pass."""
        scores, maps = zip(*self._read(features), strict=True)
        output = self.classify(torch.cat(scores, 1), interventions)
        known = self.config.ood_rank is not None
        unfamiliar = self.ood_detector(features.embedding) if known else torch.zeros_like(output.predicted[:, 0])
        loss = None
        if labels is not None and self.config.multi_label:
            loss = nn.functional.binary_cross_entropy_with_logits(output.logits, labels.to(output.logits))
        elif labels is not None:
            loss = nn.functional.cross_entropy(output.logits, labels.to(self.device))
        return ChiliClassifierOutput(loss=loss, object_map=torch.cat(maps, 1), unfamiliar=unfamiliar, **output)

    @property
    def map_method(self) -> MapMethod:
        """Detectors' reasons get the best maps, and others the object maps."""
        return self.localizer.map_method(SCORE_KINDS[self.config.scores].map_method)

    def heatmaps(
        self, image: Image.Image, features: ImageFeatures, columns: Sequence[int], onto: Image.Image | None = None
    ) -> list[Drawing]:
        """Where some of its concepts are in one photo."""
        drawings: dict[int, Drawing] = {}
        if heat := self.patch_heat(features, columns):
            drawn = draw_heat(torch.stack([*heat.values()]), self.config.preparation, onto or image)
            drawings |= zip(heat, drawn, strict=True)
        if named := [column for column in columns if column not in heat]:
            drawn = self.localizer.heatmaps(image, features, self.concepts.select(named), self.map_method.name, onto)
            drawings |= zip(named, drawn, strict=True)
        return [drawings[column] for column in columns]

    @torch.no_grad()
    def patch_heat(self, features: ImageFeatures, columns: Sequence[int]) -> dict[int, torch.Tensor]:
        """One photo's maps on the patch encoder's grid, for those of the concepts that no word places."""
        config, words, heat = self.config, len(self.config.words), dict[int, torch.Tensor]()
        if visual := [column for column in columns if column >= words]:
            maps = match_heat(self._matches(features)[0], self.patterns.thresholds)
            heat |= {column: maps[column - words] for column in visual}
        if learnt := [column for column in columns if config.concepts[column] in config.drawn_by_detector]:
            maps = detector_heat(self.detectors.directions[learnt], self.localizer.dense_features(features))[0]
            heat |= dict(zip(learnt, maps, strict=True))
        return heat
