"""Choosing the files of a saved model that go to the Hub."""

import json
import logging
from pathlib import Path, PureWindowsPath
from typing import Any

from modeling_common.backbone_loading import load_backbone, save_backbone
from modeling_common.cards import CARD, read_card, split_card, users_card
from modeling_common.code_export import flat_sources
from modeling_common.configuration_base import BACKBONE_FOLDER, PATCH_ENCODER_FOLDER, WEIGHTS, WEIGHTS_INDEX
from modeling_common.errors import InputError
from modeling_common.hub_upload import Upload
from modeling_common.model_card import last_name, listed_names, model_card
from modeling_common.model_kinds import KINDS
from modeling_common.ownership import is_set_aside
from modeling_common.private_text import remove_caption_text

logger = logging.getLogger("conceptlens.hub")

LOCAL_BACKBONE = "The backbone is a local folder, which the Hub cannot refer to, so the model goes up self-contained."
_NAMED = 20
_BACKBONE_FILES = ("*config.json", "tokenizer.*", "*_tokens*.json", "vocab.*", "merges.txt", "*.model")


def model_upload(folder: Path, scratch: Path) -> Upload:
    """The model's own files, with no local path and no caption's text. `scratch` must last until they are sent."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        classes = [*config["auto_map"].values(), *(entry["impl"] for entry in config["custom_pipelines"].values())]
        code = flat_sources(folder / f"{name.split('.')[0]}.py" for name in classes)
        paths = _weights(folder) + [folder / name for name in KINDS[config["model_type"]].extra_files]
        if config["bundled_fingerprint"]:
            paths += _backbone_files(folder / BACKBONE_FOLDER)
        if config.get("guide_bundled"):
            paths += _backbone_files(folder / PATCH_ENCODER_FOLDER)
        if empty := [path for path in paths if not path.stat().st_size]:
            raise InputError(f"{empty[0].name} is empty")
        public = remove_caption_text(config, folder)
    except (OSError, ValueError, LookupError) as error:
        cause = f"it lacks {Path(error.filename).name}" if isinstance(error, FileNotFoundError) else error
        raise InputError(f"'{folder}' is not a whole model ({cause}). Restore it, or save it again.") from error

    files: dict[str, Path | bytes] = {path.relative_to(folder).as_posix(): path for path in paths}
    files.update(public)
    if not config["backbone_revision"]:
        if not config["bundled_fingerprint"]:
            files.update({f"{BACKBONE_FOLDER}/{path.name}": path for path in _bundle(config, scratch)})
        config["backbone_id"] = last_name(config["backbone_id"])
    if PureWindowsPath((config.get("vocabulary") or {}).get("encoder") or "").root:
        config["vocabulary"]["encoder"] = last_name(config["vocabulary"]["encoder"])
    files["config.json"] = (json.dumps(config, indent=2) + "\n").encode()
    files.update({name: source.encode() for name, source in code.items()})
    user_data = _user_data(config)
    if card := users_card(folder):
        return Upload("model", files, card, generated=False, user_data=user_data)
    tags = split_card(read_card(folder / CARD))[0].get("tags", []) if (folder / CARD).is_file() else []
    return Upload("model", files, model_card(config, tags), generated=True, user_data=user_data)


def _user_data(config: dict[str, Any]) -> list[str]:
    kinds = ["weights learnt from your data"]
    for heading, names in listed_names(config).items():
        more = f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else ""
        kinds.append(f"{heading.lower()} ({', '.join(names[:_NAMED])}{more})")
    if name := (config.get("calibration") or {}).get("data"):
        kinds.append(f"the name of the calibration's data ({name})")
    return kinds + ["figures on held-out data"] * bool(config.get("results"))


def _weights(folder: Path) -> list[Path]:
    if (folder / WEIGHTS).exists() or not (folder / WEIGHTS_INDEX).exists():
        return [folder / WEIGHTS]
    shards = set(json.loads((folder / WEIGHTS_INDEX).read_bytes())["weight_map"].values())
    return [folder / WEIGHTS_INDEX, *(folder / last_name(shard) for shard in sorted(shards))]


def _backbone_files(folder: Path) -> list[Path]:
    named = (path for pattern in _BACKBONE_FILES for path in folder.glob(pattern))
    found = {path for path in named if not path.name.startswith(".") and not is_set_aside(path.name)}
    return sorted({folder / "config.json", *_weights(folder), *found})


def _bundle(config: dict[str, Any], scratch: Path) -> list[Path]:
    """Copy a slim model's local backbone, and record in `config` that it now lies with the model."""
    place = config["backbone_id"]
    backbone = load_backbone(place) if Path(place).is_dir() else None
    if backbone is None or backbone.identity.fingerprint != config["backbone_fingerprint"]:
        raise InputError(
            f"The model's backbone, the folder '{place}', is gone or has changed. Load the model with "
            "backbone=ITS_PLACE_OR_HUB_ID, then call its push_to_hub."
        )
    logger.warning(LOCAL_BACKBONE)
    save_backbone(backbone, scratch / BACKBONE_FOLDER)
    config["bundled_fingerprint"] = config["backbone_fingerprint"]
    return _backbone_files(scratch / BACKBONE_FOLDER)
