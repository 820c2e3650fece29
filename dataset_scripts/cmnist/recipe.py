"""The generator's settings: the three variants, and the checking of a user's changes to them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import combinations
from pathlib import Path
from typing import Any

import yaml

from dataset_scripts.cmnist.concepts import BINS, LABELS, SURFACE, TRANSFORMATIONS, Bin
from dataset_scripts.cmnist.strokes import SHAPES
from dataset_scripts.text import file_text

VARIANTS: Mapping[str, Mapping[str, Any]] = {
    "complex": {},
    "simple": {"transformations": ("colour", "scale", "translation", "flip"), "background": (), "concepts": (1, 3)},
    "spurious": {"spurious": {"red": "wood texture", "green": "stone texture", "blue": "tiles texture"}},
}
DEFAULT_SIZES = {"complex": 90_000, "simple": 9_000, "spurious": 9_000}

_LIMITS = {
    "colour": (-360, 360),
    "saturation": (0.05, 1),
    "brightness": (0.1, 1),
    "thickness": (0.02, 0.3),
    "scale": (0.2, 1.4),
    "translation": (-0.4, 0.4),
    "rotation": (-360, 360),
}


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a row, besides the seed and the digits. Build one with `make_recipe`."""

    transformations: tuple[str, ...] = TRANSFORMATIONS
    order: str = "random"
    background: tuple[str, ...] = SURFACE
    concepts: tuple[int, int] = (4, 6)
    bins: Mapping[str, Mapping[str, Bin]] = field(default_factory=lambda: BINS)
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: LABELS)
    frequencies: str = "balanced"
    shapes: tuple[str, ...] = SHAPES
    shape_share: float = 0.3
    align: bool = True
    confidence: float = 0.94
    omit_rate: float = 0.1
    synonym_rate: float = 0.2
    filler_rate: float = 0.5
    spurious: Mapping[str, str] = field(default_factory=dict)
    spurious_rate: float = 0.9

    @property
    def transformation_of(self) -> dict[str, str]:
        """Each concept in use, with its transformation."""
        return {concept: name for name in self.transformations for concept in self.bins[name]}


def make_recipe(variant: str, config: str | Path | Mapping[str, Any] | None = None) -> Recipe:
    """The variant's recipe, changed by `config`: a mapping, or a YAML or JSON file that holds one."""
    if not isinstance(config, str | Path):
        return _checked({**VARIANTS[variant], **(config or {})})
    try:
        settings = yaml.safe_load(file_text(Path(config))) or {}
        return _checked({**VARIANTS[variant], **_mapping("the file", settings)})
    except (yaml.YAMLError, ValueError) as error:
        raise ValueError(f"In the config file '{config}': {error}") from error


def _checked(given: dict[str, Any]) -> Recipe:
    _names("setting", list(given), [f.name for f in fields(Recipe)])
    settings = {**vars(Recipe()), **given}
    settings["transformations"] = _names("transformation", settings["transformations"], TRANSFORMATIONS)
    settings["background"] = _names("background transformation", settings["background"], SURFACE)
    settings["shapes"] = _names("shape", settings["shapes"], SHAPES)
    _names("order", [settings["order"]], ("random", "given"))
    _names("frequencies", [settings["frequencies"]], ("balanced", "paper"))
    if "saturation" in settings["transformations"] and "colour" not in settings["transformations"]:
        raise ValueError("Saturation cannot be seen without a colour. Add 'colour' to the transformations.")
    for key in ("shape_share", "confidence", "omit_rate", "synonym_rate", "filler_rate", "spurious_rate"):
        if not _is_number(settings[key]) or not 0 <= settings[key] <= 1:
            raise ValueError(f"{key} must be a number from 0 to 1, not {settings[key]!r}.")
    if not isinstance(settings["align"], bool):
        raise ValueError(f"align must be true or false, not {settings['align']!r}.")
    if not settings["shapes"]:
        settings["shape_share"] = 0.0

    fewest, most = settings["concepts"] = _range("concepts", settings["concepts"])
    if not (isinstance(fewest, int) and isinstance(most, int) and fewest >= 1):
        raise ValueError("concepts must be the fewest and the most on an image, in whole numbers from 1: [4, 6].")
    if "concepts" not in given:  # a short list of transformations need not come with a count of its own
        settings["concepts"] = (fewest if "transformations" not in given else 1, most)

    changed = _mapping("bins", settings["bins"])
    names = _names("transformation", list(changed), TRANSFORMATIONS)
    settings["bins"] = {**BINS, **{n: _bins(n, bins) for n, bins in zip(names, changed.values(), strict=True)}}
    concepts = _names("concept", [concept for bins in settings["bins"].values() for concept in bins], None)
    known = concepts if "labels" in given else None
    settings["labels"] = {
        str(label): _names("concept", members, known)
        for label, members in _mapping("labels", settings["labels"]).items()
    }
    recipe = Recipe(**settings)
    _check_spurious(recipe)
    return recipe


