"""What each function, command, pipeline and tab of the app takes, with nothing cached and then again."""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gradio_client import Client, handle_file
from PIL import Image
from transformers import pipeline

import conceptlens
from benchmarks.common import empty_cache, save_result, seconds_of
from benchmarks.made_photos import SIZES, SMALL, made_photos
from benchmarks.random_backbones import untrained_retriever
from conceptlens.data import Data
from conceptlens.models.fast import photo_seconds
from conceptlens.models.resolving import Models
from modeling_celf import CelfExtractor
from modeling_chili import ChiliClassifier, ChiliModel

CONCEPTS = ["person", "water", "rock", "car", "sky", "rope", "boat", "grass", "helmet", "crowd"]
_FITTED_ON, _FEWEST_TO_LEARN = 100, 20  # photos
Jobs = dict[str, Callable[[], object]]


def _middle(photo: Path) -> np.ndarray:
    with Image.open(photo) as image:
        mask = np.zeros(image.size[::-1], bool)
    mask[len(mask) // 4 : -len(mask) // 4, mask.shape[1] // 4 : -mask.shape[1] // 4] = True
    return mask


@dataclass
class Case:
    """Some photos, with the models in memory and in `models`, a folder of `fit`."""

    folder: Path
    chili: ChiliModel
    classifier: ChiliClassifier
    models: Path
    scratch: Path

    @cached_property
    def photos(self) -> list[Path]:
        return sorted(self.folder.glob("*/*.jpg"))

    @property
    def captions(self) -> list[str]:
        words = [(CONCEPTS[at % 10], CONCEPTS[at // 10 % 10]) for at in range(len(self.photos))]
        return [f"A red {one} near a large {other}." for one, other in words]

    def boxed(self) -> Data:
        """Each photo with a made-up region in its middle."""
        data = conceptlens.read_data(self.folder)
        for sample in data:
            sample.regions = {sample.labels[0]: partial(_middle, sample.source)}
        return data

    def out(self) -> str:
        return tempfile.mkdtemp(dir=self.scratch)


@contextmanager
def functions(case: Case) -> Iterator[Jobs]:
    data, chili, classifier = case.folder, case.chili, case.classifier
    jobs: Jobs = {
        "explain": lambda: conceptlens.explain(data, concepts=CONCEPTS, model=chili),
        "explain, discovering": lambda: conceptlens.explain(data, model=chili),
        "search": lambda: conceptlens.search(data, "water AND NOT boat", model=chili),
        "predict": lambda: conceptlens.predict(data, classifier),
    }
    if len(case.photos) == 1:
        jobs["explain, a classifier"] = lambda: conceptlens.explain(data, classifier=classifier, model=chili)
    if len(case.photos) >= _FEWEST_TO_LEARN:
        answers = case.scratch / "answers.csv"
        rows = [f"{photo},{at % 2}" for at, photo in enumerate(case.photos[:_FEWEST_TO_LEARN])]
        answers.write_text("\n".join(["image,rope", *rows]), encoding="utf-8")
        jobs |= {
            "audit, labels alone": lambda: conceptlens.audit(data, model=chili),
            "audit, a classifier": lambda: conceptlens.audit(data, classifier=classifier, model=chili),
            "review": lambda: conceptlens.review(data, case.out(), concepts=CONCEPTS, model=chili),
            "teach": lambda: conceptlens.teach(data, answers=answers, model=chili),
            "fit, labels alone": lambda: conceptlens.fit(data, case.out(), backbone=chili),
            "evaluate": lambda: conceptlens.evaluate(data, classifier, split="all"),
            "calibrate": lambda: conceptlens.calibrate(case.boxed(), backbone=chili),
        }
    yield jobs


@contextmanager
def commands(case: Case) -> Iterator[Jobs]:
    """Each is its function after a start, which one photo shows."""

    def run(*words: object) -> None:
        command = [sys.executable, "-m", "conceptlens", *map(str, words), "--out", f"{case.out()}/out"]
        subprocess.run(command, check=True, capture_output=True)

    data, backbone = case.folder, ["--model", case.models / "chili"]
    jobs: Jobs = {
        "explain": lambda: run("explain", data, "--concepts", ",".join(CONCEPTS), *backbone),
        "search": lambda: run("search", data, "water", *backbone),
        "predict": lambda: run("predict", data, "--model", case.models / "classifier"),
    }
    yield jobs if len(case.photos) == 1 else {}


@contextmanager
def pipelines(case: Case) -> Iterator[Jobs]:
    """As a saved model runs without our package: in float32, and with no cache."""

    def loaded(task: str, name: str) -> Any:
        return pipeline(task, str(case.models / name), trust_remote_code=True, device=case.chili.device)

    def each(pipe: Any, inputs: list[str], **options: Any) -> None:
        for item in inputs:  # the maps of many large photos would fill the memory
            pipe(item, **options)

    photos = list(map(str, case.photos))
    yield {
        "localization": partial(each, loaded("concept-localization", "chili"), photos, concepts=CONCEPTS),
        "classification": partial(each, loaded("concept-classification", "classifier"), photos),
        "retrieval": partial(each, loaded("concept-retrieval", "retriever"), photos),
        "extraction": partial(each, loaded("concept-extraction", "extractor"), case.captions),
    }


@contextmanager
def tabs(case: Case) -> Iterator[Jobs]:
    """Search, Audit and Review serve all the photos, which the app encodes when it starts. The others get a few."""
    if len(case.photos) < _FEWEST_TO_LEARN:
        yield {}
        return
    app = conceptlens.launch_app([case.chili, case.classifier], photos=case.folder)
    client = Client(app.local_url, verbose=False, analytics_enabled=False)

    def ask(name: str, *inputs: object) -> None:
        if error := client.predict(*inputs, api_name=f"/{name}")[1].get("error"):
            raise SystemExit(f"The tab {name} says: {error}")

    uploads, words = [handle_file(photo) for photo in case.photos[:8]], ", ".join(CONCEPTS)
    digests = [hashlib.sha256(photo.read_bytes()).hexdigest() for photo in case.photos[3:8]]
    marks = json.dumps([{"photo": each, "concept": "part", "x": 0.5, "y": 0.5} for each in digests])
    inputs = {
        "locate": [uploads[0], words],
        "classify": [uploads[1]],
        "why": [uploads[2], "", ""],
        "teach": [uploads[3:], marks],
        "search": ["water AND NOT boat"],
        "audit": [words],
        "review": [words],
        "extract": [case.captions[0]],
        "cmnist": [0],
        "scs": [words, "people, sea, boulder"],
    }
    try:
        yield {name: partial(ask, name, *given) for name, given in inputs.items()}
    finally:
        app.close(verbose=False)


KINDS = {kind.__name__: kind for kind in (functions, commands, pipelines, tabs)}


def _timed(kind: str, case: Case, only: list[str]) -> Iterator[tuple[str, list[float]]]:
    with KINDS[kind](case) as jobs:
        for name in (name for name in jobs if not only or name in only):
            # The app keeps the cache that it started with.
            with nullcontext() if kind == "tabs" else empty_cache():
                yield name, [seconds_of(jobs[name]) for _ in range(1 if kind == "pipelines" else 2)]


def _saved_models(chili: ChiliModel, labelled: Path, folder: Path) -> ChiliClassifier:
    """CELF's two are untrained, which changes no time. Afterwards this process holds the converted encoders."""
    conceptlens.explain(next(labelled.glob("*/*.jpg")), concepts=CONCEPTS, model=chili)
    conceptlens.fit(labelled, folder, backbone=chili)
    chili.save_pretrained(folder / "chili")
    CelfExtractor.from_backbone(chili.backbone).save_pretrained(folder / "extractor")
    retriever = untrained_retriever(chili.backbone, CONCEPTS)
    retriever.save_pretrained(folder / "retriever")
    return Models(folder / "classifier").load(ChiliClassifier)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/bar"), help="labelled photos to cut from")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--backbone")
    parser.add_argument("--small", type=int, nargs="*", default=[1, 100], help="counts of 500-pixel photos")
    parser.add_argument("--large", type=int, nargs="*", default=[1, 100], help="counts of 12-megapixel photos")
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    parser.add_argument("--only", nargs="*", default=[], help="the names of some rows")
    args = parser.parse_args()
    chili, seconds = conceptlens.load_chili(args.backbone), dict[str, dict[str, list[float]]]()
    with torch.no_grad():
        plain = conceptlens.load_chili(chili, dtype="float32").backbone
        plain_photo = min(photo_seconds(plain) for _ in range(3))
    with tempfile.TemporaryDirectory() as scratch, empty_cache():
        models = Path(scratch, "models")
        others = made_photos(args.data, args.work, SMALL, _FITTED_ON, first=10**6)
        classifier = _saved_models(chili, others, models)
        for (size, sides), counts in zip(SIZES.items(), (args.small, args.large), strict=True):
            for count in counts:
                case = Case(made_photos(args.data, args.work, sides, count), chili, classifier, models, Path(scratch))
                for kind in args.kinds:
                    for name, taken in _timed(kind, case, args.only):
                        seconds.setdefault(f"{kind}: {name}", {})[f"{count:,} of {size}"] = taken
                        print("Timed", kind, name, count, size, taken, flush=True)
    device = chili.device.type
    about = {"backbone": Path(chili.config.backbone_id).name, "precision": str(chili.backbone.precision)}
    about["device"] = torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} threads"
    save_result(f"interfaces_{device}", {**about, "float32_photo_seconds": round(plain_photo, 4), "seconds": seconds})


if __name__ == "__main__":
    main()
