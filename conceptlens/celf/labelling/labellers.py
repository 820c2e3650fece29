"""Labellers whose phrases come from outside the caption, and so must be checked against it."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from conceptlens.celf.labelling.triplets import parse_triplets, triplet_prompt
from conceptlens.english import english_lexicon
from conceptlens.messages import ResourceError
from conceptlens.models.chat import Chat, without_thoughts
from conceptlens.storage.cache import cache_folder
from modeling_celf.alignment import locate_all
from modeling_celf.words import split_words


def _supported(caption: str, phrases: Iterable[str], counts: Counter[str]) -> list[str]:
    given = list(phrases)
    located = locate_all(given, split_words(caption), lexicon=english_lexicon())
    counts["unsupported_phrases"] += len(given) - len(located)
    return list(dict.fromkeys(phrase.text for phrase in located))


class GivenLabels:
    """Labels that the user already has, by caption. `counts` tells how many the captions did not support."""

    def __init__(self, labels: Mapping[str, Iterable[str]]) -> None:
        self.labels = labels
        self.counts: Counter[str] = Counter()

    def __call__(self, captions: Sequence[str]) -> list[list[str]]:
        return [_supported(caption, self.labels.get(caption, ()), self.counts) for caption in captions]


class ChatLabeller:
    """Asks a chat model for triplets. `counts` has the empty, malformed and "None" answers, and unsupported phrases.

    Args:
        chat: Any function from messages to an answer. Where it has a `name`, each answer is stored under that.
        cache: The folder of the stored answers, by default our cache.

    >>> conceptlens.extract("captions.csv", labeller=conceptlens.ChatLabeller(my_chat))
    """

    def __init__(self, chat: Chat, cache: str | Path | None = None) -> None:
        self.chat = chat
        self.name: str | None = getattr(chat, "name", None)
        self.path = Path(cache or cache_folder()) / "answers.sqlite"
        self.counts: Counter[str] = Counter()

    def _answer(self, caption: str, store: sqlite3.Connection) -> str:
        messages = triplet_prompt(caption)
        key = hashlib.sha256(json.dumps([self.name, messages]).encode()).hexdigest()
        stored = store.execute("SELECT answer FROM answers WHERE key = ?", (key,)).fetchone()
        if stored and (answer := without_thoughts(json.loads(stored[0]))):
            return answer
        if answer := without_thoughts(self.chat(messages)):  # an empty one is worth asking for again
            store.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", (key, json.dumps(answer)))
        return answer

    def _label(self, caption: str, store: sqlite3.Connection) -> list[str]:
        if not caption.strip():
            return []
        if not (answer := self._answer(caption, store)):
            self.counts["empty_answers"] += 1
            return []
        phrases = parse_triplets(answer)
        self.counts["malformed_answers" if phrases is None else "parsed_answers" if phrases else "none_answers"] += 1
        return _supported(caption, phrases or [], self.counts)

    def __call__(self, captions: Sequence[str]) -> list[list[str]]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            try:
                return self._labels(captions)
            except sqlite3.DatabaseError as error:
                if type(error) is not sqlite3.DatabaseError:  # its subclasses mean a lock or a full disk, not damage
                    raise
                self.path.unlink(missing_ok=True)
                return self._labels(captions)
        except sqlite3.Error as error:
            raise ResourceError(
                f"Cannot use the answer cache '{self.path}' ({error}). Free space, or delete it."
            ) from error

    def _labels(self, captions: Sequence[str]) -> list[list[str]]:
        with closing(sqlite3.connect(self.path if self.name else "", timeout=60, isolation_level=None)) as store:
            store.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, answer TEXT)")
            return [self._label(caption, store) for caption in captions]
