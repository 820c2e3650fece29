"""The one migration of stored models, applied at load. Nothing else knows of earlier formats."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

FORMAT_VERSION = 4  # extractors, and retrievers in the paper's form, are as in format 1 and keep that number
_LOCALIZER_WEIGHTS = {
    "stuff": "background.stuff",
    "things": "background.things",
    "blank": "background.blank",
    "sharp_inner": "sharpener.inner",
    "sharp_outer": "sharpener.outer",
    "taught_where": "probes.location",
    "taught_rivals": "probes.exclusions",
    "taught_whether": "probes.presence",
    "head_weights": "head_weights",
}
# From a pattern for a weight's earlier name to its present one.
WEIGHT_NAMES = {f"^{old}$": f"localizer.{new}" for old, new in _LOCALIZER_WEIGHTS.items()} | {
    r"^familiarity\.": "ood_detector."
}


def migrated_name(name: str) -> str:
    for old, new in WEIGHT_NAMES.items():
        name = re.sub(old, new, name)
    return name


def migrated_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 had no localizer. A model of `presence_version` 1 takes on today's reading of concepts.

    Format 4 only added to format 3.
    """
    config = dict(stored)
    if config.get("model_type") not in ("chili", "chili-classifier") or config.get("format_version", 3) > 2:
        return config
    config |= {"format_version": 3, **(config.pop("locator", None) or {})}
    config.pop("presence_version", None)
    if "familiar_rank" in config:
        config["ood_rank"] = config.pop("familiar_rank")
    if shapes := config.get("tensor_shapes"):
        config["tensor_shapes"] = {_LOCALIZER_WEIGHTS[name]: shape for name, shape in shapes.items()}
    if weights := (config.get("refinement") or {}).get("cue_weights"):
        renamed = {name.replace("likeness", "affinity"): weight for name, weight in weights.items()}
        config["refinement"] = {**config["refinement"], "cue_weights": renamed}
    if wording := config.pop("wording", None):
        texts = [*config["concepts"], *wording["texts"]]
        taught = {text: _probe_then(text, config.get("taught") or []) for text in texts}
        config["parsed_concepts"] = {
            "parses": wording["readings"],
            "texts": wording["texts"],
            "taught": {text: name for text, name in taught.items() if name},
            "anchors": wording.get("places", {}),
        }
    return config


def _probe_then(text: str, taught: Sequence[str]) -> str | None:
    """The taught name that answered for a text in format 2, which did not store that. Predictions rest on it."""
    line = " " + " ".join(text.casefold().replace("_", " ").split())
    matches = []
    for index, name in enumerate(name.casefold().replace("_", " ") for name in taught):
        if line.strip(' "“”') == name:
            return taught[index]
        if line.endswith((f" {name}", f" {name}s", f" {name}es")) or f"{line}s".endswith(f" {name}"):
            matches.append((len(name), index))
    return taught[max(matches)[1]] if matches else None


def migrated_image_settings(stored: dict[str, Any], backbone: Mapping[str, Any]) -> dict[str, Any]:
    """A model stored at 384 pixels, of which patches cover 378, keeps its pixels and learns where its maps end."""
    return {**stored, "covered": backbone["size"] / stored["size"]} if stored["size"] > backbone["size"] else stored
