"""Keeping the captions' text out of a model that is pushed. Only the names that its card lists go with it."""

import json
from pathlib import Path
from typing import Any

from modeling_common.lexicon import REGION_WORDS

LANGUAGE_FILE = "language.json"


def _public_language(language: dict[str, Any]) -> dict[str, Any]:
    """Sentences could be rebuilt from counts of words. Those of parts of speech, and of gaps such as "of the", stay."""
    parts_of_speech = {key: counts for key, counts in language.get("word_use", {}).items() if key.isupper()}
    return {**language, "statistics": {"gaps": language["statistics"].get("gaps", {})}, "word_use": parts_of_speech}


def _public_entries(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Without the phrases that were merged into each concept."""
    names = {entry["name"] for entry in entries}
    parents = (entry.get("parent") if entry.get("parent") in names else None for entry in entries)
    return [{**entry, "members": {}, "parent": parent} for entry, parent in zip(entries, parents, strict=True)]


def remove_caption_text(config: dict[str, Any], folder: Path) -> dict[str, bytes]:
    """Change a saved model's `config`, and return the files that go up in place of the folder's."""
    files, dictionary = {}, {}
    if config["model_type"] == "celf-extractor":
        language = _public_language(json.loads((folder / LANGUAGE_FILE).read_bytes()))
        files[LANGUAGE_FILE], dictionary = json.dumps(language, sort_keys=True).encode(), language["lexicon"]
        config["ungrounded_phrases"] = []  # a writer's stock remarks, such as a signature
    if "region_words" in config:  # the captions' one subject may be a person
        config["region_words"] = [word for word in config["region_words"] if word in REGION_WORDS or word in dictionary]
    if config.get("vocabulary"):
        config["vocabulary"]["entries"] = _public_entries(config["vocabulary"]["entries"])
    return files
