"""The options of `fit`, read and checked once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from conceptlens.celf.labelling import Labeller
from conceptlens.celf.training import extractor, retriever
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
    paper_retriever: bool
    full: bool
    registers: int | None
    self_contained: bool
    photos: bool
    seed: int
    batch_size: int

    def __post_init__(self) -> None:
        if self.preset not in extractor.PRESETS or self.stage not in (None, *STAGES):
            raise InputError(f"preset must be one of {list(extractor.PRESETS)}, and stage one of {list(STAGES)}.")
        if self.scores not in SCORE_KINDS:
            raise InputError(f"scores must be one of {list(SCORE_KINDS)}, not {self.scores!r}.")
        if self.dense and self.concepts_per_class is not None:
            raise InputError("A dense head uses every concept. Leave out --dense or --concepts-per-class.")
        for name, least in {"concepts_per_class": 1, "registers": 0, "max_concepts": 1, "min_images": 1}.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise InputError(f"{name} must be {least} or more, not {value}.")

    @property
    def tunes_all(self) -> bool:
        return self.extractor_recipe.full

    @property
    def extractor_recipe(self) -> extractor.ExtractorRecipe:
        recipe = extractor.PRESETS[self.preset]
        if self.full and not recipe.full:
            recipe = replace(recipe, full=True, schedule=recipe.schedule.for_full_tuning())
        return recipe if self.registers is None else replace(recipe, registers=self.registers)

    @property
    def retriever_recipe(self) -> retriever.RetrieverRecipe:
        recipe = retriever.PRESETS[self.preset]
        if self.full and not recipe.paper.full:
            return recipe.in_papers_form(full=True, alignment=recipe.paper.alignment.for_full_tuning())
        return recipe.in_papers_form() if self.paper_retriever else recipe

    def values(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}
