"""Discovery and search without a concept list: what they find, how fast, and what the cache costs."""

import argparse
import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from benchmarks.common import median_seconds, save_result
from conceptlens import cache_info, explain, load_chili, read_data, search
from conceptlens.data import Sample
from conceptlens.encoding import PhotoIndex, PhotoPass, Scorer
from conceptlens.encoding.compression import Compressor
from conceptlens.localization.discovery import discover
from conceptlens.storage.cache import DEFAULT_CAP_GB
from conceptlens.storage.workspace import workspace

# Model-written: the words that name each land use, or its main object.
_HOMES = "house|residential area|suburb"
NAMES = {
    "agricultural": "farmland|farm|field|crops?|orchard|plowed field",
    "airplane": "airplane|airliner|jet",
    "baseballdiamond": "baseball field",
    "beach": "beach",
    "buildings": "buildings?|roof|rooftop",
    "chaparral": "shrubs|bush|scrubland|desert",
    "denseresidential": _HOMES,
    "forest": "forest|woodland|trees?|treetops",
    "freeway": "highway|freeway",
    "golfcourse": "golf course|golf green",
    "harbor": "harbor|marina|boat|yacht",
    "intersection": "intersection",
    "mediumresidential": _HOMES,
    "mobilehomepark": "trailer park|mobile home",
    "overpass": "overpass|highway interchange",
    "parkinglot": "parking lot|parked cars",
    "river": "river",
    "runway": "runway|airfield",
    "sparseresidential": _HOMES,
    "storagetanks": "storage tank",
    "tenniscourt": "tennis court",
}
QUERIES = {"water AND NOT boat": {"river", "beach"}, "runway AND NOT airplane": {"runway"}}


@contextmanager
def _indexed(scorer: Scorer, samples: Sequence[Sample]) -> Iterator[PhotoIndex]:
    with workspace(None, "index") as space:
        yield PhotoIndex(scorer, samples, PhotoPass(), space.journal)


def aerial(data: Path, scorer: Scorer) -> dict[str, Any]:
    """The product gets the bare photos. A photo is right for a query if its land use is."""
    labelled = read_data(data / "aerial" / "photos.jsonl")
    uses = {str(sample.source): re.sub("[^a-z]", "", sample.labels[0].lower()) for sample in labelled}
    with _indexed(scorer, read_data(list(uses))) as index:
        words = discover(index)
    missed = [use for use in sorted(set(uses.values())) if not any(re.fullmatch(NAMES[use], word) for word in words)]
    figures: dict[str, Any] = {"discovered": words, "land_uses_named": len(NAMES) - len(missed), "missed": missed}
    for query, right in QUERIES.items():
        found = [uses[name] for name in search(list(uses), query, top=10, model=scorer.model).image]
        figures[query] = {"right_of_10": sum(use in right for use in found), "land_uses": found}
    return figures


def compression(data: Path, scorer: Scorer) -> dict[str, Any]:
    """How far search's probabilities lie from those of `explain`, on COCO's val photos."""
    photos = read_data(data / "coco").split("validation")
    names = sorted({name for sample in photos for name in sample.concepts or ()})
    names += [f"{colour} {name}" for colour in ("red", "blue", "white") for name in ("shirt", "car", "bus", "plate")]
    with _indexed(scorer, photos) as index:
        searched = index.presence(scorer.parsed(names)).numpy()
    explained = explain(photos, concepts=names, model=scorer.model, method="refined").scores.probability
    gaps = np.abs(searched - explained.to_numpy().reshape(searched.shape))
    return {"mean_gap": round(float(gaps.mean()), 4), "largest_gap": round(float(gaps.max()), 3)}


def cost(data: Path, scorer: Scorer, count: int = 10_000) -> dict[str, Any]:
    """In an empty cache. The many photos are distinct files that borrow the features of a few, to spare an hour."""
    few, compressor = read_data(data / "scenes").samples[:: 150 // 16][:16], Compressor(scorer)
    cap = {"CONCEPTLENS_CACHE_GB": str(DEFAULT_CAP_GB * count / 100_000)}  # as tight as the default is for 100,000
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, cap, CONCEPTLENS_CACHE=f"{folder}/cache"):
        start = time.perf_counter()
        explain([sample.source for sample in few], model=scorer.model)
        figures: dict[str, Any] = {"first_explain_of_16_photos_s": round(time.perf_counter() - start, 1)}
        real, before = Compressor(Scorer(scorer.model)).rows(few, None, keep=True), _cached()
        for number in range(count):
            (path := Path(folder, "photos", str(number // 1000), f"{number}.png")).parent.mkdir(
                parents=True, exist_ok=True
            )
            Image.new("RGB", (8, 8), (number % 256, number // 256, 0)).save(path)
        borrowed = real[torch.arange(count) % len(real)]
        Scorer(scorer.model).encoder.cached(
            compressor.kind, read_data(f"{folder}/photos"), lambda rows: map(torch.clone, borrowed)
        )
        time.sleep(2)  # for the files' dates to settle
        jobs = {
            query: lambda query=query: search(f"{folder}/photos", query, model=scorer.model)
            for query in (*QUERIES, "red car")
        }
        figures["query_s"] = {query: round(seconds, 2) for query, seconds in median_seconds(jobs, 3).items()}
        figures["compressed_100000_photos_gb"] = round((_cached() - before) / count / 1e4, 1)
    return {
        **figures,
        "photos": count,
        "threads": torch.get_num_threads(),
        "whole_encoding_mb": round(scorer.encoder.photo_bytes / 1e6, 2),
    }


def _cached() -> int:
    return cache_info().sizes["features"]


@torch.no_grad()
def main() -> None:
    parts = {part.__name__: part for part in (aerial, compression, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds aerial, coco and scenes")
    args, scorer = parser.parse_args(), Scorer(load_chili())
    for name in args.parts or parts:
        save_result(
            f"exploring_{name}", {"backbone": scorer.model.config.backbone_id, **parts[name](args.data, scorer)}
        )


if __name__ == "__main__":
    main()
