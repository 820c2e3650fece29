"""The stated limits on input. Each lies above what people really bring, and below what would hang a run."""

from collections.abc import Iterable

from modeling_common.errors import InputError

MAX_PIXELS = 400_000_000
MAX_CAPTION_CHARACTERS = 100_000
MAX_CONCEPTS = 100_000
MAX_JSON_DEPTH = 100


def check_caption(caption: str, place: str = "A caption") -> None:
    if len(caption) > MAX_CAPTION_CHARACTERS:
        raise InputError(
            f"{place} has {len(caption):,} characters; the limit is {MAX_CAPTION_CHARACTERS:,}. "
            f"Split it into several captions. It begins {caption[:40]!r}."
        )


def check_concept_count(count: int, place: str = "The concept list") -> None:
    if count > MAX_CONCEPTS:
        raise InputError(f"{place} has {count:,} concepts; the limit is {MAX_CONCEPTS:,}. Keep the ones that matter.")


def checked_concepts(concepts: str | Iterable[str] | None) -> list[str]:
    """A non-empty list of non-empty strings. A bare string is one concept."""
    concepts = [concepts] if isinstance(concepts, str) else [] if concepts is None else list(concepts)
    if not concepts:
        raise InputError('The concept list is empty. Name at least one concept, as in concepts=["beak", "wing"].')
    check_concept_count(len(concepts))
    for index, concept in enumerate(concepts):
        if not isinstance(concept, str) or not concept.strip():
            raise InputError(f"concepts[{index}] is {concept!r}. Every concept must be a non-empty string.")
    return concepts
