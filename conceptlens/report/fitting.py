"""The report of `fit`."""

from collections.abc import Sequence
from typing import Any

from conceptlens.data import Data
from conceptlens.fitting.results import Retrieved
from conceptlens.report.drawing import data_uri, overlay, thumbnail
from conceptlens.report.pages import render
from conceptlens.report.plots import vocabulary_map, word_graph_image
from conceptlens.vocabulary import Vocabulary
from modeling_celf import CelfExtractor
from modeling_common.images import ImagePreparation

_CAPTIONS, _GRAPHS, _LONGEST_CAPTION, _TABLE_ROWS = 8, 3, 1000, 150


def _captions(data: Data, extractor: CelfExtractor) -> list[dict[str, Any]]:
    texts = [c.text for s in data.split("test") for c in s.captions[:1] if 0 < len(c.text) <= _LONGEST_CAPTION]
    texts = texts[:: max(len(texts) // _CAPTIONS, 1)][:_CAPTIONS]
    shown = []
    for number, (text, scored) in enumerate(zip(texts, extractor(texts), strict=True)):
        concepts, graph = extractor.concepts(scored), extractor.graph(scored, extractor.config.threshold)
        ends = [0, *(word.end for word in scored.words)]
        picture = None
        if number < _GRAPHS and len(graph):
            groups = {
                node: index
                for index, concept in enumerate(concepts)
                for node in graph
                if any(start <= scored.words[node].start < end for start, end in concept["spans"])
            }
            picture = data_uri(
                word_graph_image(graph, {node: scored.words[node].text for node in graph}, groups), "PNG"
            )
        words = [
            {"before": text[end : word.start], "text": text[word.start : word.end], "score": score}
            for end, word, score in zip(ends, scored.words, scored.scores, strict=False)
        ]
        shown.append({"words": words, "concepts": [concept["concept"] for concept in concepts], "graph": picture})
    return shown


def _photo(retrieved: Retrieved) -> dict[str, Any]:
    image = thumbnail(retrieved.sample.open())
    lay_over = ImagePreparation(0, (), ()).lay_over  # the retriever sees the whole photo
    cards = [
        {
            "name": name,
            "score": score,
            "present": present,
            "picture": data_uri(overlay(image, lay_over(grid, *image.size)[0])),
        }
        for name, score, present, grid in retrieved.concepts
    ]
    caption = next((caption.text for caption in retrieved.sample.captions), "")
    return {"name": retrieved.sample.name, "caption": caption, "picture": data_uri(image), "cards": cards}


def render_fit(
    data: Data,
    metrics: dict[str, Any],
    extractor: CelfExtractor | None,
    vocabulary: Vocabulary | None,
    retrieved: Sequence[Retrieved],
) -> str:
    drawn = vocabulary_map(vocabulary) if vocabulary else None
    return render(
        "fit.html",
        title=data.name,
        metrics=metrics,
        skipped=metrics["skipped"],
        threshold=extractor.config.threshold if extractor else None,
        captions=_captions(data, extractor) if extractor else [],
        entries=vocabulary.entries[:_TABLE_ROWS] if vocabulary else [],
        entry_count=len(vocabulary or ()),
        vocabulary_map=drawn and data_uri(drawn, "PNG"),
        test=metrics.get("retriever", {}).get("test"),
        photos=[_photo(photo) for photo in retrieved],
    )
