"""The part of the configuration that all our models share."""

import inspect
import json
import os
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, ClassVar

import transformers

from modeling_common.code_export import export_code, flat_sources
from modeling_common.errors import InputError
from modeling_common.images import ImagePreparation
from modeling_common.migration import FORMAT_VERSION, migrated_config
from modeling_common.model_card import last_name
from modeling_common.model_kinds import KINDS
from modeling_common.ownership import Ledger
from modeling_common.staging import staged, sweep

BACKBONE_FOLDER, PATCH_ENCODER_FOLDER = "backbone", "guide"
WEIGHTS, WEIGHTS_INDEX = "model.safetensors", "model.safetensors.index.json"

if not is_dataclass(getattr(transformers, "PreTrainedConfig", None)):  # a saved model meets whichever is installed
    raise ImportError(
        f"This model needs transformers 5.17 or later, not {transformers.__version__}: pip install -U transformers"
    )


def saved_config(folder: str | os.PathLike) -> dict[str, Any]:
    """What the folder's config.json holds. It is empty if that is missing or damaged."""
    try:
        return dict(json.loads(Path(folder, "config.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


class ConceptConfig(transformers.PreTrainedConfig):
    """Records the backbone that a model was made for, and how images are prepared for it.

    `bundled_fingerprint` is set in the self-contained form, whose backbone lies in the `backbone/` sub-folder.
    A `fine_tuned` model changed its backbone's weights, so it has that form alone.
    `results` maps names to the figures measured on held-out data, as numbers or text; the model card shows them.
    """

    auto_classes: ClassVar[dict[str, str]] = {}
    pipelines: ClassVar[dict[str, str]] = {}

    format_version: int = 1
    backbone_id: str = ""
    backbone_revision: str | None = None
    backbone_fingerprint: str = ""
    bundled_fingerprint: str | None = None
    fine_tuned: bool = False
    image_settings: dict | None = None
    resize: str = "squash"
    results: dict | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise InputError(
                f"This model has format version {self.format_version}, but this code reads up to {FORMAT_VERSION}. "
                "Upgrade conceptlens, or load the model with trust_remote_code=True."
            )
        super().__post_init__(**kwargs)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        return super().from_dict(migrated_config(config_dict), **kwargs)

    @property
    def preparation(self) -> ImagePreparation:
        return ImagePreparation.of(self.image_settings or {}, self.resize)

    @property
    def backbone_name(self) -> str:
        """For pages that others may see: a Hub id, or a folder's name without its path."""
        return self.backbone_id if self.backbone_revision else last_name(self.backbone_id)

    def backbone_location(self, model_source: str | os.PathLike, hub: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Where the backbone's files are, given where and how the model itself was loaded."""
        if self.bundled_fingerprint:
            return str(model_source), {**hub, "subfolder": Path(hub.get("subfolder", ""), BACKBONE_FOLDER).as_posix()}
        return self.backbone_id, {**hub, "subfolder": "", "revision": self.backbone_revision}

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: `save_pretrained` exports the code, and transformers' own copier must stay out of it."""

    def to_diff_dict(self) -> dict[str, Any]:
        # Our defaults are written too, so that a later change of default cannot alter a saved model.
        own = set(self.__dataclass_fields__) - set(transformers.PreTrainedConfig.__dataclass_fields__)
        return {**{key: value for key, value in self.to_dict().items() if key in own}, **super().to_diff_dict()}

    def push_to_hub(self, *args: Any, **kwargs: Any) -> None:
        """Refuse: transformers would make a public repository that no model loads from."""
        raise InputError("A config is of no use on the Hub alone. Call the model's push_to_hub, which includes it.")

    @classmethod
    def _entry_points(cls) -> list[Path]:
        here = Path(inspect.getfile(cls)).parent
        modules = {reference.split(".")[0] for reference in (*cls.auto_classes.values(), *cls.pipelines.values())}
        return [here / f"{module}.py" for module in modules]

    @classmethod
    def check_destination(cls, folder: str | os.PathLike, self_contained: bool = False) -> None:
        """Refuse a folder in which a saved model would displace another kind of model, or the user's own files."""
        folder = Path(folder)
        if folder.exists() and not folder.is_dir():
            raise InputError(f"The model's folder '{folder}' is an existing file. Name a folder, or move the file.")
        sweep(folder)
        ledger, kind = Ledger(folder), saved_config(folder).get("model_type")
        if kind != cls.model_type and (kind is not None or ledger.is_foreign("config.json")):
            raise InputError(f"'{folder}' holds another model's config.json, which would be lost. Name a new folder.")
        if ledger.is_foreign("config.json"):  # a copy of such a model, whose files are set aside where they differ
            return
        names = [*sorted(flat_sources(cls._entry_points())), WEIGHTS, WEIGHTS_INDEX, *KINDS[cls.model_type].extra_files]
        names += [BACKBONE_FOLDER, PATCH_ENCODER_FOLDER] if self_contained else []
        if taken := next(filter(ledger.is_foreign, names), None):
            raise InputError(f"'{folder}' has its own {taken}, whose name the model needs. Name a new folder.")

    def save_pretrained(self, save_directory: str | os.PathLike, **kwargs: Any) -> None:
        if kwargs.get("push_to_hub"):
            self.push_to_hub()
        self.check_destination(save_directory)
        self.auto_map = dict(self.auto_classes)
        self.custom_pipelines = {task: {"impl": impl, "pt": ["AutoModel"]} for task, impl in self.pipelines.items()}
        first = self.auto_classes["AutoConfig"].split(".")[0]
        with staged(Path(save_directory), "config", last="config.json") as folder:
            export_code(self._entry_points(), folder, f"{first}.py")
            super().save_pretrained(os.fspath(folder), **kwargs)
