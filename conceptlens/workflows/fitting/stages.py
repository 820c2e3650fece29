"""The stages of `fit`. Each names its inputs to the workspace, which runs it only if those changed."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import torch

from conceptlens.bottleneck.choice import ClassifierOptions
from conceptlens.bottleneck.concepts import WEAK, usable_concepts
from conceptlens.bottleneck.fitting import fit_classifier
from conceptlens.bottleneck.labels import LabelledData
from conceptlens.celf.labelling import Labeller
from conceptlens.celf.labelling.choice import label_all, log_counts
from conceptlens.celf.labelling.things import place_of
from conceptlens.celf.lists import listed_vocabulary
from conceptlens.celf.phrases import Phrases, caption_phrases, json_lines, phrase_rows
from conceptlens.celf.training import extractor as extractor_training
from conceptlens.celf.training import retriever as retriever_training
from conceptlens.celf.training.examples import examples_of
from conceptlens.celf.training.results import held_out_results
from conceptlens.celf.training.thresholds import check_thresholds
from conceptlens.celf.vagueness import is_vague
from conceptlens.celf.vocabulary import Vocabulary, annotation_counts, build_vocabulary, counted, mention_counts
from conceptlens.data import Data, Sample
from conceptlens.data.answers import answers_table
from conceptlens.encoding import Scorer
from conceptlens.encoding.identity import encoder_identity
from conceptlens.localization.learning.mentions import Mentions
from conceptlens.localization.teaching.lessons import Unseen
from conceptlens.messages import InputError, logger
from conceptlens.models.resolving import FITTED, Model
from conceptlens.storage.keys import digest
from conceptlens.storage.workspace import ANSWERED, PHRASES, VOCABULARY, Facts, Products, Workspace
from conceptlens.workflows.fitting.config import FitConfig
from modeling_celf import CelfExtractor, CelfRetriever
from modeling_chili import ChiliClassifier
from modeling_common.images import ImagePreparation


def data_key(data: Data, *fields: str) -> str:
    """The photos with their splits, and these fields of theirs."""
    contents = (sample.source is not None and sample.content_hash() for sample in data)
    rows = ([getattr(sample, name) for name in ("name", "split", *fields)] for sample in data)
    return digest(list(contents), list(rows))


@dataclass
class Stages:
    """`described` are the photos that have captions, or annotations in their place."""

    space: Workspace
    config: FitConfig
    scorer: Scorer
    described: Data
    answered: Sequence[Sample] = ()
    unseen: Unseen = field(default_factory=dict)  # of the names that DATA's marks taught
    _said: dict[str, Mentions] = field(default_factory=dict)

    def _model(
        self,
        kind: type[Model],
        inputs: list[object],
        train: Callable[[Path], tuple[Model, Facts]],
        full: bool = False,
        texts: Mapping[str, str] | None = None,
    ) -> Model:
        """A stage that saves a model, and that model as it then opens."""
        name, backbone, config = FITTED[kind], self.scorer.model.backbone, self.config

        def make(checkpoints: Path) -> Products:
            model, facts = train(checkpoints)
            return Products(texts or {}, partial(model.save_pretrained, self_contained=config.self_contained), facts)

        self.space.stage(name, [*inputs, config.seed, config.self_contained], make)
        saved = kind.from_pretrained(self.space.folder / name, backbone=None if full else backbone)
        return saved.to(backbone.device).requires_grad_(False)

    @cached_property
    def _celf_inputs(self) -> list[str]:
        """CELF prepares photos in its own way, whatever the CHILI model's."""
        backbone = self.scorer.model.backbone
        return [encoder_identity(backbone, ImagePreparation.of(backbone.image_settings)), data_key(self.described)]

    def extractor(self, labeller: Labeller, region_words: list[str]) -> CelfExtractor:
        config, processes, recipe = self.config, self.space.processes, self.config.extractor_recipe
        pairs = [(sample, caption.text) for sample, caption in self.described.captions() if sample.split != "test"]
        texts, options = [text for _, text in pairs], config.values("min_images", "blocklist", "seed")
        labels = processes.gather(label_all(labeller, texts) if processes.is_main else [])[0]
        log_counts(labeller)

        def train(checkpoints: Path) -> tuple[CelfExtractor, Facts]:
            captions = extractor_training.labelled_captions(pairs, labels, region_words)
            model, facts = extractor_training.train_extractor(
                self.scorer.model.backbone,
                [caption for caption in captions if caption.sample.split == "train"],
                [caption for caption in captions if caption.sample.split == "validation"],
                region_words,
                recipe,
                batch_size=config.batch_size,
                checkpoints=checkpoints,
                **options,
            )
            if not facts["gain"]["helps"] and not model.config.training_skipped:
                logger.info(
                    "  On validation captions it gains nothing, so the labeller's phrases are used as they are."
                )
            return model, {**facts, "region_words": region_words, "labeller": dict(getattr(labeller, "counts", {}))}

        inputs = [self._celf_inputs, data_key(self.described, "captions"), recipe, labels, region_words, options]
        return self._model(CelfExtractor, inputs, train, recipe.full)

    def phrases(self, labeller: Labeller, extractor: CelfExtractor) -> list[list[str]]:
        """Each caption's extracted phrases."""
        data, space, regions = self.described, self.space, extractor.config.region_words

        def make(_checkpoints: Path) -> Products:
            model = extractor if space.records()["extractor"]["gain"]["helps"] else None
            found = caption_phrases(space.journal, data, labeller, model, regions, self.config.batch_size)
            found = [[phrase for phrase in row if phrase not in extractor.config.ungrounded_phrases] for row in found]
            return Products({PHRASES: json_lines(phrase_rows(data, found))})

        space.stage("extraction", [space.records()["extractor"]["key"]], make)
        with (space.folder / PHRASES).open(encoding="utf-8") as file:  # the stage has checked that it is this data's
            return [json.loads(line)["concepts"] for line in file]

    def vocabulary(self, phrases: Phrases, by_caption: Phrases, listed: Vocabulary | None, known: bool) -> Vocabulary:
        """As it then stands on disk, so with the user's edits. `listed` takes the place of clustering."""
        training = [found for sample, found in zip(self.described, phrases, strict=True) if sample.split == "train"]
        pairs = zip(self.described.captions(), by_caption, strict=False)  # none for annotations
        captions = [found for (sample, _), found in pairs if sample.split == "train"]
        settings = self.config.values("min_images", "coverage", "blocklist", "encoder", "seed")

        def build() -> Vocabulary:
            if listed is not None:
                return counted(listed, (annotation_counts if known else mention_counts)(training, listed))
            device = str(self.scorer.model.device)
            built = build_vocabulary(training, device=device, phrases_by_caption=captions, **settings)
            return Vocabulary(built.entries[: self.config.max_concepts], built.encoder)

        def make(_checkpoints: Path) -> Products:
            text = build().to_json() if self.space.processes.is_main else ""
            return Products({VOCABULARY: text}, facts={"origin": origin})

        texts = [(sample.name, sample.captions, sample.concepts) for sample in self.described]
        options = [known, listed and listed.to_dict(), self.config.max_concepts, settings]
        reading = [self.config.labeller, self.space.records().get("extractor", {}).get("region_words")]
        origin = None if callable(self.config.labeller) else digest(texts, options, reading)
        inputs = [training, captions, options]
        self.space.stage("vocabulary", inputs, make)
        return Vocabulary.load(self.space.folder / VOCABULARY)

    def annotated_vocabulary(self) -> Vocabulary:
        counts = Counter(name for sample in self.described.split("train") for name in sample.concepts or [])
        names = sorted(counts, key=lambda name: (-counts[name], name))[: self.config.max_concepts]
        return listed_vocabulary(names) if names else Vocabulary([])

    def retriever(self, vocabulary: Vocabulary, phrases: Phrases, known: bool, regions: list[str]) -> CelfRetriever:
        if not len(vocabulary):
            raise InputError("The vocabulary is empty, so nothing can be retrieved. Lower --min-images, or edit it.")
        config, backbone, recipe = self.config, self.scorer.model.backbone, self.config.retriever_recipe

        def train(checkpoints: Path) -> tuple[CelfRetriever, Facts]:
            examples = partial(
                examples_of, self.described, self._mentions(vocabulary, phrases, known).shares, vocabulary
            )
            options = {
                **config.values("batch_size", "seed"),
                "checkpoints": checkpoints,
                "lender": self.scorer.localizer,
            }
            model, facts = retriever_training.train_retriever(
                backbone, vocabulary, examples("train"), examples("validation"), recipe, **options
            )
            model.config.region_words = regions
            facts["weak_concepts"] = check_thresholds(model, examples("train"), examples("validation"))
            return model, {**facts, **held_out_results(model, backbone, examples("test"), config.batch_size)}

        inputs = [self._celf_inputs, recipe, vocabulary.to_dict(), phrases, known, regions]
        return self._model(
            CelfRetriever, [*inputs, recipe.dense and self.scorer.localizer.dense_key()], train, recipe.paper.full
        )

    def _mentions(self, offered: Vocabulary, phrases: Phrases, known: bool) -> Mentions:
        """The retriever and the classifier often ask for the same."""
        if (key := digest(offered.to_dict(), phrases, known)) not in self._said:
            self._said[key] = self._matched(offered, phrases, known)
        return self._said[key]

    def _matched(self, offered: Vocabulary, phrases: Phrases, known: bool) -> Mentions:
        if not len(offered) or not len(self.described):
            return Mentions([], [])
        if known:
            shares = annotation_counts(phrases, offered)
        else:
            pairs = zip(self.described, mention_counts(phrases, offered), strict=True)
            shares = [
                {name: max(min(n / len(photo.captions), 1), -1) for name, n in sorted(said.items())}
                for photo, said in pairs
            ]
        things = {entry.name: entry.thing for entry in offered if entry.members and entry.thing and entry.description}
        return Mentions(self.described, shares, known, things)

    @torch.no_grad()
    def classifier(self, labelled: LabelledData, offered: Vocabulary, phrases: Phrases, known: bool) -> ChiliClassifier:
        """`phrases` say what the described photos show, and are annotations if `known`."""
        config, scorer, mentions = self.config, self.scorer, self._mentions(offered, phrases, known)
        mentions = replace(mentions.with_answers(config.answers, self.answered), unseen=self.unseen)
        concepts, class_names = usable_concepts(offered.names, labelled.classes, config.keep_class_names, config.drop)
        is_listed = known or config.concepts is not None
        is_users = config.concepts is not None or any(not column.visual for column in config.answers)
        vague = [name for name in concepts if is_vague(name, is_listed or name in mentions.answers)]
        options = ClassifierOptions(
            config.scores,
            config.concepts_per_class,
            config.dense,
            config.keep_weak,
            drop_weak=WEAK in config.drop and WEAK not in offered.names,
            vague=vague,
            places={name: place for name in concepts if (place := place_of(name))},
            seed=config.seed,
            feedback=[replace(column, place="The answers") for column in config.answers if column.visual],
        )

        def train(_checkpoints: Path) -> tuple[ChiliClassifier, Facts]:
            if not scorer.model.config.calibration:
                logger.warning(scorer.model.config.calibration_note)
            model, facts = fit_classifier(scorer, labelled, offered.names, concepts, mentions, options)
            return model, {**facts, "class_names_left_out": class_names, "listed": is_users}

        photos = [data_key(labelled.data, "labels", "unknown_labels", "group", "concepts"), data_key(self.described)]
        inputs = [scorer.model_identity, photos, offered.to_dict(), concepts, mentions.shares, known, is_users, options]
        texts = (
            {ANSWERED: answers_table(config.answers, self.answered or labelled.data.samples[:1])}
            if config.answers
            else {}
        )
        answered = [texts, [sample.content_hash() for sample in self.answered]]
        return self._model(ChiliClassifier, [*inputs, answered], train, texts=texts)
