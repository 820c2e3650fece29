"""Loading, saving and pushing for every model that sits on a backbone, in the slim and the self-contained form."""

import json
import os
import tempfile
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from transformers import PreTrainedModel

from modeling_common.backbone import Backbone, BackboneIdentity
from modeling_common.backbone_loading import ADAPTERS, DEFAULT_BACKBONE, fingerprint, load_backbone, save_backbone
from modeling_common.cards import CARD, spared_card
from modeling_common.configuration_base import BACKBONE_FOLDER, WEIGHTS, WEIGHTS_INDEX, ConceptConfig
from modeling_common.errors import InputError, ResourceError
from modeling_common.hub_upload import Destination, logger
from modeling_common.migration import WEIGHT_NAMES, migrated_image_settings, migrated_name
from modeling_common.model_card import model_card
from modeling_common.model_upload import LOCAL_BACKBONE, model_upload
from modeling_common.offline import NO_HUB_KERNELS
from modeling_common.ownership import MODEL_OWNER, set_aside_unlisted
from modeling_common.staging import staged

Model = TypeVar("Model", bound="ConceptModel")
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def hub_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: kwargs[name] for name in HUB_OPTIONS if kwargs.get(name) is not None}


def as_dtype(dtype: str | torch.dtype | None) -> torch.dtype | None:
    if dtype in (None, "auto"):
        return None
    resolved = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
    if resolved not in (torch.float32, torch.float16, torch.bfloat16):
        raise InputError(
            f"dtype must be float32, float16 or bfloat16, not {dtype!r}. conceptlens' commands and functions, such as "
            "load_chili, also take 'fast'."
        )
    return resolved


