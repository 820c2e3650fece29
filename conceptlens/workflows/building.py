"""Building a data set into a folder that `datasets.load_dataset` opens."""

import inspect
import re
import tempfile
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from conceptlens.messages import InputError, as_our_errors, logger
from modeling_common.staging import staged, sweep

if TYPE_CHECKING:
    from dataset_scripts.base import Builder

BUILDERS = {
    "c-mnist": "dataset_scripts.cmnist.builder:CMnist",
    "visual-genome": "dataset_scripts.visual_genome_builder:VisualGenome",
    "cub": "dataset_scripts.cub_builder:Cub",
    "cub-boxes": "dataset_scripts.cub_boxes_builder:CubBoxes",
    "monumai": "dataset_scripts.monumai_builder:Monumai",
    "coco-parts": "dataset_scripts.parts_builder:CocoParts",
}
_ALIASES = {"cmnist": "c-mnist", "vg": "visual-genome", "coco": "coco-parts", "partimagenet": "coco-parts"}
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@as_our_errors()
def build_dataset(
    name: str,
    out: str | Path,
    variant: str | None = None,
    size: int | None = None,
    seed: int = 0,
    source: str | Path | None = None,
    workers: int = 1,
    device: str | None = None,
    batch_size: int = 64,
    **options: Any,
) -> Path:
    """Build one variant of a data set, by default all of them, and return `out` for `load_dataset(out, variant)`.

    Other variants already in `out` stay, and nothing there changes unless the whole build succeeds.

    Args:
        name: "c-mnist", "visual-genome", "cub", "cub-boxes", "monumai" or "coco-parts".
        out: The folder to write.
        variant: For C-MNIST "complex", "simple" or "spurious". A `config` with no variant builds "complex" only.
        size: The rows of a variant's splits together.
        seed: The same seed gives the same rows.
        source: The native files, instead of a download.
        workers: Processes.
        device: Where the sentence encoder or the detector runs.
        batch_size: Of the sentence encoder.
        **options: `config` and `chat` for "c-mnist"; `encoder` (a callable or a sentence-transformers id),
            `similarity`, `regions` and `pairs` for "visual-genome"; `images` for "coco-parts"; `concepts`,
            `detector` (a callable or a zero-shot detector's id) and `threshold` for "cub-boxes".

    >>> conceptlens.build_dataset("c-mnist", "digits", "complex", size=900, config={"frequencies": "paper"})
    """
    from dataset_scripts.export import CARD, card, existing_variants, write_variant

    builder = _builder(name)
    accepted = [p.name for p in inspect.signature(builder.__init__).parameters.values() if p.kind is p.KEYWORD_ONLY]
    if unknown := [option for option in options if option not in accepted]:
        raise InputError(f"'{unknown[0]}' is not an option of {name}. Leave it out.")
    if workers < 1 or batch_size < 1:
        raise InputError(f"workers and batch_size must be 1 or more, not {workers} and {batch_size}.")
    if workers > 1 and options.get("chat") is not None:
        logger.warning("Captions by an LLM are written by one worker.")
        workers = 1
    if "encoder" in accepted and not callable(options.get("encoder")):
        options["encoder"] = partial(_embed, options.get("encoder") or SENTENCE_ENCODER, device, batch_size)
    if "detector" in accepted:
        options |= _detecting(options.get("detector"), options.get("concepts"), device)

    if variant is None and options.get("config") is not None:
        variant = builder.variants()[0]  # settings for one variant seldom suit the others

    out = Path(out)
    if re.search(r"\[.+\]|::", str(out.resolve())):
        raise InputError(f"load_dataset cannot open '{out.resolve()}': it misreads [ ] and ::. Use another path.")
    sweep(out)
    manifests = existing_variants(builder, out)
    variants = builder.variants() if variant is None else [variant]
    others = [each for each in manifests if each not in variants]
    # New shards join the old ones, and the card's one rename switches over, so the folder opens at every moment.
    with staged(out, "dataset", CARD, spare=others) as scratch, tempfile.TemporaryDirectory(dir=scratch) as cache:
        builds = {
            each: builder(config_name=each, source=source, size=size, seed=seed, cache_dir=cache, **options)
            for each in variants
        }
        for each, build in builds.items():
            manifests[each] = write_variant(build, scratch / each, workers)
            logger.info("%s: %s.", each, ", ".join(f"{n:,} {split}" for split, n in manifests[each]["rows"].items()))
        (scratch / CARD).write_text(card(builder, manifests, out, scratch), encoding="utf-8")
    logger.info("Open it with datasets.load_dataset(%r, %r).", str(out), next(iter(builds)))
    return out


def _builder(name: str) -> "type[Builder]":
    key = name.lower().replace("_", "-")
    key = _ALIASES.get(key, key)
    if key not in BUILDERS:
        raise InputError(f"Unknown data set '{name}'. Choose from: {', '.join(BUILDERS)}.")
    return resolve_name(BUILDERS[key])


def _detecting(detector: Any, concepts: Any, device: str | None) -> dict[str, Any]:
    """By default, Grounding DINO with the concepts of the CHILI paper's Table 8."""
    from conceptlens.celf.lists import read_concepts
    from conceptlens.evaluation.triplets import read_triplets
    from conceptlens.models.detection import DEFAULT_DETECTOR, ZeroShotDetector

    return {
        "detector": detector if callable(detector) else ZeroShotDetector(str(detector or DEFAULT_DETECTOR), device),
        "concepts": read_concepts([each.concept for each in read_triplets("cub")] if concepts is None else concepts),
    }


def _embed(name: str, device: str | None, batch_size: int, texts: list[str]) -> object:
    """Loads its model on first use, so that a wrong source is reported before a download."""
    from conceptlens.celf.vocabulary.meaning import sentence_encoder

    return sentence_encoder(name, device).encode(texts, batch_size=batch_size, show_progress_bar=False)
