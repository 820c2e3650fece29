"""The extractors that CELF is compared with. Each gives one list of phrases per caption."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from statistics import fmean

import numpy as np
import torch
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from modeling_celf import CelfExtractor
from modeling_celf.modeling_extractor import ScoredCaption
from modeling_celf.phrase_labeller import PhraseLabeller
from modeling_celf.windows import Window
from modeling_celf.word_graph import is_content
from modeling_celf.words import split_words, with_plurals
from modeling_chili import ChiliModel
from modeling_common.backbone import Backbone
from modeling_common.hooks import Hook, hooked

Phrases = list[list[str]]


def named(model: CelfExtractor, scored: Sequence[ScoredCaption], threshold: float | None = None) -> Phrases:
    return [[found["concept"] for found in model.concepts(caption, None, threshold)] for caption in scored]


def clip_sim(model: CelfExtractor, captions: Sequence[str], images: torch.Tensor) -> Phrases:
    """CELF's selection and grouping, with each word scored alone by its cosine with the image."""
    regions, split = with_plurals(model.config.region_words), [split_words(caption) for caption in captions]
    distinct = sorted({word.text for words in split for word in words if is_content(word, regions)})
    vectors = dict(
        zip(distinct, ChiliModel.from_backbone(model.backbone).localizer.embed_prompts(distinct).cpu(), strict=True)
    )
    scored = []
    for words, image in zip(split, images, strict=True):
        cosines = {word.text: float(vectors[word.text] @ image) for word in words if word.text in vectors}
        mean, spread = np.mean(list(cosines.values()) or [0]), np.std(list(cosines.values()) or [0]) + 1e-6
        scores = {text: float(1 / (1 + np.exp((mean - cosine) / spread))) for text, cosine in cosines.items()}
        scored.append(ScoredCaption(words, [scores.get(word.text, 0.0) for word in words]))
    return named(model, scored)


def _token_relevance(backbone: Backbone, window: Window, image: torch.Tensor, layers: int = 8) -> torch.Tensor:
    """Grad-ECLIP: ReLU(Σ layers <gradient at the pooled token, value> · rescaled query-key cosine)."""
    blocks = [layer.self_attn for layer in backbone.model.text_model.encoder.layers[-layers:]]
    seen: dict[tuple[int, str], torch.Tensor] = {}

    def keep(key: tuple[int, str], inputs: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
        seen[key] = inputs if key[1] == "out_proj" else output.requires_grad_()
        return output

    names = ("q_proj", "k_proj", "v_proj", "out_proj")
    hooks: dict[torch.nn.Module, Hook] = {
        getattr(block, name): partial(keep, (index, name)) for index, block in enumerate(blocks) for name in names
    }
    input_ids, lengths = backbone.frame([[token for piece in window.pieces for token in piece]])
    with torch.enable_grad(), hooked(hooks):
        score = backbone.read_text(input_ids, lengths)[1][0] @ image.to(backbone.device)
        gradients = torch.autograd.grad(score, [seen[index, "out_proj"] for index in range(len(blocks))])
    relevance = torch.zeros(input_ids.shape[1])
    for index, gradient in enumerate(gradients):  # a single text is pooled at its last position in both families
        likeness = torch.cosine_similarity(seen[index, "q_proj"][0, -1:], seen[index, "k_proj"][0])
        likeness = (likeness - likeness.min()) / (likeness.max() - likeness.min())
        relevance += (seen[index, "v_proj"][0] @ gradient[0, -1] * likeness).detach().cpu()
    return relevance.relu()[len(backbone.special_tokens[0]) :]


def grad_eclip(
    model: CelfExtractor, labeller: PhraseLabeller, captions: Sequence[str], images: torch.Tensor
) -> Phrases:
    """The phrases above the 35th percentile of relevance. Our labeller stands in for spaCy's noun phrases."""
    results = []
    for caption, image in zip(captions, images, strict=True):
        words, scores = split_words(caption), {}
        for window in model.cutter(words):
            relevance = _token_relevance(model.backbone, window, image)
            sizes = [len(piece) for piece in window.pieces]
            for position, part in zip(window.positions, relevance[: sum(sizes)].split(sizes), strict=True):
                scores[position] = float(part.mean())
        rated = {phrase.text: fmean(scores.get(i, 0) for i in phrase.words) for phrase in labeller.phrases(words)}
        cut = np.percentile(list(rated.values()) or [0], 35)
        results.append([text for text, score in rated.items() if score >= cut])
    return results


def falcon(
    backbone: Backbone, labeller: PhraseLabeller, bank: list[str], images: torch.Tensor, references: Phrases
) -> Phrases:
    """FALCON* without its crops: the five best phrases of the five training captions nearest to the image.

    As in CELF's appendix F.3, only captions that hold all, or else any, of the true concepts may be retrieved.
    """
    cosines = images @ ChiliModel.from_backbone(backbone).localizer.embed_prompts(bank).cpu().T
    phrases, results = labeller(bank), []
    for row, truth in zip(cosines.tolist(), references, strict=True):
        held = [sum(concept in caption.lower() for concept in truth) for caption in bank]
        allowed = [i for i, count in enumerate(held) if count == len(truth)] or [i for i, c in enumerate(held) if c]
        votes: Counter[str] = Counter()
        for rank, index in enumerate(sorted(allowed, key=lambda i: -row[i])[:5]):
            votes.update(dict.fromkeys(phrases[index], 10 - rank))
        results.append([phrase for phrase, _ in votes.most_common(5)])
    return results


def keybert_runs(captions: list[str], region_words: Sequence[str]) -> list[Phrases]:
    """KeyBERT under several settings; the benchmark reports the best."""
    from keybert import KeyBERT

    model, stop_words = KeyBERT("sentence-transformers/all-MiniLM-L12-v2"), [*ENGLISH_STOP_WORDS, *region_words]
    shared = {"keyphrase_ngram_range": (1, 2), "stop_words": [word for word in stop_words if word.isalpha()]}
    documents, words = model.extract_embeddings(captions, **shared)
    runs = (
        model.extract_keywords(
            captions, **shared, top_n=count, use_mmr=varied, doc_embeddings=documents, word_embeddings=words
        )
        for count in (3, 5)
        for varied in (False, True)
    )
    return [[[phrase for phrase, _ in found] for found in run] for run in runs]
