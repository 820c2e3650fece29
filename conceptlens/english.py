"""The dictionary behind the shared lexicon, and the lemmas that it gives. A saved extractor has its own copy."""

from functools import cache, lru_cache
from pathlib import Path

from modeling_celf.words import plain_words
from modeling_common import lexicon


@cache
def english_lexicon() -> dict[str, str]:
    """Each word's commonest part of speech."""
    sections = Path(__file__).with_name("english_words.txt").read_text(encoding="utf-8").split("\n[")[1:]
    return {word: tag for tag, words in (section.split("]") for section in sections) for word in words.split()}


@lru_cache(maxsize=2**16)
def lemma(phrase: str) -> str:
    """With its last word in the dictionary form."""
    before, space, last = phrase.rpartition(" ")
    return before + space + lexicon.lemma(last, english_lexicon())


@lru_cache(maxsize=2**14)
def lemma_line(phrase: str) -> str:
    """A phrase's lemmas between spaces, so that `in` finds whole words in any inflection."""
    words = plain_words(phrase.replace("-", " "))
    return f" {' '.join(lemma(word.text) for word in words if word.is_word)} "