class ConceptModel(PreTrainedModel):
    """`model.safetensors` holds what was learnt; the backbone is a separate, ordinary transformers checkpoint."""

    backbone: Backbone
    fitted_on: torch.Tensor
    _supports_sdpa = True

    def __init__(self, config: ConceptConfig, backbone: Backbone | None = None) -> None:
        super().__init__(config)
        # Kept with the weights, so that weights copied in from another model are recognised.
        self.register_buffer("fitted_on", torch.tensor(list(bytes.fromhex(config.backbone_fingerprint))))
        self._build()
        self.post_init()
        if torch.get_default_device().type != "meta":  # on "meta", from_pretrained is at work and adds it afterwards
            self.attach(backbone or load_backbone(config.backbone_id, revision=config.backbone_revision))

    def _build(self) -> None:
        """Create this model's own parameters and buffers."""
        raise NotImplementedError

    def _init_weights(self, module: torch.nn.Module) -> None:
        """Do nothing: `_build` initialises, and a weight missing from a checkpoint is an error."""

    @classmethod
    def _geometry(cls, backbone: Backbone) -> dict[str, Any]:
        """The config fields that follow from the backbone."""
        return {}

    def attach(self, backbone: Backbone) -> None:
        config = self.config
        if backbone.identity.fingerprint not in (config.backbone_fingerprint, config.bundled_fingerprint):
            raise InputError(
                f"This model's weights were fitted on another checkpoint: '{config.backbone_id}' as it was then, "
                f"whose weights differ from those of '{backbone.identity.id}'. Use the original backbone, or "
                "calibrate or fit again with this one."
            )
        config.image_settings = migrated_image_settings(config.image_settings, backbone.image_settings)
        self.backbone = backbone

    @property
    def dtype(self) -> torch.dtype:
        return self.backbone.model.dtype if hasattr(self, "backbone") else torch.float32

    @property
    def device(self) -> torch.device:
        return self.fitted_on.device

    @classmethod
    def from_backbone(
        cls: type[Model],
        backbone: str | Path | Backbone = DEFAULT_BACKBONE,
        dtype: str | torch.dtype | None = None,
        **settings: Any,
    ) -> Model:
        """A new, unfitted model on a Hub id or folder. `settings` are fields of its config."""
        if unknown := set(settings) - set(cls.config_class.__dataclass_fields__):
            raise InputError(f"{cls.__name__} has no setting {sorted(unknown)}. See {cls.config_class.__name__}.")
        if isinstance(backbone, str | Path):
            backbone = load_backbone(backbone, as_dtype(dtype))
        config = cls.config_class(
            backbone_id=backbone.identity.id,
            backbone_revision=backbone.identity.revision,
            backbone_fingerprint=backbone.identity.fingerprint,
            **{"image_settings": backbone.image_settings, **cls._geometry(backbone), **settings},
        )
        return cls(config, backbone).to(backbone.device).eval()

    @classmethod
    def from_model(cls: type[Model], model: "ConceptModel", dtype: torch.dtype | None = None, **settings: Any) -> Model:
        """A loaded model as this class, in another precision or with other settings. The original stays as it is."""
        old, config = model.backbone, cls.config_class.from_dict(model.config.to_dict(), **settings)
        backbone = old
        if not isinstance(old, Backbone):  # AutoModel's classes are copies of ours, and may be older
            adapter, identity = ADAPTERS[old.model.config.model_type], BackboneIdentity(**vars(old.identity))
            backbone = adapter(old.model, old.tokenizer, old.image_settings, identity)
        new = cls(config, backbone if dtype in (None, backbone.precision) else backbone.in_precision(dtype))
        own = {name: weight for name, weight in model.state_dict().items() if not name.startswith("backbone.")}
        new.load_state_dict({migrated_name(name): weight for name, weight in own.items()}, strict=False)
        with tempfile.TemporaryDirectory() as extras:
            model._save_extras(Path(extras))
            new._load_extras(extras, {})
        return new.to(model.device).eval()

    @classmethod
    def from_pretrained(
        cls: type[Model], pretrained_model_name_or_path: str | os.PathLike, *args: Any, **kwargs: Any
    ) -> Model:
        """Open either saved form. `backbone=` gives a slim model's backbone if that has moved or is loaded."""
        source = pretrained_model_name_or_path
        moved = kwargs.pop("backbone", None)
        dtypes = [as_dtype(kwargs.pop(name, None)) for name in ("dtype", "torch_dtype")]
        wants_report = kwargs.pop("output_loading_info", False)
        kwargs.update(dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True, **NO_HUB_KERNELS)
        try:
            model, report = super().from_pretrained(source, *args, key_mapping=WEIGHT_NAMES, **kwargs)
        except SafetensorError as error:
            raise ResourceError(
                f"The weights in '{source}' are damaged ({error}). Restore or make them again."
            ) from error
        if report["missing_keys"]:
            names = ", ".join(sorted(report["missing_keys"]))
            raise InputError(f"'{source}' lacks the weights {names}. Restore model.safetensors, or make it again.")
        if report["mismatched_keys"] or bytes(model.fitted_on.tolist()).hex() != model.config.backbone_fingerprint:
            raise InputError(
                f"The weights in '{source}' were fitted on another checkpoint than its backbone, "
                f"'{model.config.backbone_id}'. Restore the model's own files, or calibrate or fit it again."
            )
        location, hub = (moved, {}) if moved else model.config.backbone_location(source, hub_options(kwargs))
        loaded = isinstance(moved, torch.nn.Module)
        backbone: Backbone = moved if loaded else load_backbone(location, dtypes[0] or dtypes[1], **hub)
        if moved:
            model.config.backbone_id, model.config.backbone_revision = backbone.identity.id, backbone.identity.revision
        elif model.config.bundled_fingerprint and backbone.identity.revision:
            # An id cannot name a repository's sub-folder, so a new model on this backbone refers to the original.
            backbone.identity.id, backbone.identity.revision = model.config.backbone_id, model.config.backbone_revision
        model.attach(backbone.to(model.device) if backbone is not moved else backbone)
        model._load_extras(source, hub_options(kwargs))
        model._load_bundled(source, hub_options(kwargs))
        return (model, report) if wants_report else model  # type: ignore[return-value]

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: the config exports the code, and transformers' own copier must stay out of it."""

    @classmethod
    def check_destination(cls, folder: str | os.PathLike, self_contained: bool = False) -> None:
        """Refuse now what saving into the folder would refuse after the work."""
        cls.config_class.check_destination(folder, self_contained)

    def _load_extras(self, source: str | os.PathLike, hub: dict[str, Any]) -> None:
        """Read what `_save_extras` wrote."""

    def _save_extras(self, folder: Path) -> None:
        """Write any further files that the model needs."""

    def extra_files(self) -> dict[str, bytes]:
        """What it saves beside its config and its weights."""
        with tempfile.TemporaryDirectory() as folder:
            self._save_extras(Path(folder))
            return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}

    def _load_bundled(self, source: str | os.PathLike, hub: dict[str, Any]) -> None:
        """Read what `_bundling` wrote."""

    def _bundling(self, folder: Path, self_contained: bool | None) -> AbstractContextManager[None]:
        """Write any pretrained model besides the backbone, and say so in the config while that is saved."""
        return nullcontext()

    def save_pretrained(
        self, save_directory: str | os.PathLike, self_contained: bool | None = None, **kwargs: Any
    ) -> None:
        """Save what was learnt, and with `self_contained=True` the backbone too. The default keeps the loaded form.

        A card is written unless the folder has one that the user wrote or edited. `push_to_hub=True` then pushes the
        folder to `repo_id`, by default the folder's name, with the options of `push_to_hub`.
        """
        if not kwargs.pop("is_main_process", True):
            return
        folder = Path(save_directory)
        options = {field.name: kwargs.pop(field.name) for field in fields(Destination) if field.name in kwargs}
        repo_id = options.pop("repo_id", None) or folder.resolve().name
        destination = Destination(repo_id, **options) if kwargs.pop("push_to_hub", False) else None
        tags = kwargs.pop("tags", None) or []
        tags = [*(self.model_tags or []), *([tags] if isinstance(tags, str) else tags)]
        self._save(folder, self_contained, tags, kwargs)
        if destination:
            with tempfile.TemporaryDirectory() as scratch:
                destination.send(model_upload(folder, Path(scratch)))

    def _save(self, out: Path, self_contained: bool | None, tags: list[str], kwargs: dict[str, Any]) -> None:
        config = self.config
        loaded_form = config.bundled_fingerprint
        bundle = config.fine_tuned or (bool(loaded_form) if self_contained is None else self_contained)
        if loaded_form and not bundle and not (config.backbone_revision or Path(config.backbone_id).is_absolute()):
            raise InputError(
                f"This model's backbone, '{config.backbone_id}', was a folder on another machine, so it has no slim "
                "form. Save it self-contained, or load it with backbone=FOLDER_OR_HUB_ID."
            )
        self.check_destination(out, bundle)
        spare = spared_card(out)
        if not bundle and Path(config.backbone_id) == (out / BACKBONE_FOLDER).resolve():  # the slim form refers to it
            spare.append(BACKBONE_FOLDER)
        weights = kwargs.pop("state_dict", None) or self.state_dict()
        own = {name: weight for name, weight in weights.items() if not name.startswith("backbone.")}
        try:
            with staged(out, MODEL_OWNER, "config.json", spare) as folder, self._bundling(folder, self_contained):
                config.bundled_fingerprint = fingerprint(self.backbone.exact_model) if bundle else None
                super().save_pretrained(folder, state_dict=own, save_original_format=False, **kwargs)
                if bundle:
                    save_backbone(self.backbone, folder / BACKBONE_FOLDER)
                self._save_extras(folder)
                card = model_card(json.loads((folder / "config.json").read_bytes()), tags)
                (folder / CARD).write_text(card, encoding="utf-8")
                if (folder / WEIGHTS_INDEX).exists():
                    set_aside_unlisted(out, [WEIGHTS])  # an earlier save's single file would be loaded instead
        finally:
            config.bundled_fingerprint = loaded_form

    def push_to_hub(
        self,
        repo_id: str,
        *,
        self_contained: bool | None = None,
        max_shard_size: int | str = "50GB",
        tags: list[str] | None = None,
        **options: Any,
    ) -> Any:
        """Upload the model with its code and card, and return the commit. It is private unless `private=False`.

        The other `options` are transformers': `token`, `revision`, `create_pr`, `commit_message` and
        `commit_description`. A model whose backbone is a local folder always goes up self-contained.
        """
        destination = Destination(repo_id, **options)
        if not self.config.backbone_revision and not self_contained:
            logger.warning(LOCAL_BACKBONE)
            self_contained = True
        with tempfile.TemporaryDirectory() as scratch:
            self.save_pretrained(scratch, self_contained, max_shard_size=max_shard_size, tags=tags)
            return destination.send(model_upload(Path(scratch), Path(scratch)))
