"""CELF's concept extractor (section 5.1 of the paper)."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch
from transformers.utils import cached_file

from modeling_celf.alignment import as_said, locate_all, spans_of
from modeling_celf.configuration_extractor import CelfExtractorConfig
from modeling_celf.denials import Stances
from modeling_celf.low_rank import LowRankUpdates
from modeling_celf.phrase_labeller import PhraseLabeller
from modeling_celf.windows import WindowCutter, word_attention
from modeling_celf.word_graph import PhraseStatistics, group_words, is_content, is_idle, word_graph
from modeling_celf.words import Phrase, Word, caption_words, with_plurals
from modeling_common.backbone import Backbone
from modeling_common.errors import InputError, ResourceError
from modeling_common.limits import check_concept_count
from modeling_common.modeling_base import ConceptModel
from modeling_common.private_text import LANGUAGE_FILE

if TYPE_CHECKING:
    import networkx as nx

_LEXICON_CREDIT = (
    "The lexicon derives from Eric Brill's tagger (copyright 1993 MIT and the University of Pennsylvania, MIT licence) "
    "and Gimpel et al.'s Twitter part-of-speech data (CC BY 3.0), as distributed with TextBlob."
)


@dataclass
class ScoredCaption:
    """A caption's words with their scores between 0 and 1."""

    words: list[Word]
    scores: list[float]
    # For a word's position: its window's mutual attention, scaled to a peak of 1, and its row in that.
    links: dict[int, tuple[torch.Tensor, int]] = field(default_factory=dict)

    def score_of(self, phrase: Phrase, region_words: frozenset[str]) -> float:
        return fmean([self.scores[i] for i in phrase.words if is_content(self.words[i], region_words)] or [0.0])

    def attention(self, first: int, second: int) -> float:
        (window, row), (other, column) = self.links.get(first, (None, 0)), self.links.get(second, (None, 0))
        return float(window[row, column]) if window is not None and window is other else 0.0


