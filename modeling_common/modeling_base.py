"""Loading and saving for every model that sits on a backbone, in the slim and the self-contained form."""

import os
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from transformers import PreTrainedModel

from modeling_common.backbone import Backbone
from modeling_common.backbone_loading import DEFAULT_BACKBONE, fingerprint, load_backbone, save_backbone
from modeling_common.configuration_base import BACKBONE_FOLDER
from modeling_common.staging import staged

Model = TypeVar("Model", bound="ConceptModel")
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def hub_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: kwargs[name] for name in HUB_OPTIONS if kwargs.get(name) is not None}


def as_dtype(dtype: Any) -> torch.dtype | None:
    if dtype in (None, "auto"):
        return None
    resolved = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
    if resolved not in (torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"dtype must be float32, float16 or bfloat16, not {dtype!r}.")
    return resolved


class ConceptModel(PreTrainedModel):
    """`model.safetensors` holds what was learnt; the backbone is a separate, ordinary transformers checkpoint."""

    backbone: Backbone
    fitted_on: torch.Tensor
    _supports_sdpa = True

    def __init__(self, config: Any, backbone: Backbone | None = None) -> None:
        super().__init__(config)
        # Kept with the weights, so that weights copied in from another model are recognised.
        self.register_buffer("fitted_on", torch.tensor(list(bytes.fromhex(config.backbone_fingerprint))))
        self._build()
        self.post_init()
        if torch.get_default_device().type != "meta":  # on "meta", from_pretrained is at work and adds it afterwards
            self._attach(backbone or load_backbone(config.backbone_id, revision=config.backbone_revision))

    def _build(self) -> None:
        """Create this model's own parameters and buffers."""
        raise NotImplementedError

    def _init_weights(self, module: torch.nn.Module) -> None:
        """Do nothing: `_build` initialises, and a weight missing from a checkpoint is an error."""

    @classmethod
    def _geometry(cls, backbone: Backbone) -> dict[str, Any]:
        """The config fields that follow from the backbone."""
        return {}

    def _attach(self, backbone: Backbone) -> None:
        config = self.config
        if backbone.identity.fingerprint not in (config.backbone_fingerprint, config.bundled_fingerprint):
            raise ValueError(
                f"This model's weights were fitted on another checkpoint: '{config.backbone_id}' as it was then, "
                f"whose weights differ from those of '{backbone.identity.id}'. Use the original backbone, or "
                "calibrate or fit again with this one."
            )
        self.backbone = backbone

    @property
    def dtype(self) -> torch.dtype:
        return self.backbone.model.dtype if hasattr(self, "backbone") else torch.float32

    @property
    def device(self) -> torch.device:
        return self.fitted_on.device

    @classmethod
    def from_backbone(
        cls: type[Model], backbone: str | Path | Backbone = DEFAULT_BACKBONE, dtype: Any = None, **settings: Any
    ) -> Model:
        """A new, unfitted model on a Hub id or folder. `settings` are fields of its config."""
        if unknown := set(settings) - set(cls.config_class.__dataclass_fields__):
            raise ValueError(f"{cls.__name__} has no setting {sorted(unknown)}. See {cls.config_class.__name__}.")
        if isinstance(backbone, str | Path):
            backbone = load_backbone(backbone, as_dtype(dtype))
        config = cls.config_class(
            backbone_id=backbone.identity.id,
            backbone_revision=backbone.identity.revision,
            backbone_fingerprint=backbone.identity.fingerprint,
            image_settings=backbone.image_settings,
            **cls._geometry(backbone),
            **settings,
        )
        return cls(config, backbone).to(backbone.device).eval()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike, *args: Any, **kwargs: Any) -> Any:
        """Open either saved form. `backbone=` gives a slim model's backbone if that has moved or is loaded."""
        source = pretrained_model_name_or_path
        moved = kwargs.pop("backbone", None)
        dtypes = [as_dtype(kwargs.pop(name, None)) for name in ("dtype", "torch_dtype")]
        wants_report = kwargs.pop("output_loading_info", False)
        kwargs.update(dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True)
        try:
            model, report = super().from_pretrained(source, *args, **kwargs)
        except SafetensorError as error:
            raise OSError(f"The weights in '{source}' are damaged ({error}). Restore or make them again.") from error
        if report["missing_keys"]:
            names = ", ".join(sorted(report["missing_keys"]))
            raise ValueError(f"'{source}' lacks the weights {names}. Restore model.safetensors, or make it again.")
        if report["mismatched_keys"] or bytes(model.fitted_on.tolist()).hex() != model.config.backbone_fingerprint:
            raise ValueError(
                f"The weights in '{source}' were fitted on another checkpoint than its backbone, "
                f"'{model.config.backbone_id}'. Restore the model's own files, or calibrate or fit it again."
            )
        location, hub = (moved, {}) if moved else model.config.backbone_location(source, hub_options(kwargs))
        backbone: Any = (
            moved if isinstance(moved, torch.nn.Module) else load_backbone(location, dtypes[0] or dtypes[1], **hub)
        )
        if moved:
            model.config.backbone_id, model.config.backbone_revision = backbone.identity.id, backbone.identity.revision
        model._attach(backbone.to(model.device) if backbone is not moved else backbone)
        model._load_extras(source, hub_options(kwargs))
        return (model, report) if wants_report else model

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: the config exports the code, and transformers' own copier must stay out of it."""

    @classmethod
    def check_destination(cls, folder: str | os.PathLike) -> None:
        """Refuse to save over another kind of model, such as the backbone itself."""
        config = Path(folder, "config.json")
        if config.is_file() and f'"{cls.config_class.model_type}"'.encode() not in config.read_bytes():
            raise ValueError(f"'{folder}' holds another model's config.json, which would be lost. Name a new folder.")

    def _load_extras(self, source: str | os.PathLike, hub: dict[str, Any]) -> None:
        """Read what `_save_extras` wrote."""

    def _save_extras(self, folder: Path) -> None:
        """Write any further files that the model needs."""

    def save_pretrained(
        self, save_directory: str | os.PathLike, self_contained: bool | None = None, **kwargs: Any
    ) -> None:
        """Save what was learnt, and with `self_contained=True` the backbone too. The default keeps the loaded form."""
        if kwargs.pop("push_to_hub", False):
            raise ValueError("Save and push in two calls: model.save_pretrained(DIR), then model.push_to_hub(REPO_ID).")
        if not kwargs.pop("is_main_process", True):
            return
        self.check_destination(save_directory)
        loaded_form = self.config.bundled_fingerprint
        bundle = self.config.fine_tuned or (bool(loaded_form) if self_contained is None else self_contained)
        weights = kwargs.pop("state_dict", None) or self.state_dict()
        own = {name: weight for name, weight in weights.items() if not name.startswith("backbone.")}
        try:
            with staged(Path(save_directory), last="config.json") as folder:
                self.config.bundled_fingerprint = fingerprint(self.backbone.model) if bundle else None
                if bundle:
                    save_backbone(self.backbone, folder / BACKBONE_FOLDER)
                super().save_pretrained(folder, state_dict=own, save_original_format=False, **kwargs)
                self._save_extras(folder)
        finally:
            self.config.bundled_fingerprint = loaded_form
