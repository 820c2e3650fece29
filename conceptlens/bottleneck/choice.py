"""One fit of the classifier: which words may be reasons, and whether visual concepts join or replace them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from conceptlens.bottleneck.concepts import unreadable
from conceptlens.bottleneck.inputs import InputReader, Inputs
from conceptlens.bottleneck.labels import LabelledData
from conceptlens.bottleneck.training import VISUAL_ALONE, FittedHead, Recipe, Training, fit_head
from conceptlens.bottleneck.validation import ChosenHead
from conceptlens.bottleneck.visual.feedback import shown_names, with_feedback
from conceptlens.bottleneck.visual.pool import Pool, find_pool
from conceptlens.bottleneck.visual.starts import MANY_CLASSES
from conceptlens.data.answers import Answers
from conceptlens.encoding import Scorer
from conceptlens.localization.learning.mentions import Mentions
from conceptlens.localization.learning.trust import untrusted
from conceptlens.messages import InputError
from modeling_chili.score_kinds import DETECTED

_WORTH_IT = 0.01  # of balanced accuracy in validation: words are better reasons, so visual concepts must gain this
_BESIDE_WORDS = (1, 2)  # visual concepts a class, beside learnt words


@dataclass(frozen=True)
class ClassifierOptions:
    """The options of `fit` that concern the classifier. `vague` are those of its concepts that say nothing alone."""

    kind: str = DETECTED
    per_class: int | None = None
    dense: bool = False
    keep_weak: bool = False
    drop_weak: bool = False
    vague: Sequence[str] = ()
    places: Mapping[str, str] = field(default_factory=dict)  # the thing at which a concept is drawn
    seed: int = 0
    feedback: Sequence[Answers] = ()  # on visual concepts


@dataclass
class Fit:
    """A head with all that went into it. `pool` holds the visual concepts that it uses."""

    inputs: Inputs
    recipe: Recipe
    left_out: dict[str, list[str]]
    head: FittedHead
    pool: Pool | None = None

    @property
    def scores(self) -> torch.Tensor:
        return self.inputs.scores.for_concepts(self.recipe.concepts)[self.inputs.kind]


@dataclass
class Fitter:
    """Fits on `concepts`. All the `offered` are read, so that leaving one out changes no other's score."""

    scorer: Scorer
    labelled: LabelledData
    offered: Sequence[str]
    concepts: Sequence[str]
    mentions: Mentions
    options: ClassifierOptions

    def __post_init__(self) -> None:
        if self.options.kind != DETECTED and not self.concepts:
            raise InputError(
                f"--scores {self.options.kind} reads words, and there are none. Give some with --concepts."
            )
        self.training = Training.of(self.labelled, self.options.seed)
        self.read = InputReader(self.scorer, self.options.kind, self.labelled.data, self.offered, self.mentions)

    @cached_property
    def probe(self) -> ChosenHead:
        return self.training.probe(self.read.embeddings)

    @cached_property
    def pool(self) -> Pool:
        return find_pool(self.scorer, self.labelled, self.training)

    def _left_out(self, inputs: Inputs, kept: list[str], mentions: Mentions) -> dict[str, list[str]]:
        """By their fault. A person's only-yes or only-no leaves a word unchecked, and may contradict the backbone."""
        left_out, answers = unreadable(kept, inputs.checks, set(self.options.vague)), mentions.where(False).answers
        barred = {name for names in left_out.values() for name in names}
        unchecked = [name for name in kept if name not in inputs.held_out and name not in barred]
        doubted = {name for name in unchecked if answers.get(name)}
        if asked := [name for name in unchecked if name not in doubted]:
            found = inputs.scores.for_concepts(asked)[DETECTED][self.training.rows]
            doubted.update(untrusted(self.scorer, self.training.samples, asked, found))
        return left_out | {"untrusted": [name for name in unchecked if name in doubted]}

    def _with_visual(self, inputs: Inputs, recipe: Recipe, pool: Pool, mentions: Mentions) -> Fit:
        names, words = shown_names(pool, self.offered), len(recipe.concepts)
        inputs = inputs.with_columns(names, pool.probabilities)
        whole = replace(recipe, concepts=[*recipe.concepts, *names], owners=[each.owner for each in pool.concepts])
        head = fit_head(self.training, inputs, whole, mentions)
        used = head.chosen.head.weight[:, words:].any(0).nonzero()[:, 0].tolist() or [0]
        concepts, owners = [*recipe.concepts, *(names[at] for at in used)], [whole.owners[at] for at in used]
        head = head.select([*range(words), *(words + at for at in used)])
        return Fit(inputs, replace(recipe, concepts=concepts, owners=owners), {}, head, pool.select(used))

    def _candidates(self, inputs: Inputs, recipe: Recipe, mentions: Mentions, feedback: Sequence[Answers]) -> list[Fit]:
        """In the order of preference. Words that were learnt are never replaced altogether."""
        fits = []
        if recipe.usable_words:
            fits.append(Fit(inputs, recipe, {}, fit_head(self.training, inputs, recipe, mentions)))
            if not inputs.detectors or recipe.dense or recipe.per_class == 1:
                return fits
            # For many classes visual concepts take minutes to find, so words that match the probe go without.
            reachable = self.probe.held_out if len(self.labelled.classes) > MANY_CLASSES else 1
            if not feedback and reachable - fits[0].head.chosen.held_out < _WORTH_IT:
                return fits
        pool = with_feedback(self.pool, feedback, self.scorer, self.labelled, self.training)
        if not pool.concepts:
            if not fits:
                raise InputError("No visual concept is left for the classifier. Reject fewer, or answer for words.")
            return fits
        alone = replace(recipe, barred=set(recipe.words))
        if any(name in inputs.held_out for name in recipe.usable_words):
            recipes = [replace(recipe, beside_words=count) for count in _BESIDE_WORDS]
        else:  # words that nobody checked take no visual concept's place
            recipes = [alone, replace(recipe, beside_words=VISUAL_ALONE)] if fits else [alone]
        if any(concept.name for concept in pool.concepts):  # whoever named one wants it among the reasons
            fits, recipes = [], [replace(recipe, beside_words=VISUAL_ALONE)]
        return fits + [self._with_visual(inputs, each, pool, mentions) for each in recipes]

    def fit(self, mentions: Mentions, feedback: Sequence[Answers] = ()) -> Fit:
        inputs, options = self.read(mentions), self.options
        dropped = {name for name, check in inputs.checks.items() if check["weak"] and options.drop_weak}
        kept = [name for name in self.concepts if name not in dropped]
        if not kept and not inputs.detectors:
            raise InputError("Every concept is weak, so `--drop weak` leaves none. Give other --concepts.")
        left_out = self._left_out(inputs, kept, mentions) if inputs.detectors and not options.keep_weak else {}
        recipe = Recipe(kept, {name for names in left_out.values() for name in names}, options.per_class, options.dense)
        fits = self._candidates(inputs, recipe, mentions, feedback)
        best = max(fit.head.chosen.held_out for fit in fits)
        chosen = next(fit for fit in fits if best - fit.head.chosen.held_out < _WORTH_IT)
        if outdone := [name for name in recipe.usable_words if name in chosen.recipe.barred]:
            left_out = left_out | {"outdone": outdone}
        return replace(chosen, left_out=left_out)

    def control(self) -> Fit:
        """On shuffled captions. They make every detector weak, so it keeps those."""
        mentions = self.mentions.where(test=False).shuffled(self.options.seed)
        inputs, recipe = self.read(mentions), Recipe(self.concepts, (), self.options.per_class, self.options.dense)
        training = replace(self.training, folds=self.training.folds[:1])
        return Fit(inputs, recipe, {}, fit_head(training, inputs, recipe, mentions))
