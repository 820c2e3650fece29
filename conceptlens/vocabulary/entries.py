"""The vocabulary and its file, which users edit by hand."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from conceptlens.data.text import read_text
from conceptlens.output import staged
from conceptlens.vocabulary.meaning import DEFAULT_ENCODER, Meaning
from modeling_celf.words import without_negation

FORMAT_VERSION = 1


@dataclass
class Entry:
    """`members` gives each phrase's number of images. `absent_images` are those whose captions negate the concept."""

    name: str
    members: dict[str, int] = field(default_factory=dict)
    images: int = 0
    absent_images: int = 0
    parent: str | None = None


def _entry(item: Any) -> Entry:
    item = {"name": item} if isinstance(item, str) else item
    if not isinstance(item, dict) or not isinstance(item.get("name"), str) or not item["name"].strip():
        raise ValueError('it needs a name, as in {"name": "red crown", "members": ["red cap"]}')
    members = item.get("members") or {}
    if not isinstance(members, list | dict) or not all(isinstance(member, str) for member in members):
        raise ValueError("its members must be a list of phrases")
    members = dict.fromkeys(members, 0) if isinstance(members, list) else members
    return Entry(item["name"].strip(), members, item.get("images", 0), item.get("absent_images", 0), item.get("parent"))


class Vocabulary:
    """Named concepts, commonest first."""

    def __init__(self, entries: Iterable[Entry], encoder: str = DEFAULT_ENCODER) -> None:
        self.entries = list(entries)
        self.encoder = encoder
        self._names: dict[str, str] = {}
        if len(set(self.names)) < len(self):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise ValueError(f"Two entries are named '{twice}'. Rename one, or join their members.")
        for entry in self:
            for phrase in (entry.name, *entry.members):
                if (owner := self._names.setdefault(" ".join(phrase.lower().split()), entry.name)) != entry.name:
                    raise ValueError(f"'{phrase}' belongs to both '{owner}' and '{entry.name}'. Keep it in one.")

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} entries: {', '.join(self.names[:5])}{', ...' if len(self) > 5 else ''})"

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self]

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([asdict(entry) for entry in self], columns=list(Entry.__dataclass_fields__))

    def look_up(self, phrase: str) -> tuple[str | None, bool]:
        """The entry that lists a phrase, and whether the phrase says it is present. Needs no model."""
        if name := self._names.get(" ".join(phrase.lower().split())):
            return name, True
        concept, negated = without_negation(phrase)
        return self._names.get(concept), not negated

    def assign(
        self, phrases: Iterable[str], threshold: float = 0.8, device: str = "cpu"
    ) -> list[tuple[str | None, bool]]:
        """`look_up`, and for a new phrase the entry of the nearest member that does not contradict it."""
        if isinstance(phrases, str):
            raise ValueError(f"phrases must be a list, as in [{phrases!r}].")
        phrases = list(phrases)
        found = [self.look_up(phrase) for phrase in phrases]
        concepts = [without_negation(phrase)[0] for phrase in phrases]
        new = sorted({concept for concept, (name, _) in zip(concepts, found, strict=True) if concept and not name})
        nearest: dict[str, str] = {}
        if new and self.entries:
            meaning, known = Meaning(self.encoder, device), list(self._names)
            vectors = meaning.embed(known)
            pairs = []
            for phrase, vector in zip(new, meaning.embed(new), strict=True):
                cosines = vectors @ vector
                pairs += [(phrase, known[i]) for i in (-cosines).argsort()[:5] if cosines[i] >= threshold]
            allowed = meaning.compatible(pairs)
            nearest = {phrase: self._names[member] for phrase, member in reversed(pairs) if (phrase, member) in allowed}
        return [(name or nearest.get(c), present) for c, (name, present) in zip(concepts, found, strict=True)]

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "encoder": self.encoder, "entries": [asdict(entry) for entry in self]}

    def save(self, path: str | Path) -> None:
        path = Path(path)
        text = json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n"
        with staged(path.parent) as folder:
            (folder / path.name).write_text(text, encoding="utf-8", errors="replace")

    @classmethod
    def from_dict(cls, document: Any) -> "Vocabulary":
        if not isinstance(document, dict) or not isinstance(document.get("entries"), list):
            raise ValueError('It has no list of "entries". Start from a file that `conceptlens extract` wrote.')
        if document.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise ValueError(f"Its format version is {document['format_version']}. Upgrade conceptlens.")
        entries = []
        for number, item in enumerate(document["entries"], 1):
            try:
                entries.append(_entry(item))
            except ValueError as error:
                raise ValueError(f"Entry {number}: {error}.") from error
        return cls(entries, document.get("encoder", DEFAULT_ENCODER))

    @classmethod
    def load(cls, path: str | Path) -> "Vocabulary":
        try:
            return cls.from_dict(json.loads(read_text(Path(path))))
        except json.JSONDecodeError as error:
            raise ValueError(f"'{path}', line {error.lineno}: {error.msg}. Check its commas and quotes.") from error
        except ValueError as error:
            raise ValueError(f"'{path}' is not a valid vocabulary. {error}") from error
