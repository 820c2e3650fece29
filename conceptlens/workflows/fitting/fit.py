"""The `fit` function."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from pathlib import Path

import torch

from conceptlens.bottleneck.concepts import usable_concepts
from conceptlens.bottleneck.inputs import photos_to_read
from conceptlens.bottleneck.labels import labelled_data, learnable_classes, with_labels
from conceptlens.celf.labelling import Labeller
from conceptlens.celf.labelling.choice import all_region_words, choose_labeller
from conceptlens.celf.labelling.default import default_labeller
from conceptlens.celf.labelling.language import warn_unless_english
from conceptlens.celf.labelling.refinement import subject_words
from conceptlens.celf.lists import Concepts, listed_vocabulary, read_concepts
from conceptlens.celf.phrases import labelled_phrases, phrases_by_image
from conceptlens.celf.vocabulary import COVERAGE, DEFAULT_ENCODER, Vocabulary
from conceptlens.cleaning.suspects import SUSPECTS
from conceptlens.data import Data, DataLike, Sample, read_data
from conceptlens.data.answers import AnswersLike
from conceptlens.data.short_names import shown_skips
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.localization.loading import load_chili
from conceptlens.messages import InputError, logger
from conceptlens.models.resolving import FITTED, Dtype, ModelLike, is_converted
from conceptlens.storage.workspace import CONCEPTS, PHRASES, RECORD, SPLITS, Workspace, refuse_to_replace, workspace
from conceptlens.workflows.fitting.answering import answered_photos, fit_answers, with_answered_words, with_marks_taught
from conceptlens.workflows.fitting.config import FitConfig
from conceptlens.workflows.fitting.plan import announce, choose_stages, estimate_seconds
from conceptlens.workflows.fitting.results import FIT_REPORT, Fitted, conclude
from conceptlens.workflows.fitting.splitting import Plan, Splitter
from conceptlens.workflows.fitting.stages import Stages
from modeling_celf.words import split_words
from modeling_chili.score_kinds import DETECTED
from modeling_common.backbone_loading import DEFAULT_BACKBONE
from modeling_common.configuration_base import BACKBONE_FOLDER
from modeling_common.ownership import Ledger


def _distinct(*groups: Sequence[Sample]) -> list[Sample]:
    return list({id(sample): sample for group in groups for sample in group}.values())


def _encode(stages: Stages, plan: Plan, draft: Data, classified: Sequence[Sample]) -> None:
    """Say what is ahead, and pass each photo through the backbone."""
    encoder, processes = stages.scorer.encoder, stages.space.processes
    photos = [sample for sample in draft if sample.source is not None]
    # The split reads a labelled photo's views and any other's embedding, and the retriever its own photos' embeddings.
    whole = classified or [sample for sample in photos if sample.labels]
    retrieved = [sample for sample in photos if "retriever" in plan.stages and plan.describes(sample)]
    photos = _distinct([sample for sample in photos if not sample.labels], retrieved)
    densely = retrieved if stages.config.retriever_recipe.dense and encoder.has_room_for(len(retrieved)) else []
    whole = _distinct(whole, densely)
    traced, embedded = encoder.lacking(whole, photos)
    undescribed = stages.scorer.lacking_features(
        _distinct(classified if stages.config.scores == DETECTED else [], densely)
    )
    seconds = estimate_seconds(
        encoder.backbone, stages.config, stages.described, classified, len(traced) + len(embedded)
    )
    announce(["encoding"] * bool(traced or embedded) + plan.stages, seconds, stages.space.records())

    def fill(traced: list[Sample], embedded: list[Sample]) -> None:
        processes.wait()  # all have looked into the cache before any adds to it
        encoder.fill(traced[processes.index :: processes.count], embedded[processes.index :: processes.count])
        processes.wait()

    fill(traced, embedded)
    if own := undescribed[processes.index :: processes.count]:
        stages.scorer.photo_features(own)
    processes.wait()
    fill(*encoder.lacking([], photos))  # views bring no such embedding, and all processes must read the same one


def _prepare(draft: Data, plan: Plan, config: FitConfig, scorer: Scorer, space: Workspace) -> None:
    """Find the mistakes that would show only after the long stages, and then encode the photos."""
    described, labelled = draft.where(plan.describes), with_labels(draft)
    if plan.stages != ["classifier"] and not {"train", "validation"} <= described.splits:
        raise InputError(
            f"Only {len(described)} images of '{draft.name}' are described, too few for training and validation. "
            "Describe more, or fit a classifier alone: --stage classifier --concepts LIST."
        )
    classified = []
    if "classifier" in plan.stages:
        classes, classified = learnable_classes(labelled), photos_to_read(config.scores, labelled, described)
        if config.concepts is not None:
            usable_concepts(config.concepts.names, list(classes), config.keep_class_names, config.drop)
    _encode(Stages(space, config, scorer, described), plan, draft, classified)


def _learn_concepts(stages: Stages, plan: Plan, listed: Vocabulary | None, result: Fitted) -> list[list[str]]:
    """Run CELF's stages, and return each described photo's phrases. `listed` takes the place of clustering."""
    config, data, named = stages.config, stages.described, stages.config.region_words
    phrases, by_caption = [sample.concepts or [] for sample in data], []
    if "extractor" in plan.stages:
        if named is None:
            named = subject_words([split_words(caption.text) for _, caption in data.split("train").captions()])
            if named:
                logger.info(
                    "The captions all describe: %s. These are no concepts (see --region-words).", ", ".join(named)
                )
        named, device = all_region_words(named), str(stages.scorer.model.device)
        labeller = choose_labeller(config.labeller, data, named, config.labeller_url, device)
        result.extractor = stages.extractor(labeller, named)
        if "vocabulary" in plan.stages:
            by_caption = stages.phrases(labeller, result.extractor)
            phrases = phrases_by_image(data, by_caption)
    elif not plan.known_concepts:
        phrases = labelled_phrases(data, default_labeller())
    if "vocabulary" in plan.stages:
        listed = listed or (stages.annotated_vocabulary() if plan.known_concepts else None)
        result.vocabulary = stages.vocabulary(phrases, by_caption, listed, plan.known_concepts)
        if "retriever" in plan.stages:
            result.retriever = stages.retriever(
                result.vocabulary, phrases, plan.known_concepts, all_region_words(named)
            )
    return phrases


@torch.enable_grad()  # whatever the caller's mode
def _run(data: Data, plan: Plan, config: FitConfig, scorer: Scorer, images: PhotoPass, space: Workspace) -> Fitted:
    splitter = Splitter(data, plan, config.seed, scorer, images)
    _prepare(splitter.draft(), plan, config, scorer, space)
    everything, data = data, splitter.split()
    sizes = Counter(sample.split for sample in data)
    logger.info("Splits: %s.", ", ".join(f"{count} {split}" for split, count in sizes.items()))
    described = data.where(plan.describes)
    answered = answered_photos(config.answers, data, everything, scorer, images)
    stages = Stages(space, config, scorer, described, answered)
    labelled = labelled_data(data) if "classifier" in plan.stages else None
    result, test = Fitted(space.folder, {"seed": config.seed, "splits": dict(sizes), "skipped": images.skipped}), None
    phrases = _learn_concepts(stages, plan, None if labelled else config.concepts, result)
    if labelled:
        offered = result.vocabulary if config.concepts is None else config.concepts
        offered = with_answered_words(offered or Vocabulary([]), config)
        if config.scores == DETECTED:
            stages = with_marks_taught(stages, data, offered, images)
        result.classifier = stages.classifier(labelled, offered, phrases, plan.known_concepts)
        test = labelled.where(test=True)
    conclude(result, stages, plan, data, test, shown_skips(images.skipped, everything), splitter.suspects)
    return result


def fit(
    data: DataLike,
    out: str | Path,
    *,
    concepts: Concepts | Vocabulary | None = None,
    answers: AnswersLike | None = None,
    known_concepts: bool = False,
    backbone: ModelLike = DEFAULT_BACKBONE,
    preset: str = "quick",
    stage: str | None = None,
    scores: str = DETECTED,
    concepts_per_class: int | None = None,
    dense: bool = False,
    keep_weak: bool = False,
    keep_class_names: bool = False,
    drop: Concepts | None = None,
    template: str | None = None,
    labeller: str | Labeller | None = None,
    labeller_url: str | None = None,
    region_words: str | Iterable[str] | None = None,
    min_images: int = 2,
    coverage: float = COVERAGE,
    max_concepts: int = 1000,
    blocklist: Concepts | None = None,
    encoder: str = DEFAULT_ENCODER,
    paper_retriever: bool = False,
    full: bool = False,
    registers: int | None = None,
    self_contained: bool = False,
    photos: bool = True,
    strict: bool = False,
    seed: int = 0,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int = 8,
) -> Fitted:
    """From captions an extractor, a vocabulary and a retriever; from labels a classifier that explains itself.

    Run again, finished stages are kept, an interrupted one resumes, and edits to `vocabulary.json` are used.

    Args:
        data: Photos with captions, labels or both, in any form that `read_data` takes.
        out: The folder for the models, the metrics and the report.
        concepts: A list or a file, for the classifier; where none is fitted, for the vocabulary. The default is the
            captions' concepts, and those in `answers`. With labels alone it finds visual concepts.
        answers: A table of which photos have which concept, as `review` starts it. It may also name or reject
            visual concepts.
        known_concepts: Learn from DATA's own concept annotations instead of its captions.
        backbone: Anything that `load_chili` takes, such as a model from `teach`.
        preset: The training: "trial", "quick", or "paper", which tunes the whole backbone and needs a GPU.
        stage: Run only "extractor", "vocabulary", "retriever" or "classifier", after the stages that it needs.
        scores: What the classifier reads: "detected" concepts, CHILI's "object" scores, or the "plain" cosine.
        concepts_per_class: The most that a class rests on. The default is 12 detected concepts, 5 if all are
            visual, or all other scores.
        dense: Let every detected concept count, for a class or against it.
        keep_weak: Let it use weak and untrusted concepts, bare part names and words such as "larger" too.
        keep_class_names: Allow concepts that name a class.
        drop: Concepts to leave out of the classifier; "weak" stands for all weak ones.
        template: Its prompt, with {} for the concept.
        labeller: "default", "given" for the concept column, "none", a chat model's name, or any function from
            captions to lists of phrases.
        labeller_url: An OpenAI-compatible endpoint that serves that chat model.
        region_words: Further words that are never concepts.
        min_images: The images that a phrase needs.
        coverage: The share of all mentions that the vocabulary keeps.
        blocklist: Words and phrases to keep out of the vocabulary, as a list or a file.
        encoder: The sentence-transformers model that clusters phrases.
        seed: The same seed gives the same result.
        max_concepts: The most entries in the vocabulary.
        paper_retriever: Give the retriever the paper's form, which reads the backbone alone.
        full: Fine-tune the whole backbone instead of using LoRA. The retriever then has the paper's form.
        registers: Register tokens in the image encoder while the extractor trains. The "paper" preset has four.
        self_contained: Save the backbone with each model.
        photos: False leaves the photos out of the report, and keeps no examples or crops.
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The backbone's precision, as in `load_chili`. The default is "fast".
        batch_size: Items in one forward pass.

    >>> conceptlens.fit("labelled-photos", "birds", concepts=["red crown", "long tail"]).metrics["classifier"]["test"]
    """
    given = dict(locals())
    given |= {name: read_concepts(given[name]) if given[name] else [] for name in ("blocklist", "drop")}
    given["concepts"] = None if concepts is None else listed_vocabulary(concepts)
    data, images = read_data(data), PhotoPass(batch_size, strict)
    given["answers"], given["drop"] = fit_answers(answers, given["drop"], data, given["concepts"], Path(out))
    config = FitConfig(**{option.name: given[option.name] for option in fields(FitConfig)})
    plan = choose_stages(data, config)
    if not plan.known_concepts:
        warn_unless_english(data)
    outputs = [SPLITS, PHRASES, RECORD, SUSPECTS, "metrics.json", *Ledger(Path(out)).files(FIT_REPORT)]
    refuse_to_replace(Path(out), outputs, [concepts, drop, blocklist, answers], data.sources())
    with workspace(out, CONCEPTS, device) as space:
        for kind, name in FITTED.items():
            if name in plan.stages:
                kind.check_destination(space.folder / name, self_contained or config.tunes_all)
        chili = load_chili(backbone, device=space.processes.device, dtype=dtype)
        bundles = [f"{name}/{BACKBONE_FOLDER}" for name in FITTED.values() if name in plan.stages]
        refuse_to_replace(space.folder, bundles, [chili.backbone.identity.id])
        config = replace(config, self_contained=self_contained or is_converted(chili.backbone))
        return _run(data, plan, config, Scorer(chili, batch_size, template), images, space)