def _check_spurious(recipe: Recipe) -> None:
    pairs = _mapping("spurious", recipe.spurious)
    kinds = recipe.transformation_of
    cues = _names("object concept in spurious", list(pairs), list(kinds))
    backdrops = [concept for concept, kind in kinds.items() if kind in recipe.background]
    _names("background concept in spurious", list(pairs.values()), backdrops)
    for side in (cues, pairs.values()):
        if len({kinds[concept] for concept in side}) > 1:
            raise ValueError("In spurious, each side must keep to one transformation, such as colours to textures.")
    if set(cues) & set(pairs.values()):
        raise ValueError("In spurious, a concept cannot be on both the object and the background. Use two concepts.")


def _bins(name: str, given: Any) -> dict[str, Bin]:
    bins = _mapping(f"bins of {name}", given)
    if not bins or not all(isinstance(concept, str) and concept.strip() for concept in bins):
        raise ValueError(f"The bins of {name} must map one or more concept names, as text, to their values.")
    if name not in _LIMITS:
        _names(name, list(bins.values()), [str(value) for value in BINS[name].values()])
        return dict(bins)
    ranges = {concept: _range(f"The bin '{concept}'", bounds) for concept, bounds in bins.items()}
    lowest, highest = _LIMITS[name]
    for concept, (low, high) in ranges.items():
        if low < lowest or high > highest:
            raise ValueError(f"The bin '{concept}' must lie from {lowest} to {highest}, the range of {name}.")
    for (a, (a_low, a_high)), (b, (b_low, b_high)) in combinations(ranges.items(), 2):
        for turn in (-360, 0, 360) if highest == 360 else (0,):
            if (a_low < b_high + turn and b_low + turn < a_high) or (a_low, a_high) == (b_low + turn, b_high + turn):
                raise ValueError(f"The {name} bins '{a}' and '{b}' overlap. End one where the other starts, or before.")
    return dict(ranges)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _range(what: str, value: Any) -> tuple[Any, Any]:
    if not (isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_number, value))) or value[0] > value[1]:
        raise ValueError(f"{what} must be two numbers, [lowest, highest], not {value!r}.")
    return value[0], value[1]


def _mapping(what: str, value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{what} must hold 'name: value' pairs, not {value!r}.")
    return value


def _names(what: str, values: Any, known: Sequence[str] | None) -> tuple[str, ...]:
    if not isinstance(values, list | tuple):
        raise ValueError(f"Expected a list of {what} names, not {values!r}. Write it as [{values!r}].")
    names = tuple("colour" if value == "color" else value for value in values)
    for name in names:
        if known is not None and name not in known:
            raise ValueError(f"Unknown {what} {name!r}. Choose from: {', '.join(known)}.")
        if names.count(name) > 1:
            raise ValueError(f"The {what} {name!r} is named twice. Name it once.")
    return names
