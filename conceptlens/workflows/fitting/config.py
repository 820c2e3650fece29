"""The options of `fit`, read and checked once."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from conceptlens.celf.labelling import Labeller
from conceptlens.celf.training.extractor import PRESETS
from conceptlens.celf.vocabulary import Vocabulary
from conceptlens.data.answers import Answers
from conceptlens.messages import InputError
from modeling_chili.score_kinds import SCORE_KINDS

STAGES = ("extractor", "vocabulary", "retriever", "classifier")


@dataclass(frozen=True)
class FitConfig:
    """As `fit` describes them, with the concept lists and the answers read."""

    concepts: Vocabulary | None
    answers: list[Answers]
    known_concepts: bool
    preset: str
    stage: str | None
    scores: str
    concepts_per_class: int | None
    dense: bool
    keep_weak: bool
    keep_class_names: bool
    drop: list[str]
    labeller: str | Labeller | None
    labeller_url: str | None
    region_words: str | Iterable[str] | None
    min_images: int
    coverage: float
    max_concepts: int
    blocklist: list[str]
    encoder: str
    full: bool
    registers: int
    self_contained: bool
    photos: bool
    seed: int
    batch_size: int

    def __post_init__(self) -> None:
        if self.preset not in PRESETS or self.stage not in (None, *STAGES):
            raise InputError(f"preset must be one of {list(PRESETS)}, and stage one of {list(STAGES)}.")
        if self.scores not in SCORE_KINDS:
            raise InputError(f"scores must be one of {list(SCORE_KINDS)}, not {self.scores!r}.")
        if self.dense and self.concepts_per_class is not None:
            raise InputError("A dense head uses every concept. Leave out --dense or --concepts-per-class.")
        for name, least in {"concepts_per_class": 1, "registers": 0, "max_concepts": 1, "min_images": 1}.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise InputError(f"{name} must be {least} or more, not {value}.")

    def values(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}
