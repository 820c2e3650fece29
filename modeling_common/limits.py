"""The stated limits on input. Each lies above what people really bring, and below what would hang a run."""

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
