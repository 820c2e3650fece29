"""Parser of Visual Genome's region graphs and attributes, and the merging of regions into captions."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dataset_scripts.extras import from_extra


class GenomeObject(NamedTuple):
    """An object with its attributes."""

    name: str
    attributes: tuple[str, ...]


class Region(NamedTuple):
    """A described part of an image."""

    id: int
    phrase: str
    objects: tuple[GenomeObject, ...]


class GenomeImage(NamedTuple):
    """An image with its described regions."""

    id: int
    url: str | None
    regions: list[Region]


def read_visual_genome(
    region_graphs: Path, attribute_files: Iterable[Path], image_data: Path | None = None
) -> tuple[list[GenomeImage], int]:
    """The images, each with those regions whose objects have an attribute, and the number of images with none."""
    objects: dict[int, dict[int, GenomeObject]] = {}
    urls = {}
    images, without = [], 0
    path, number = region_graphs, 0
    try:
        for path in attribute_files:
            for number, entry in _entries(path):  # noqa: B007 - the error message names it
                objects.setdefault(entry["image_id"], {}).update(_objects(entry["attributes"]))
                urls[entry["image_id"]] = entry.get("image_url")
        for path in filter(None, [image_data]):  # attributes.json may lack the addresses
            for number, entry in _entries(path):  # noqa: B007
                urls[entry["image_id"]] = entry["url"]
        path = region_graphs
        for number, entry in _entries(path):  # noqa: B007
            known = objects.pop(entry["image_id"], {})
            regions = [region for raw in entry["regions"] if (region := _region(raw, known))]
            if regions:
                images.append(GenomeImage(entry["image_id"], urls.get(entry["image_id"]), regions))
            else:
                without += 1
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"'{path}', entry {number}, is not Visual Genome: {cause}. Download it again.") from error
    return images, without


def dissimilar_groups(
    embeddings: np.ndarray, similarity: float, regions: int, pairs: int, rng: np.random.Generator
) -> list[list[int]]:
    """Up to `pairs` disjoint groups of up to `regions` rows, in which no two have a cosine above `similarity`."""
    unit = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)
    cosines = unit @ unit.T
    left = rng.permutation(len(unit)).tolist()
    groups: list[list[int]] = []
    while left and len(groups) < pairs:
        group: list[int] = []
        for row in left:
            if len(group) < regions and (cosines[row, group] <= similarity).all():
                group.append(row)
        groups.append(group)
        left = [row for row in left if row not in group]
    return groups


def merged_caption(regions: Sequence[Region]) -> str:
    """The descriptions as one sentence each."""
    sentences = (region.phrase[0].upper() + region.phrase[1:] for region in regions)
    return " ".join(sentence if sentence[-1] in ".!?" else f"{sentence}." for sentence in sentences)


def _entries(path: Path) -> Iterator[tuple[int, Any]]:
    """The entries of a JSON list one at a time, since the real files run to gigabytes; or a file's only entry."""
    ijson = from_extra("ijson", "visual-genome", "Reading Visual Genome")
    with path.open("rb") as file:
        head = file.read(256)
        start = 3 if head.startswith(b"\xef\xbb\xbf") else 0
        file.seek(start)
        try:
            yield from enumerate(ijson.items(file, "item" if head[start:].lstrip().startswith(b"[") else ""), 1)
        except (ijson.JSONError, UnicodeDecodeError) as error:
            cause = str(error).splitlines()[0]
            raise ValueError(f"'{path}' is not whole JSON ({cause}). Download it again.") from error


def _objects(entries: list[dict[str, Any]]) -> Iterator[tuple[int, GenomeObject]]:
    for entry in entries:
        words = (" ".join(attribute.lower().split()) for attribute in entry.get("attributes") or ())
        if attributes := tuple(dict.fromkeys(filter(None, words))):
            name = entry.get("name") or next(iter(entry.get("names") or ()), "")
            for object_id in (entry["object_id"], *entry.get("merged_object_ids", ())):
                yield object_id, GenomeObject(name.strip(), attributes)


def _region(entry: dict[str, Any], known: dict[int, GenomeObject]) -> Region | None:
    phrase = " ".join(entry["phrase"].split())
    objects = tuple(dict.fromkeys(known[o["object_id"]] for o in entry["objects"] if o["object_id"] in known))
    return Region(entry["region_id"], phrase, objects) if phrase and objects else None