class CelfExtractor(ConceptModel):
    """Scores words by the attention they receive in the tuned text encoder, and groups the high ones into concepts.

    >>> CelfExtractor.from_pretrained("birds/extractor").extract(["Its crown is red."])[0][0]["concept"]
    'red crown'
    """

    config_class = CelfExtractorConfig

    def _build(self) -> None:
        self.updates = LowRankUpdates(list(self.config.lora_targets), self.config.lora_rank, self.config.text_width)
        self.lexicon: dict[str, str] = {}
        self.statistics = PhraseStatistics()
        self.word_use: dict[str, list[int]] = {}

    @classmethod
    def _geometry(cls, backbone: Backbone) -> dict[str, Any]:
        return {"text_width": backbone.text_width}

    def _save_extras(self, folder: Path) -> None:
        document = {"credit": _LEXICON_CREDIT, "statistics": asdict(self.statistics), "lexicon": self.lexicon}
        document["word_use"] = self.word_use
        (folder / LANGUAGE_FILE).write_text(json.dumps(document, sort_keys=True), encoding="utf-8")

    def _load_extras(self, source: str | os.PathLike, hub: dict[str, Any]) -> None:
        try:
            document = json.loads(Path(cached_file(str(source), LANGUAGE_FILE, **hub)).read_bytes())
            self.lexicon, self.statistics = document["lexicon"], PhraseStatistics(**document["statistics"])
            self.word_use = document.get("word_use", {})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ResourceError(
                f"'{source}' lacks a whole {LANGUAGE_FILE}. Restore it, or fit the model again."
            ) from error

    @cached_property
    def cutter(self) -> WindowCutter:
        return WindowCutter(self.backbone)

    @torch.no_grad()
    def forward(self, captions: Sequence[str], batch_size: int = 16) -> list[ScoredCaption]:
        """Score every word. A caption longer than the text encoder's window is read in several windows."""
        if isinstance(captions, str) or not all(isinstance(caption, str) for caption in captions):
            raise InputError('captions must be a list of strings, as in ["A red bird."].')
        results = [ScoredCaption(words := caption_words(caption), [0.0] * len(words)) for caption in captions]
        jobs = [(result, window) for result in results for window in self.cutter(result.words)]
        with self.updates.applied_to(self.backbone):
            for start in range(0, len(jobs), batch_size):
                batch = jobs[start : start + batch_size]
                attentions, _ = word_attention(self.backbone, [window for _, window in batch])
                for (result, window), attention in zip(batch, attentions, strict=True):
                    mutual = attention.mutual.fill_diagonal_(0).cpu()
                    mutual /= mutual.max() + 1e-9
                    for row, score in enumerate(attention.standardised().tolist()):
                        if (position := window.positions[row]) >= 0:
                            result.scores[position], result.links[position] = score, (mutual, row)
        return results

    def graph(self, caption: ScoredCaption, threshold: float, taken: frozenset[int] = frozenset()) -> "nx.Graph":
        """The graph of the words that reach the threshold, stop words and region words apart."""
        region_words = with_plurals(self.config.region_words)
        selected = [
            position
            for position, word in enumerate(caption.words)
            if caption.scores[position] >= threshold and position not in taken and is_content(word, region_words)
        ]
        return word_graph(caption.words, selected, self.statistics, caption.attention)

    def concepts(
        self, caption: ScoredCaption, pseudo_labels: Sequence[str] | None = None, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """Pseudo-labels that the scores bear out, and new groups of the remaining words.

        `pseudo_labels=None` asks the default labeller; an empty list leaves everything to the scores, if trained.
        """
        label_threshold = self.config.label_threshold if threshold is None else threshold
        threshold = self.config.threshold if threshold is None else threshold
        if not 0 <= threshold <= 1:
            raise InputError(f"threshold must lie between 0 and 1, not {threshold}.")
        if isinstance(pseudo_labels, str):
            raise InputError(f"pseudo_labels must be a list of phrases, as in [{pseudo_labels!r}].")
        check_concept_count(0 if pseudo_labels is None else len(pseudo_labels), "pseudo_labels")
        if self.config.training_skipped and not pseudo_labels:
            pseudo_labels = None
        words, region_words = caption.words, with_plurals(self.config.region_words)
        if pseudo_labels is None:
            seeds = PhraseLabeller(self.lexicon, self.config.region_words).phrases(words)
        else:
            seeds = locate_all(pseudo_labels, words, region_words, self.lexicon)

        stances = Stances(words, self.lexicon)
        idle = {at for at, word in enumerate(words) if is_idle(word.text, stances.tags[at], self.word_use)}
        taken = frozenset(position for phrase in seeds for position in phrase.words) | stances.cues | idle
        # The default labeller has weighed every word, so overruling it takes more than filling a chat model's gaps.
        bar = max(threshold, self.config.new_word_threshold) if seeds and pseudo_labels is None else threshold
        groups = (as_said(group, stances) for group in group_words(words, self.graph(caption, bar, taken)))
        phrases = [seed for seed in seeds if caption.score_of(seed, region_words) >= label_threshold]
        phrases += filter(None, groups)
        found: dict[str, dict[str, Any]] = {}
        for phrase in sorted(phrases, key=lambda phrase: min(phrase.words)):
            concept = found.setdefault(
                phrase.text, {"concept": phrase.text, "score": caption.score_of(phrase, region_words), "spans": []}
            )
            concept["spans"] += [span for span in spans_of(phrase, words) if span not in concept["spans"]]
        return [concept for text, concept in found.items() if text not in self.config.ungrounded_phrases]

    def extract(
        self, captions: Sequence[str], pseudo_labels: Sequence[Sequence[str] | None] | None = None, batch_size: int = 16
    ) -> list[list[dict[str, Any]]]:
        """For each caption its concepts, each with `concept`, `score` and `spans`."""
        labels = [None] * len(captions) if pseudo_labels is None else pseudo_labels
        if len(labels) != len(captions):
            raise InputError(f"There are {len(captions)} captions and {len(labels)} pseudo-label lists. Give one each.")
        return [self.concepts(scored, given) for scored, given in zip(self(captions, batch_size), labels, strict=True)]
