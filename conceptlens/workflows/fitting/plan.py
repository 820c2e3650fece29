"""Which stages of `fit` the data allows, and how long each may take."""

from collections.abc import Collection, Sequence

import numpy as np
import torch

from conceptlens.bottleneck.labels import require_classes, with_labels
from conceptlens.celf.training.loop import Schedule
from conceptlens.data import Data, Sample
from conceptlens.messages import InputError, logger
from conceptlens.models.fast import photo_seconds
from conceptlens.workflows.fitting.config import STAGES, FitConfig
from conceptlens.workflows.fitting.splitting import Plan, has_captions
from modeling_chili.score_kinds import DETECTED
from modeling_common.backbone import Backbone

_PURPOSES = {
    "encoding": "pass each photo through the backbone",
    "extractor": "learn to find concepts in captions",
    "vocabulary": "extract and cluster the concepts",
    "retriever": "learn to find them in photos",
    "classifier": "predict the labels from concepts",
}
_CLUSTERING_SECONDS, _HEAD_SECONDS, _USUAL_CONCEPTS = 45, 30, 300
_READING_SECONDS = 0.01  # a photo's features, from the cache
_ATTENDING_SECONDS = 0.003  # a photo, in one step of the default retriever
_BESIDE_LAYERS = 1.3  # a photo is also decoded, pooled and stored
_WITH_PATCHES = 1.7  # and for detectors, passed through the patch encoder
_VISUAL_ENCODINGS = 6  # a class, to blank its visual concepts
_HEAD_RATE = 20_000  # photos × classes a second; ten concepts cost as much as a class


def choose_stages(data: Data, config: FitConfig) -> Plan:
    """All that the data allows, or the named stage with those that it needs."""
    stage, has_list, known_concepts = config.stage, config.concepts is not None, config.known_concepts
    annotated, captioned = any(sample.concepts for sample in data), any(map(has_captions, data))
    if known_concepts and not annotated:
        raise InputError(f"'{data.name}' has no known concepts: --known-concepts needs a concept column or instances.")
    known_concepts = known_concepts or (annotated and not captioned)
    celf = ["vocabulary", "retriever"] if known_concepts else list(STAGES[:3]) if captioned else []
    if celf and all(sample.source is None for sample in data):
        celf.remove("retriever")
    labelled = with_labels(data)
    allowed = [*celf, "classifier"] if labelled else celf
    if not allowed:
        raise InputError(
            f"'{data.name}' has nothing to learn from: `fit` needs captions (see --caption-column), or labels (class "
            "folders or --label-column). `conceptlens explain` and `conceptlens teach --answers` need neither."
        )
    if stage is not None and stage not in allowed:
        need = {"classifier": "photos with labels", "retriever": "photos with captions"}.get(stage, "captions")
        raise InputError(f"The {stage} needs {need}, which '{data.name}' lacks. It allows the stages {allowed}.")
    if stage == "classifier":
        allowed = [stage] if has_list else [name for name in allowed if name != "retriever"]
    elif stage is not None:
        allowed = allowed[: allowed.index(stage) + 1]
    if config.answers and "classifier" not in allowed:
        raise InputError(
            "--answers are for the classifier, which needs labels and its own stage. Without labels, learn the "
            "concepts with `conceptlens teach DATA --answers FILE`."
        )
    if "classifier" in allowed:
        require_classes(labelled)
    return Plan(allowed, known_concepts)


@torch.no_grad()
def _unit_seconds(backbone: Backbone) -> tuple[float, float]:
    """What one photo and one text cost here."""
    token_in_layer = min(photo_seconds(backbone) for _ in range(2)) / backbone.depth / backbone.grid**2
    text_tokens = backbone.padded_length([20], backbone.window) * (backbone.text_width / backbone.width) ** 2
    return token_in_layer * backbone.grid**2 * backbone.depth, token_in_layer * text_tokens * backbone.text_depth


def estimate_seconds(
    backbone: Backbone, config: FitConfig, described: Data, classified: Sequence[Sample], unencoded: int
) -> dict[str, np.ndarray]:
    """Each step's least and most: whether training gains decides how long it runs, and whether captions are encoded.

    Passes are counted from the schedules, with a backward pass as two forward ones.
    """
    (photo, text), full = _unit_seconds(backbone), config.tunes_all
    top = photo if full else 2 * photo / backbone.depth
    training = [sample for sample in described if sample.split == "train"]
    captions = sum(len(sample.captions) for sample in described)
    concepts = len(config.concepts or ()) or _USUAL_CONCEPTS
    photos, classes = len(classified), len({label for sample in classified for label in sample.labels})
    fitting = _HEAD_SECONDS + photos * (classes + concepts / 10) / _HEAD_RATE
    if config.scores == DETECTED:
        fitting += classes * _VISUAL_ENCODINGS * photo * _WITH_PATCHES
    scoring = photos * (_READING_SECONDS + photo * concepts / (20_000 if config.scores == DETECTED else 6000))

    def seen(schedule: Schedule, examples: int) -> np.ndarray:
        return schedule.batch_size * np.array([schedule.fewest_steps(examples), schedule.steps(examples)])

    read = seen(config.extractor_recipe.schedule, sum(len(sample.captions) for sample in training))
    read[0] *= not config.extractor_recipe.may_skip
    finding = config.retriever_recipe
    if finding.dense:
        retrieving = (seen(finding.dense, len(training)) + 2 * len(described)) * _ATTENDING_SECONDS + concepts * text
    else:
        aligned, attended = seen(finding.paper.alignment, len(training)), seen(finding.paper.head, len(training))
        texts = (aligned if full else np.minimum(aligned, len(training))) + concepts
        retrieving = (aligned * 3 + len(described) * 1.5) * top + attended * photo / 12 + texts * text
    with_patches = (photos and config.scores == DETECTED) or (finding.dense and len(described))
    return {
        "encoding": np.full(2, unencoded * photo * (_WITH_PATCHES if with_patches else _BESIDE_LAYERS)),
        "extractor": read * 3 * (text + photo * full),
        "vocabulary": np.array([0, captions * text]) + _CLUSTERING_SECONDS * bool(captions),
        "retriever": retrieving,
        "classifier": np.full(2, concepts * text + scoring + fitting),
    }


def _duration(seconds: np.ndarray) -> str:
    if seconds.max() < 60:
        return "under a minute"
    unit, size = ("min", 60) if seconds.max() < 7200 else ("hours", 3600)
    counts = dict.fromkeys(max(round(each / size), 1) for each in seconds)
    return f"about {' to '.join(map(str, counts))} {unit}"


def announce(steps: Sequence[str], seconds: dict[str, np.ndarray], finished: Collection[str]) -> None:
    lines = [
        f"  {step}: {_PURPOSES[step]} ({'kept if unchanged, else ' * (step in finished)}{_duration(seconds[step])})"
        for step in steps
    ]
    total = sum((seconds[step] for step in steps if step not in finished), np.zeros(2))
    more = ", plus any stage whose inputs changed" if set(steps) & set(finished) else ""
    logger.info("Plan:\n%s\nExpected time on this machine: %s%s.", "\n".join(lines), _duration(total), more)
