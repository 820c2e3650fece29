"""The vocabulary and its file, which users edit by hand."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conceptlens.celf.labelling.things import thing_and_description
from conceptlens.celf.vocabulary.meaning import DEFAULT_ENCODER, PhraseSemantics
from conceptlens.data.text import read_json, tidy
from conceptlens.messages import InputError, MissingFileError
from modeling_celf.words import without_negation
from modeling_common.limits import check_concept_count
from modeling_common.staging import write_file

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_STORED = ["name", "members", "images", "absent_images", "parent"]


@dataclass
class Entry:
    """`members` gives each phrase's number of images. `absent_images` are those whose captions negate the concept."""

    name: str
    members: dict[str, int] = field(default_factory=dict)
    images: int = 0
    absent_images: int = 0
    parent: str | None = None
    # These two follow from the name and are not stored, so they hold after it is edited.
    thing: str | None = field(init=False)
    description: str | None = field(init=False)

    def __post_init__(self) -> None:
        self.thing, self.description = thing_and_description(self.name)


def _fields(item: dict[str, Any], known: list[str]) -> dict[str, Any]:
    """Keys in any letter case. Others, such as a note, are ignored, unless they look like a typing mistake."""
    fields = {key.strip().lower(): value for key, value in item.items()}
    for key in fields.keys() - known:
        if meant := get_close_matches(key, [name for name in known if name not in fields], 1, 0.8):
            raise InputError(f'"{key}" is unknown; write "{meant[0]}"')
    return fields


def _count(value: Any) -> int:
    text = str(value or 0).strip()
    if not re.fullmatch(r"\d+(\.0*)?", text):
        raise InputError(f"{value!r} is not a number of images")
    return int(float(text))


def _entry(item: Any) -> Entry:
    item = _fields(item, _STORED) if isinstance(item, dict) else {"name": item}
    if not isinstance(item.get("name"), str) or not item["name"].strip():
        raise InputError('it needs a name, as in {"name": "red crown", "members": ["red cap"]}')
    members, parent = item.get("members") or {}, item.get("parent") or ""
    if not isinstance(members, list | dict) or not all(isinstance(member, str) for member in members):
        raise InputError("its members must be a list of phrases")
    if not isinstance(parent, str):
        raise InputError("its parent must be another entry's name, or null")
    counts = dict.fromkeys(members, 0) if isinstance(members, list) else members
    return Entry(
        tidy(item["name"]),
        {tidy(member): _count(count) for member, count in counts.items() if member.strip()},
        _count(item.get("images")),
        _count(item.get("absent_images")),
        tidy(parent) or None,
    )


class Vocabulary:
    """Named concepts, commonest first. Make one with `load`, `from_dict` or `build_vocabulary`.

    >>> vocabulary = conceptlens.Vocabulary.load("birds/vocabulary.json")
    >>> vocabulary.assign(["crown of red", "no long tail"])
    [('red crown', True), ('long tail', False)]
    """

    def __init__(self, entries: Iterable[Entry], encoder: str = DEFAULT_ENCODER) -> None:
        self.entries = list(entries)
        self.encoder = encoder
        self._names: dict[str, str] = {}
        check_concept_count(len(self), "The vocabulary")
        if twice := next((name for name, count in Counter(self.names).items() if count > 1), None):
            raise InputError(f"Two entries are named '{twice}'. Rename one, or join their members.")
        for entry in self:
            for phrase in (entry.name, *entry.members):
                if (owner := self._names.setdefault(" ".join(phrase.lower().split()), entry.name)) != entry.name:
                    raise InputError(f"'{phrase}' belongs to both '{owner}' and '{entry.name}'. Keep it in one.")

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} entries: {', '.join(self.names[:5])}{', ...' if len(self) > 5 else ''})"

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self]

    def to_frame(self) -> "pd.DataFrame":
        """One row for each entry."""
        import pandas as pd

        return pd.DataFrame([asdict(entry) for entry in self], columns=list(Entry.__dataclass_fields__))

    def look_up(self, phrase: str) -> tuple[str | None, bool]:
        """The entry that lists `phrase`, and whether the phrase says it is present. Needs no model."""
        if name := self._names.get(" ".join(phrase.lower().split())):
            return name, True
        concept, negated = without_negation(phrase)
        return self._names.get(concept), not negated

    def assign(
        self, phrases: Iterable[str], threshold: float = 0.8, device: str = "cpu"
    ) -> list[tuple[str | None, bool]]:
        """`look_up`, and for a new phrase the entry of the nearest member that does not contradict it.

        `phrases` are a list, `threshold` is the least cosine to that member, and `device` is the encoder's.
        """
        if isinstance(phrases, str):
            raise InputError(f"phrases must be a list, as in [{phrases!r}].")
        phrases = list(phrases)
        found = [self.look_up(phrase) for phrase in phrases]
        concepts = [without_negation(phrase)[0] for phrase in phrases]
        new = sorted({concept for concept, (name, _) in zip(concepts, found, strict=True) if concept and not name})
        nearest: dict[str, str] = {}
        if new and self.entries:
            semantics, known = PhraseSemantics(self.encoder, device), list(self._names)
            vectors = semantics.embed(known)
            pairs = []
            for phrase, vector in zip(new, semantics.embed(new), strict=True):
                cosines = vectors @ vector
                pairs += [(phrase, known[i]) for i in (-cosines).argsort()[:5] if cosines[i] >= threshold]
            allowed = semantics.compatible(pairs)
            nearest = {phrase: self._names[member] for phrase, member in reversed(pairs) if (phrase, member) in allowed}
        return [(name or nearest.get(c), present) for c, (name, present) in zip(concepts, found, strict=True)]

    def to_dict(self) -> dict[str, Any]:
        """The content of `vocabulary.json`."""
        entries = [{key: value for key, value in asdict(entry).items() if key in _STORED} for entry in self]
        return {"format_version": FORMAT_VERSION, "encoder": self.encoder, "entries": entries}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n"

    def save(self, path: str | Path) -> None:
        """Write it to `path` as JSON, which may be edited by hand."""
        write_file(Path(path), self.to_json())

    @classmethod
    def from_dict(cls, document: Any) -> "Vocabulary":
        """`document` is as `to_dict` gives it, or a list of entries or names."""
        known = ["format_version", "encoder", "entries"]
        document = _fields(document, known) if isinstance(document, dict) else {"entries": document}
        if not isinstance(document.get("entries"), list):
            raise InputError('It has no list of "entries". Start from a file that `conceptlens extract` wrote.')
        if document.get("format_version") not in (None, FORMAT_VERSION, str(FORMAT_VERSION)):
            raise InputError(f"Its format version is {document['format_version']}. Upgrade conceptlens.")
        entries = []
        for number, item in enumerate(document["entries"], 1):
            try:
                entries.append(_entry(item))
            except ValueError as error:
                raise InputError(f"Entry {number}: {error}.") from error
        return cls(entries, str(document.get("encoder") or DEFAULT_ENCODER).strip())

    @classmethod
    def load(cls, path: str | Path) -> "Vocabulary":
        """Read the JSON file at `path`."""
        if not Path(path).is_file():
            raise MissingFileError(f"The vocabulary '{path}' does not exist. Check the path.")
        document = read_json(Path(path))
        try:
            return cls.from_dict(document)
        except ValueError as error:
            raise InputError(f"'{path}' is not a valid vocabulary. {error}") from error
