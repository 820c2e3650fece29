"""A saved model's card, made from its config.json."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import PureWindowsPath
from typing import Any

from modeling_common.cards import SOURCE_LINE, as_text, join_card, sealed
from modeling_common.lexicon import REGION_WORDS
from modeling_common.migration import migrated_config
from modeling_common.model_kinds import KINDS, ModelKind

_LISTED = 40
_BACKBONE_TERMS = dict.fromkeys(
    ("google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"), "is by Google, under the Apache-2.0 licence"
)


def last_name(path: str) -> str:
    """The end of a path from any system; the rest is the user's own business."""
    return PureWindowsPath(path).name


def listed_names(config: Mapping[str, Any]) -> dict[str, list[str]]:
    """All the user's words that a model holds and that go with it to the Hub, by kind."""
    vocabulary = [entry["name"] for entry in (config.get("vocabulary") or {}).get("entries", [])]
    is_classifier = config["model_type"] == "chili-classifier"
    names = {
        "Classes": list((config.get("id2label") or {}).values()) if is_classifier else [],
        "Concepts": config.get("concepts") or vocabulary,
        "Taught concepts": migrated_config(config).get("taught") or [],
        "Ignored words": [word for word in config.get("region_words", ()) if word not in REGION_WORDS],
    }
    return {heading: listed for heading, listed in names.items() if listed}


def model_card(config: Mapping[str, Any], tags: Iterable[str] = ()) -> str:
    kind = KINDS[config["model_type"]]
    metadata = {
        "library_name": "transformers",
        "license": "other",  # the weights' terms follow from data that only the user knows
        "license_name": "terms-of-backbone-and-data",
        "language": ["en"],
        **({"base_model": config["backbone_id"]} if config["backbone_revision"] else {}),
        "tags": list(dict.fromkeys(["conceptlens", config["model_type"], kind.task, "interpretability", *tags])),
        "inference": False,
    }
    sections = [
        f"# {kind.title}",
        f"{kind.about} Made with conceptlens, which it does not need to run.",
        *(_names(heading, names) for heading, names in listed_names(config).items()),
        "## Usage",
        *_usage(kind, config.get("taught") or []),
        "## Base model",
        _base_model(config),
        *_patch_encoder(config),
        "## Measured results",
        *_results(config),
        "## Limits",
        _bullets([*kind.limits, "It inherits the biases of its base model and of the data it was fitted on."]),
        "## Licences and credits",
        _bullets(_credits(config, kind)),
    ]
    return sealed(join_card(metadata, "\n" + "\n\n".join(sections) + "\n"))


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _table(heading: str, values: Mapping[str, Any]) -> str:
    rows = [f"| {as_text(name)} | {as_text(value)} |" for name, value in values.items()]
    return "\n".join([f"| {heading} | Value |", "|---|---|", *rows])


def _names(heading: str, names: list[str]) -> str:
    first, rest = (", ".join(map(as_text, part)) for part in (names[:_LISTED], names[_LISTED:]))
    more = f"\n\n<details><summary>{len(names) - _LISTED:,} more</summary>\n\n{rest}.\n\n</details>" if rest else ""
    return f"**{heading} ({len(names):,}):** {first}.{more}"


def _usage(kind: ModelKind, taught: list[str]) -> list[str]:
    shown = [name for name in taught if re.fullmatch(r"[\w -]+", name)][:2]  # plain words, which cannot end the code
    code = [
        *(["from PIL import Image"] if "Image." in kind.call else []),
        "from transformers import pipeline\n",
        SOURCE_LINE.format("."),
        f'pipe = pipeline("{kind.task}", model=source, trust_remote_code=True)',
        kind.call.replace('["beak", "wing"]', json.dumps(shown, ensure_ascii=False)) if shown else kind.call,
    ]
    return [
        '```sh\npip install torch "transformers>=5.17,<6" pillow sentencepiece protobuf\n```',
        "```python\n" + "\n".join(code) + "\n```",
        "`AutoModel.from_pretrained(source, trust_remote_code=True)` gives the model itself. Both calls run the `.py` "
        "files beside this card: read them first, and pass `revision=` to keep to what you read.",
    ]


def _base_model(config: Mapping[str, Any]) -> str:
    name, revision = config["backbone_id"], config["backbone_revision"]
    origin = (
        f"{as_text(name)}, revision `{revision}`" if revision else f"a local checkpoint, {as_text(last_name(name))}"
    )
    if config["fine_tuned"]:
        return f"Fine-tuned from {origin}. The tuned copy lies in `backbone/`."
    if config["bundled_fingerprint"]:
        return f"Built on {origin}. This is the self-contained form: an unchanged copy lies in `backbone/`."
    return f"Built on {origin}. This is the slim form, which holds only what was learnt and loads that model as well."


def _patch_encoder(config: Mapping[str, Any]) -> list[str]:
    draws_maps = "traced_heads" in config and config.get("scores", "detected") == "detected"
    if "guide_bundled" not in config or not (draws_maps or config.get("patch_width")):
        return []
    name = as_text((config.get("guide") or {}).get("id", "facebook/dinov2-small"))
    place = "A copy lies in `guide/`." if config["guide_bundled"] else "It downloads on first use."
    users = "It also needs" if config.get("patch_width") else "Sharp maps and taught concepts also need"
    return [f"{users} {name}, a DINOv2 (by Meta, under Apache-2.0). {place}"]


def _results(config: Mapping[str, Any]) -> list[str]:
    results = config.get("results")
    parts = [_table("Figure", results) if results else "No results on held-out data were recorded."]
    visual = config.get("concepts", [])[::-1][: len(config.get("visual_concepts", ()))]
    accuracies = {**(config.get("taught_accuracy") or {}), **(config.get("held_out") or {})}
    if checked := {name: value for name, value in accuracies.items() if value is not None}:
        rows = {
            f"{name} ({'visual' if name in visual else 'learnt'})": f"{value:.0%}" for name, value in checked.items()
        }
        parts += [
            "Each concept's balanced accuracy on held-out photos. A visual concept is a pattern of patches, and is "
            "checked against its class. Concepts that are not listed were never checked.",
            _table("Concept", rows),
        ]
    if calibration := config.get("calibration"):
        shown = {k: v for k, v in calibration.items() if isinstance(v, str | int | float) and "fingerprint" not in k}
        parts += [
            "The attention heads were weighted by how well they found known regions.",
            _table("Calibration", shown),
        ]
    elif config["model_type"] == "chili":
        parts.append("The attention heads are not calibrated, so every weight is 1 and `context` is 0.")
    return parts


def _credits(config: Mapping[str, Any], kind: ModelKind) -> list[str]:
    lines = [
        "The code is from conceptlens, under the [Apache-2.0 licence](https://www.apache.org/licenses/LICENSE-2.0).",
        f"The base model {_BACKBONE_TERMS.get(config['backbone_id'], 'keeps its own licence: see its card')}.",
        "The learnt weights are their maker's to license, within the terms of the base model and of the data.",
        *kind.credits,
    ]
    if re.match(r"coco(,|$)", str((config.get("calibration") or {}).get("data")), re.IGNORECASE):
        lines.append("The calibration used COCO (Lin et al., labelled by crowd workers).")
    return lines
