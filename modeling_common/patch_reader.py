"""What a model needs to read photos with the patch encoder, and to store it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.nn.functional import interpolate

from modeling_common.backbone import Backbone
from modeling_common.configuration_base import PATCH_ENCODER_FOLDER
from modeling_common.errors import ResourceError
from modeling_common.hub_upload import logger
from modeling_common.model_card import last_name
from modeling_common.modeling_base import ConceptModel
from modeling_common.patch_encoder import PatchEncoder, checked_against, load_patch_encoder, pinned_patch_encoder

PRESENCE_GRID = 16  # presence is read from the backbone's own pixels, so that every way of calling the model agrees
Model = TypeVar("Model", bound="PatchReadingModel")


class PatchReader:
    """Mixed into a module whose config has a `guide`, the pin of the patch encoder that it learnt on."""

    config: Any
    backbone: Backbone
    loaded_patch_encoder: PatchEncoder | None = None
    hub_options: dict[str, Any] | None = None  # for fetching it

    @property
    def patch_encoder(self) -> PatchEncoder:
        """It loads on first use, so that whoever needs none never fetches it."""
        if self.loaded_patch_encoder is None:
            self.loaded_patch_encoder = pinned_patch_encoder(self.config.guide, **self.hub_options or {})
        return self.loaded_patch_encoder

    def share_patch_encoder(self, other: "PatchReader") -> None:
        self.loaded_patch_encoder, self.hub_options = other.loaded_patch_encoder, other.hub_options

    def patch_encoder_pin(self) -> dict[str, Any]:
        """The config's `guide`, for a model that learns on the patch encoder."""
        encoder = self.patch_encoder.identity
        return self.config.guide or {**asdict(encoder), "id": encoder.id if encoder.revision else last_name(encoder.id)}

    def encode_patches(self, rgb: torch.Tensor, grid: int = PRESENCE_GRID) -> torch.Tensor:
        """The patch encoder's features on a grid, in the backbone's precision."""
        size = self.patch_encoder.preparation(grid).size
        if rgb.shape[-1] != size:
            rgb = interpolate(rgb.cpu(), size, mode="bilinear", antialias=True)
        return self.patch_encoder.features(rgb, self.backbone)

    def dense_key(self, grid: int = PRESENCE_GRID) -> tuple[str, int]:
        return self.patch_encoder.identity.fingerprint, grid


class PatchReadingModel(ConceptModel):
    """A model that can store its patch encoder. Its config has `guide` and `guide_bundled`."""

    @property
    def patch_reader(self) -> PatchReader:
        raise NotImplementedError

    @classmethod
    def from_model(cls: type[Model], model: ConceptModel, dtype: torch.dtype | None = None, **settings: Any) -> Model:
        new, reader = super().from_model(model, dtype, **settings), getattr(model, "localizer", model)
        if hasattr(reader, "hub_options"):
            new.patch_reader.share_patch_encoder(reader)  # type: ignore[arg-type]
        elif model.config.to_dict().get("guide_bundled"):  # AutoModel opened it with the code that it was stored with
            new._load_bundled(model.name_or_path, {})
        return new

    def _load_bundled(self, source: str | os.PathLike, hub: dict[str, Any]) -> None:
        reader = self.patch_reader
        reader.hub_options = {name: hub[name] for name in ("cache_dir", "local_files_only", "token") if name in hub}
        if self.config.guide_bundled:
            folder = Path(hub.get("subfolder", ""), PATCH_ENCODER_FOLDER).as_posix()
            bundled = load_patch_encoder(source, **{**hub, "subfolder": folder})
            reader.loaded_patch_encoder = checked_against(self.config.guide, bundled)

    @contextmanager
    def _bundling(self, folder: Path, self_contained: bool | None) -> Iterator[None]:
        config, loaded_form = self.config, self.config.guide_bundled
        only_here = bool(config.guide) and not config.guide["revision"]
        bundle = only_here or (loaded_form if self_contained is None else self_contained)
        try:
            if bundle:
                self.patch_reader.patch_encoder.model.save_pretrained(folder / PATCH_ENCODER_FOLDER)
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
