"""What a concept stands on: the backbone's word for it, examples that were checked, or a pattern with no word."""

from typing import Any

from modeling_localizer.concept_parser import ParsedConcepts, modifiers
from modeling_localizer.configuration_localizer import LocalizerConfig

ZERO_SHOT, LEARNT, VISUAL = "zero-shot", "learnt", "visual"


def footing(kind: str, accuracy: float | None = None) -> dict[str, Any]:
    """As every output gives it. The accuracy is balanced, and None where nothing could be held out."""
    return {"footing": kind, "held_out_accuracy": accuracy}


def footings(concepts: ParsedConcepts, config: LocalizerConfig) -> list[dict[str, Any]]:
    """A concept is learnt if it is a taught name. What is said of a taught thing rests on the backbone."""
    found = []
    for text, parse in zip(concepts.names, concepts.parses, strict=True):
        name = concepts.taught.get(parse.phrases[0].thing)
        if name is not None and modifiers(text, name) == []:
            found.append(footing(LEARNT, (config.taught_accuracy or {}).get(name)))
        else:
            found.append(footing(ZERO_SHOT))
    return found
