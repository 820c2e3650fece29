"""A model that can call on the guide, and store it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch

from modeling_common.configuration_base import GUIDE_FOLDER
from modeling_common.errors import InputError, ResourceError
from modeling_common.guide import Guide, default_guide, load_guide, shared_guide
from modeling_common.hub_upload import logger
from modeling_common.modeling_base import ConceptModel

Model = TypeVar("Model", bound="GuidedModel")


class GuidedModel(ConceptModel):
    """Its config has `guide`, which pins the one that it learnt on, and `guide_bundled`."""

    _guide: Guide | None = None
    _hub: dict[str, Any] | None = None

    def _loaded_guide(self) -> Guide:
        """It loads on first use, so that whoever draws no sharp map never fetches it."""
        if self._guide is None:
            pinned = self.config.guide or {"id": default_guide(), "revision": None}
            self._adopt(shared_guide(pinned["id"], revision=pinned["revision"], **(self._hub or {})))
        assert self._guide is not None
        return self._guide

    def _adopt(self, guide: Guide) -> None:
        if (pinned := self.config.guide) and pinned["fingerprint"] != guide.identity.fingerprint:
            raise InputError(f"This model was taught on other weights than '{guide.identity.id}' has. Teach it again.")
        self._guide = guide

    @classmethod
    def _like(cls: type[Model], model: ConceptModel, dtype: torch.dtype | None = None, **settings: Any) -> Model:
        new = super()._like(model, dtype, **settings)
        new._guide, new._hub = getattr(model, "_guide", None), getattr(model, "_hub", None)
        return new

    def _load_bundled(self, source: str | os.PathLike, hub: dict[str, Any]) -> None:
        self._hub = {name: hub[name] for name in ("cache_dir", "local_files_only", "token") if name in hub}
        if self.config.guide_bundled:
            folder = Path(hub.get("subfolder", ""), GUIDE_FOLDER).as_posix()
            self._adopt(load_guide(source, **{**hub, "subfolder": folder}))

    @contextmanager
    def _bundling(self, folder: Path, self_contained: bool | None) -> Iterator[None]:
        config, loaded_form = self.config, self.config.guide_bundled
        only_here = bool(config.guide) and not config.guide["revision"]
        config.guide_bundled = only_here or (loaded_form if self_contained is None else self_contained)
        try:
            try:
                guide = self._loaded_guide() if config.guide_bundled else None
            except ResourceError as error:
                if config.guide:
                    raise
                logger.warning("The model is saved without the guide, which sharp maps will have to fetch. %s", error)
                guide, config.guide_bundled = None, False
            if guide:
                guide.model.save_pretrained(folder / GUIDE_FOLDER)
            yield
        finally:
            config.guide_bundled = loaded_form
