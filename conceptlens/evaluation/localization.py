"""Every experiment that DATA allows for a CHILI model, from one pass over the photos."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from conceptlens.celf.lists import Concepts
from conceptlens.data import Data, Sample
from conceptlens.evaluation.annotations import NothingToJudgeError, Presence, says_presence
from conceptlens.evaluation.answers import ScoreTable
from conceptlens.evaluation.detection import detection_aurocs, spurious_heads
from conceptlens.evaluation.gandelsman import GandelsmanSegmentation, centre_crop
from conceptlens.evaluation.hallucination import find_cases, probe_figures
from conceptlens.evaluation.outputs import OutputReader
from conceptlens.evaluation.pointing import NO_POINTS, PartPointing, visible_parts
from conceptlens.evaluation.segmentation import MIN_AREA, NO_REGIONS, AlignedSegmentation
from conceptlens.evaluation.triplets import Triplet
from conceptlens.messages import InputError, logger

EXPERIMENTS = ("detection", "hallucination", "segmentation", "part_pointing")
PROTOCOLS = ("aligned", "gandelsman")
_TRAINING_PHOTOS = 256


@dataclass
class Settings:
    """The options of `evaluate` that concern a CHILI model. They are checked before it loads."""

    protocol: str | None = None
    classes: Concepts | None = None
    triplets: list[Triplet] | None = None
    min_area: float = MIN_AREA
    seed: int = 0
    experiments: Collection[str] = EXPERIMENTS

    def __post_init__(self) -> None:
        if self.protocol not in (None, *PROTOCOLS):
            raise InputError(f"protocol must be one of {PROTOCOLS}, not {self.protocol!r}.")
        if self.classes is not None and self.protocol == "aligned":
            raise InputError("The aligned protocol asks for each region by name. Leave out --classes or --protocol.")
        if self.seed < 0:
            raise InputError(f"seed must be 0 or more, not {self.seed}.")

    def protocol_for(self, data: Data) -> str:
        """Regions that are all called "object", as ImageNet-segmentation's are, have no name to ask for."""
        nameless = {name for sample in data for name in sample.regions} == {"object"}
        return self.protocol or ("gandelsman" if nameless or self.classes is not None else "aligned")


def _spurious_heads(reader: OutputReader, training: Data, names: list[str], seed: int) -> list[int] | None:
    chosen = np.random.default_rng(seed).permutation(len(training))[:_TRAINING_PHOTOS]
    if not (rows := list(reader.head_scores([training[index] for index in sorted(chosen)], names))):
        return None
    samples, scores, heads = zip(*rows, strict=True)
    return spurious_heads(np.stack(scores), np.stack(heads), Presence(samples, names))


def _top_class_figures(reader: OutputReader, data: Data, classes: Concepts | None) -> dict[str, Any]:
    experiment = GandelsmanSegmentation(classes)
    for photo in reader.photos(data, experiment.classes, centre_crop):
        experiment.add(photo.sample, photo.image, photo.grids, photo.scores)
    return experiment.figures()


def _require(found: Data, otherwise: str) -> None:
    if not found:
        raise NothingToJudgeError(otherwise)


def chili_figures(reader: OutputReader, data: Data, training: Data | None, settings: Settings) -> dict[str, Any]:
    """`training` serves locate-then-correct alone. An experiment that DATA does not allow is under `not_measured`."""
    annotated, masked = data.where(says_presence), data.where(lambda sample: sample.regions)
    presence, aligned = Presence(annotated), settings.protocol_for(data) == "aligned"
    reasons: dict[str, str] = {}

    def attempt(steps: dict[str, Callable[[], Any]]) -> dict[str, Any]:
        results = {}
        for name in (name for name in steps if name in settings.experiments and name not in reasons):
            try:
                results[name] = steps[name]()
            except NothingToJudgeError as error:
                if name == "hallucination" and settings.triplets:
                    raise
                reasons[name] = str(error)
        return results

    possible = attempt(
        {
            "detection": presence.varied,
            "hallucination": lambda: find_cases(annotated, settings.triplets),
            "segmentation": partial(_require, masked, NO_REGIONS),
            "part_pointing": partial(_require, data.where(visible_parts), NO_POINTS),
        }
    )
    cases = possible["hallucination"][0] if "hallucination" in possible else []
    table = ScoreTable(possible.get("detection") or sorted({case.triplet.concept for case in cases}))
    segmentation, pointing = AlignedSegmentation(settings.min_area), PartPointing()
    segmenting = aligned and "segmentation" in possible

    def wanted(sample: Sample) -> list[str]:
        scored = table.names if says_presence(sample) else []
        parts = visible_parts(sample) if "part_pointing" in possible else {}
        return [*scored, *(sample.regions if segmenting else ()), *parts]

    spurious = None
    if names := sorted({name for sample in data for name in wanted(sample)}):
        if table.names and training:
            spurious = _spurious_heads(reader, training.where(says_presence), table.names, settings.seed)
        for photo in reader.photos(data.where(wanted), names):
            if table.names and says_presence(photo.sample):
                table.add(photo.sample, photo.image, partial(photo.scores, spurious=spurious))
            if segmenting:
                segmentation.add(photo.sample, photo.image, photo.drawings)
            if "part_pointing" in possible:
                pointing.add(photo.sample, photo.image, photo.drawings)

    top_class = partial(_top_class_figures, reader, masked, settings.classes)
    figures = attempt(
        {
            "detection": partial(detection_aurocs, table, settings.seed),
            "hallucination": partial(
                probe_figures, table, settings.triplets or [c.triplet for c in cases], settings.seed
            ),
            "segmentation": partial(segmentation.figures, settings.seed) if aligned else top_class,
            "part_pointing": partial(pointing.figures, settings.seed),
        }
    )
    if not figures:
        raise NothingToJudgeError(f"'{data.name}' allows no experiment. {' '.join(dict.fromkeys(reasons.values()))}")
    if spurious is not None:
        figures["spurious_heads"] = [list(divmod(head, reader.scorer.model.backbone.heads)) for head in spurious]
    elif table.names:
        reasons["locate_then_correct"] = "It finds its heads on an annotated train split, apart from the scored one."
    for name, reason in reasons.items():
        logger.info("Not measured: %s. %s", name.replace("_", " "), reason)
    model = reader.scorer.model
    return {
        "backbone": model.config.backbone_id,
        "note": model.config.calibration_note,
        **figures,
        "not_measured": reasons,
    }
