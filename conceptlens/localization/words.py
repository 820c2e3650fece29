"""The built-in words of this release. A model holds its own copy, with their embeddings."""

from functools import cache
from pathlib import Path

from modeling_localizer.taxonomy import CATEGORY, read_taxonomy


@cache
def built_in_lines() -> tuple[str, ...]:
    lines = Path(__file__).with_name("words.txt").read_text(encoding="utf-8").splitlines()
    return tuple(line for line in lines if line and not line.startswith("#"))


def kind_of(concept: str) -> str | None:
    """Thing, part, material, place or picture; nothing for a concept that discovery could not have named."""
    kinds = read_taxonomy(built_in_lines()).kinds
    kind = kinds.get(concept.lower(), kinds.get(concept))
    return None if kind == CATEGORY else kind
