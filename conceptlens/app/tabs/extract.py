"""Extract: a caption gives its concepts, and the words that say them."""

from typing import Any

import gradio as gr

from conceptlens.app.answers import Answer, answer
from conceptlens.app.inputs import Refusal, read_text
from conceptlens.app.limits import MAX_CAPTION_CHARACTERS
from conceptlens.app.panels import Panel, examples
from conceptlens.celf.labelling.default import default_labeller
from conceptlens.celf.labelling.language import language_remark
from modeling_celf import CelfExtractor
from modeling_celf.alignment import spans_of
from modeling_celf.words import split_words

# Model-written.
_CAPTIONS = {
    "A bird": "This small bird has a red crown and a long, pointed beak. Its belly is white, with no stripes.",
    "A cat": "A tabby cat with green eyes is lying on a wooden table next to a cup of coffee.",
    "A digit": "The image shows a violet digit with a horizontal flip. The background has a stone texture.",
}


def _labelled(caption: str) -> list[dict[str, Any]]:
    words = split_words(caption)
    spans: dict[str, list[list[int]]] = {}
    for phrase in default_labeller().phrases(words):
        spans.setdefault(phrase.text, []).extend(spans_of(phrase, words))
    return [{"concept": concept, "score": None, "spans": places} for concept, places in spans.items()]


def _pieces(caption: str, marks: list[tuple[int, int, Any]]) -> list[tuple[str, Any]]:
    """The whole caption in runs, each with its mark or None. Where marks overlap, the earlier one holds."""
    pieces, done = [], 0
    for start, end, mark in sorted(marks):
        if end > done:
            start = max(start, done)
            pieces += [(caption[done:start], None), (caption[start:end], mark)]
            done = end
    return [*pieces, (caption[done:], None)]


def extract(model: CelfExtractor | None, text: Any, batch_size: int = 16) -> Answer:
    caption = read_text(text)
    if not caption.strip():
        raise Refusal("Type a caption, or click an example.")
    if len(caption) > MAX_CAPTION_CHARACTERS:
        raise Refusal(f"This caption has {len(caption):,} characters, and the limit is {MAX_CAPTION_CHARACTERS:,}.")
    if model is None:
        concepts, scores = _labelled(caption), None
    else:
        [scored] = model([caption], batch_size)
        concepts = model.concepts(scored)
        words = zip(scored.words, scored.scores, strict=True)
        scores = _pieces(caption, [(word.start, word.end, score) for word, score in words if word.is_word])
    marks = [(start, end, number) for number, concept in enumerate(concepts) for start, end in concept["spans"]]
    shown = {"pieces": _pieces(caption, marks), "word_scores": scores, "remark": language_remark([caption])}
    table = [{key: concept[key] for key in ("concept", "score")} for concept in concepts]
    return answer("extract", {"concepts": concepts}, table, **shown)


def add_tab(model: CelfExtractor | None, batch_size: int) -> None:
    def respond(caption: Any) -> Answer:
        return extract(model, caption, batch_size)

    with gr.Tab("Extract", id="extract"), gr.Row():
        with gr.Column(scale=1, min_width=300):
            caption = gr.Textbox(_CAPTIONS["A bird"], label="Caption", info="In English", lines=4)
            button = gr.Button("Extract", variant="primary")
            chosen = examples([[text] for text in _CAPTIONS.values()], [caption], example_labels=list(_CAPTIONS))
        with gr.Column(scale=2, min_width=300):
            panel = Panel("extract", [caption])
    panel.connect(respond, [button.click, caption.submit, chosen], [panel.opened], gpu=model is not None)
