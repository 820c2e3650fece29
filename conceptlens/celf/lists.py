"""Concept lists: from the user, or from the vocabulary of the captions."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from conceptlens.celf.labelling.choice import label_all
from conceptlens.celf.labelling.default import default_labeller
from conceptlens.celf.labelling.language import warn_unless_english
from conceptlens.celf.phrases import phrases_by_image
from conceptlens.celf.vocabulary import Entry, Vocabulary, build_vocabulary
from conceptlens.data import Data
from conceptlens.data.cells import filled
from conceptlens.data.lists import list_file, per_class_concepts, read_list
from conceptlens.data.text import read_json, tidy
from conceptlens.data.typed import conjuncts, typed_entries
from conceptlens.messages import InputError, logger
from conceptlens.storage.processes import pick_device
from modeling_celf.words import without_negation
from modeling_common.limits import check_concept_count, checked_concepts

Concepts: TypeAlias = str | os.PathLike[str] | Iterable[str]


def _listed_in(path: Path) -> list[str]:
    if path.suffix.lower() != ".json":
        return read_list(path)
    return per_class_concepts(read_json(path)) or Vocabulary.load(path).names


def read_concepts(concepts: Concepts | Vocabulary) -> list[str]:
    """A list, a comma-separated string, a file with one concept a line, or a vocabulary. Repeats count once."""
    if isinstance(concepts, Vocabulary):
        concepts = concepts.names
    if isinstance(concepts, str | os.PathLike):
        if path := list_file(concepts, "concept"):
            concepts = _listed_in(path)
        else:
            text = os.fspath(concepts)
            concepts = filled(text, ",;\n") if text.lstrip().startswith("[") else filled(typed_entries(text))
            for name in (name for name in concepts if conjuncts(name)[1:]):
                logger.warning("'%s' is read as one concept. If it is several, put commas between them.", name)
        if not concepts:
            raise InputError('The concept list is empty. Name some, as in "beak,wing", or a file with one a line.')
    names = list(dict.fromkeys(map(tidy, checked_concepts(concepts))))
    check_concept_count(len(names))
    return names


def listed_vocabulary(concepts: Concepts | Vocabulary) -> Vocabulary:
    """`read_concepts`, but a vocabulary keeps its members. Of names that differ in letter case, the first stays."""
    if isinstance(concepts, str | os.PathLike) and os.fspath(concepts).lower().endswith(".json"):
        path = Path(concepts).expanduser()
        if not (path.is_file() and per_class_concepts(read_json(path))):
            return Vocabulary.load(path)
    if isinstance(concepts, Vocabulary):
        return concepts
    spelt: dict[str, str] = {}
    return Vocabulary(map(Entry, dict.fromkeys(spelt.setdefault(n.lower(), n) for n in read_concepts(concepts))))


def commonest_concepts(data: Data, count: int, device: str | None = None) -> list[str]:
    """The commonest entries of the vocabulary that the default labeller's phrases form. There may be none."""
    warn_unless_english(data)
    by_caption = label_all(default_labeller(), [caption.text for _, caption in data.captions()])
    phrases = [set(found) for found in phrases_by_image(data, by_caption)]
    images = Counter(phrase for found in phrases for phrase in found if not without_negation(phrase)[1])
    if not images:
        return []
    # Rarer phrases cannot reach the top, and clustering them would take longer than the photos.
    common = set(sorted(images, key=lambda phrase: (-images[phrase], phrase))[: int(2.5 * count)])
    kept, device = [sorted(found & common) for found in phrases], str(pick_device(device))
    return build_vocabulary(kept, min_images=1, device=device, phrases_by_caption=by_caption).names[:count]
