"""What the extractor and the retriever make of a few test rows, for a report."""

from typing import Any

import torch

from conceptlens.celf.training.head_inputs import HeadInputs
from conceptlens.data import Data
from conceptlens.data.pictures import Picture, thumbnail
from modeling_celf import CelfExtractor, CelfRetriever

_CAPTIONS, _LONGEST_CAPTION, _PHOTOS, _CONCEPTS = 8, 1000, 6, 4


def read_captions(data: Data, extractor: CelfExtractor) -> list[dict[str, Any]]:
    """Each has its scored `words`, its `concepts`, and as `graph` the word graph with its nodes' words and concepts."""
    texts = [s.captions[0].text for s in data if s.split == "test" and 0 < len(s.captions[0].text) <= _LONGEST_CAPTION]
    texts, shown = texts[:: max(len(texts) // _CAPTIONS, 1)][:_CAPTIONS], []
    for text, scored in zip(texts, extractor(texts), strict=True):
        concepts, graph = extractor.concepts(scored), extractor.graph(scored, extractor.config.threshold)
        groups = {
            node: index
            for index, concept in enumerate(concepts)
            for node in graph
            if any(start <= scored.words[node].start < end for start, end in concept["spans"])
        }
        words = [
            {"before": text[end : word.start], "text": text[word.start : word.end], "score": score}
            for end, word, score in zip([0, *(w.end for w in scored.words)], scored.words, scored.scores, strict=False)
        ]
        drawn = graph, {node: scored.words[node].text for node in graph}, groups
        shown.append({"words": words, "concepts": [each["concept"] for each in concepts], "graph": graph and drawn})
    return shown


@torch.no_grad()
def retrieved_photos(data: Data, retriever: CelfRetriever, pictures: bool) -> list[dict[str, Any]]:
    test, features, shown = [s for s in data if s.split == "test"], HeadInputs(retriever), []
    for sample in test[:: max(len(test) // _PHOTOS, 1)][:_PHOTOS]:
        output, image = retriever.decide(*features([sample])), thumbnail(sample.preview()) if pictures else None
        lay_over = retriever.config.preparation.lay_over
        cards = [
            {
                "name": retriever.config.concepts[index],
                "score": float(output.scores[0, index]),
                "present": bool(output.present[0, index]),
                "picture": image and Picture(image, lay_over(output.attention[0, index], *image.size)[0]),
            }
            for index in (output.scores[0] + output.present[0]).argsort(descending=True)[:_CONCEPTS]  # present first
        ]
        caption = next((caption.text for caption in sample.captions), "")
        shown.append({"name": sample.shown_name, "caption": caption, "picture": image, "cards": cards})
    return shown
