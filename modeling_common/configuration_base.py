"""The part of the configuration that all our models share."""

import inspect
import os
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, ClassVar

import transformers

from modeling_common.code_export import export_code
from modeling_common.errors import InputError
from modeling_common.images import ImagePreparation
from modeling_common.model_card import last_name

FORMAT_VERSION = 2  # the newest that is read. Only a classifier with detectors has it, so older code opens the rest
BACKBONE_FOLDER, GUIDE_FOLDER = "backbone", "guide"

if not is_dataclass(getattr(transformers, "PreTrainedConfig", None)):  # a saved model meets whichever is installed
    raise ImportError(
        f"This model needs transformers 5.17 or later, not {transformers.__version__}: pip install -U transformers"
    )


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

    @property
    def preparation(self) -> ImagePreparation:
        return ImagePreparation.of(self.image_settings or {}, self.resize)

    @property
    def _backbone_name(self) -> str:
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

    def save_pretrained(self, save_directory: str | os.PathLike, **kwargs: Any) -> None:
        if kwargs.get("push_to_hub"):
            self.push_to_hub()
        folder = Path(save_directory)
        folder.mkdir(parents=True, exist_ok=True)
        self.auto_map = dict(self.auto_classes)
        self.custom_pipelines = {task: {"impl": impl, "pt": ["AutoModel"]} for task, impl in self.pipelines.items()}
        here = Path(inspect.getfile(type(self))).parent
        modules = {reference.split(".")[0] for reference in (*self.auto_classes.values(), *self.pipelines.values())}
        first = self.auto_classes["AutoConfig"].split(".")[0]
        export_code([here / f"{module}.py" for module in modules], folder, f"{first}.py")
        super().save_pretrained(os.fspath(save_directory), **kwargs)
