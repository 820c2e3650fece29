"""A model that owns a `ConceptLocalizer`."""

import copy
from dataclasses import fields
from typing import Any, TypeVar

from modeling_common.backbone import Backbone
from modeling_common.configuration_base import ConceptConfig
from modeling_common.patch_reader import PatchReader, PatchReadingModel
from modeling_localizer.configuration_localizer import LocalizerConfig
from modeling_localizer.localizer import ConceptLocalizer

Model = TypeVar("Model", bound="LocalizingModel")
_OWN_SETTINGS = {field.name for field in fields(LocalizerConfig)} - {field.name for field in fields(ConceptConfig)}
_LENT_SETTINGS = (_OWN_SETTINGS - {"traced_layers", "traced_heads", "guide_bundled"}) | {"resize", "image_settings"}


class LocalizingModel(PatchReadingModel):
    """The base of the CHILI model and of the classifier."""

    def _build(self) -> None:
        self.localizer = ConceptLocalizer(self.config)

    @classmethod
    def _geometry(cls, backbone: Backbone) -> dict[str, Any]:
        return {"traced_layers": backbone.traced_layers, "traced_heads": backbone.heads}

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        self.localizer.attach(backbone)

    @property
    def patch_reader(self) -> PatchReader:
        return self.localizer

    @classmethod
    def from_localizer(cls: type[Model], localizer: ConceptLocalizer, **settings: Any) -> Model:
        """A new model with a copy of another's localizer, on the same backbone."""
        lent = {name: copy.deepcopy(getattr(localizer.config, name)) for name in _LENT_SETTINGS}
        model = cls.from_backbone(localizer.backbone, **lent | settings)
        model.localizer.load_state_dict(localizer.state_dict(), strict=False)  # `settings` may leave parts out
        model.localizer.share_patch_encoder(localizer)
        return model
