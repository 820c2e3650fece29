"""A model that owns a `ConceptLocalizer`, and can store its patch encoder."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import torch

from modeling_common.backbone import Backbone
from modeling_common.configuration_base import PATCH_ENCODER_FOLDER, ConceptConfig
from modeling_common.errors import ResourceError
from modeling_common.hub_upload import logger
from modeling_common.modeling_base import ConceptModel
from modeling_localizer.configuration_localizer import LocalizerConfig
from modeling_localizer.localizer import ConceptLocalizer
from modeling_localizer.patch_encoder import checked_against, load_patch_encoder

Model = TypeVar("Model", bound="LocalizingModel")
_OWN_SETTINGS = {field.name for field in fields(LocalizerConfig)} - {field.name for field in fields(ConceptConfig)}
_LENT_SETTINGS = (_OWN_SETTINGS - {"traced_layers", "traced_heads", "guide_bundled"}) | {"resize", "image_settings"}


class LocalizingModel(ConceptModel):
    """The base of the CHILI model and of the classifier."""

    def _build(self) -> None:
        self.localizer = ConceptLocalizer(self.config)

    @classmethod
    def _geometry(cls, backbone: Backbone) -> dict[str, Any]:
        return {"traced_layers": backbone.traced_layers, "traced_heads": backbone.heads}

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        self.localizer.attach(backbone)

    def _share_patch_encoder(self, other: ConceptLocalizer) -> None:
        self.localizer.loaded_patch_encoder, self.localizer.hub_options = other.loaded_patch_encoder, other.hub_options

    @classmethod
    def from_localizer(cls: type[Model], localizer: ConceptLocalizer, **settings: Any) -> Model:
        """A new model with a copy of another's localizer, on the same backbone."""
        lent = {name: copy.deepcopy(getattr(localizer.config, name)) for name in _LENT_SETTINGS}
        model = cls.from_backbone(localizer.backbone, **lent | settings)
        model.localizer.load_state_dict(localizer.state_dict(), strict=False)  # `settings` may leave parts out
        model._share_patch_encoder(localizer)
        return model

    @classmethod
    def from_model(cls: type[Model], model: ConceptModel, dtype: torch.dtype | None = None, **settings: Any) -> Model:
        new = super().from_model(model, dtype, **settings)
        if hasattr(model, "localizer"):
            new._share_patch_encoder(model.localizer)
        elif model.config.to_dict().get("guide_bundled"):  # AutoModel opened it with the code that it was stored with
            new._load_bundled(model.name_or_path, {})
        return new

    def _load_bundled(self, source: str | os.PathLike, hub: dict[str, Any]) -> None:
        localizer = self.localizer
        localizer.hub_options = {name: hub[name] for name in ("cache_dir", "local_files_only", "token") if name in hub}
        if self.config.guide_bundled:
            folder = Path(hub.get("subfolder", ""), PATCH_ENCODER_FOLDER).as_posix()
            bundled = load_patch_encoder(source, **{**hub, "subfolder": folder})
            localizer.loaded_patch_encoder = checked_against(self.config.guide, bundled)

    @contextmanager
    def _bundling(self, folder: Path, self_contained: bool | None) -> Iterator[None]:
        config, loaded_form = self.config, self.config.guide_bundled
        only_here = bool(config.guide) and not config.guide["revision"]
        bundle = only_here or (loaded_form if self_contained is None else self_contained)
        try:
            if bundle:
                self.localizer.patch_encoder.model.save_pretrained(folder / PATCH_ENCODER_FOLDER)
        except ResourceError as error:
            if config.guide:
                raise
            logger.warning("The model is saved without DINOv2, which sharp maps will have to fetch. %s", error)
            bundle = False
        config.guide_bundled = bundle
        try:
            yield
        finally:
            config.guide_bundled = loaded_form
