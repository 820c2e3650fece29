"""The one resolver of `--model`: from whatever names a model to one that is ready to run."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import torch
from transformers.utils import cached_file

from conceptlens.messages import InputError, ResourceError, logger
from conceptlens.models.fast import FAST, fastest, warn_if_slow
from conceptlens.models.fingerprints import remembering_fingerprints
from conceptlens.models.openclip import converted, is_openclip
from conceptlens.storage.cache import cache_folder
from conceptlens.storage.processes import pick_device
from conceptlens.storage.workspace import SPLITS, read_records
from modeling_celf import CelfExtractor, CelfRetriever
from modeling_chili import ChiliClassifier, ChiliModel
from modeling_common.backbone import Backbone
from modeling_common.backbone_loading import DEFAULT_BACKBONE
from modeling_common.modeling_base import ConceptModel, as_dtype
from modeling_common.offline import reachable_copy
from modeling_common.staging import sweep

ModelLike: TypeAlias = str | os.PathLike[str] | ConceptModel
Dtype: TypeAlias = str | torch.dtype | None
Model = TypeVar("Model", bound=ConceptModel)

# Each kind's stage in `fit`, which is also its folder there.
FITTED: dict[type[ConceptModel], str] = {
    CelfExtractor: "extractor",
    CelfRetriever: "retriever",
    ChiliClassifier: "classifier",
}
_CLASSES: dict[object, type[ConceptModel]] = {"chili": ChiliModel, **{k.config_class.model_type: k for k in FITTED}}


def is_converted(backbone: Backbone) -> bool:
    """A converted backbone lies in the cache, which may be cleared, so a model on it is saved self-contained."""
    return Path(backbone.identity.id).is_relative_to(cache_folder().resolve() / "openclip")


def _located(source: str) -> tuple[str, dict[str, Any]]:
    """Where a model lies in transformers' format, and its config."""
    place, cause = source, None
    if not Path(place).is_file():
        place = reachable_copy(source)
        try:
            config = {**json.loads(Path(cached_file(place, "config.json")).read_bytes())}
            # timm's repositories have a config of the image encoder alone.
            if config.get("model_type") not in (None, "timm_wrapper") or not is_openclip(place):
                return source, config
        except (OSError, ValueError, TypeError) as error:
            cause = error
    if is_openclip(place):
        return _located(str(converted(source)))
    raise ResourceError(f"There is no saved model at '{source}'. Name a folder or Hub id that has one.") from cause


def _inside(folder: Path) -> list[str]:
    """The models of a folder of `fit`, less those that its last run left over from other data."""
    for place in (folder, *(folder / stage for stage in FITTED.values())):
        sweep(place)  # a killed run may have been replacing a model
    records, stages = read_records(folder), [stage for stage in FITTED.values() if (folder / stage).is_dir()]
    outdated = records.get("results", {}).get("outdated", {})
    current = [
        stage for stage in stages if stage not in outdated or outdated[stage] != records.get(stage, {}).get("key")
    ]
    for stage in sorted({*stages} - {*current}):
        logger.warning("'%s' is from an earlier fit on other data, so it is used only if you name it.", folder / stage)
    return [str(folder / stage) for stage in current]


def is_ours(source: object) -> bool:
    """Whether it names one of our models, or a folder of `fit`."""
    if not isinstance(source, str | os.PathLike):
        return getattr(getattr(source, "config", None), "model_type", None) in _CLASSES
    name = os.path.expanduser(source)  # noqa: PTH111
    is_fit_folder = any(Path(name, stage).is_dir() for stage in FITTED.values())
    return is_fit_folder or _located(name)[1].get("model_type") in _CLASSES


class Models:
    """What some `--model` values hold. Each model loads when it is asked for, and they share backbones."""

    def __init__(self, *sources: ModelLike | None, device: str | None = None, dtype: Dtype = None) -> None:
        self.device, self._device_named = pick_device(device), device is not None
        self._named_dtype, self.dtype = dtype, None if dtype == FAST else as_dtype(dtype)
        warn_if_slow(self.dtype, self.device)
        self._found: dict[type[ConceptModel], tuple[str | ConceptModel, dict[str, Any]]] = {}
        self._loaded: dict[type[ConceptModel], Any] = {}
        for source in sources:
            if isinstance(source, str | os.PathLike):
                name = os.path.expanduser(source)  # noqa: PTH111
                for place in _inside(Path(name)) or [name]:
                    self._add(*_located(place))
            elif source is not None and is_ours(source):
                self._add(source, source.config.to_dict())
            elif source is not None:
                raise InputError(
                    f"A {type(source).__name__} is not one of our models. Give a folder or a Hub id instead. "
                    "To score a function, see conceptlens.evaluation."
                )

    def _add(self, source: str | ConceptModel, config: dict[str, Any]) -> None:
        kind = _CLASSES.get(config.get("model_type"), ChiliModel)
        if "pretrained_cfg" in config or "ForImageClassification" in str(config.get("architectures")):
            raise InputError(
                f"'{source}' is an image classifier that conceptlens did not fit. To test it, run: "
                "conceptlens audit DATA --classifier ID_OR_DIR --out DIR. `explain` takes it in the same way."
            )
        if (other := self._found.setdefault(kind, (source, config))[0]) != source:
            role = FITTED.get(kind, "CHILI model or backbone")
            raise InputError(f"--model takes one {role}, and '{other}' and '{source}' are two. Name one.")

    def __contains__(self, kind: type[ConceptModel]) -> bool:
        return kind in self._found

    def load(self, kind: type[Model], *others: type[Model]) -> Model:
        """The first of these kinds that is there."""
        if (chosen := next((each for each in (kind, *others) if each in self), None)) is None:
            held = " and ".join(f"a '{config.get('model_type')}' model" for _, config in self._found.values())
            wanted = " or ".join(f"{FITTED[each]}/" for each in (kind, *others))
            raise InputError(f"--model holds {held or 'nothing'}. Name the {wanted} folder that `fit` wrote.")
        if chosen not in self._loaded:
            source, config = self._found[chosen]
            given = None if isinstance(source, str) else source
            self._loaded[chosen] = self._sped_up(self._opened(chosen, source, config), given)
        return self._loaded[chosen]

    def _sped_up(self, model: Model, given: ConceptModel | None = None) -> Model:
        """A model that was `given` loaded has its owner's precision by default, and itself stays as it is."""
        wanted = self._named_dtype or (FAST if given is None else None)
        backbone = fastest(model.backbone) if wanted == FAST else model.backbone
        if backbone is not model.backbone:
            model = type(model).from_model(model) if model is given else model
            model.attach(backbone)
        return model

    @remembering_fingerprints()
    def _opened(self, kind: type[Model], source: str | ConceptModel, config: dict[str, Any]) -> Model:
        if not isinstance(source, str):  # AutoModel's classes are copies of ours, and may be older
            fits = isinstance(source, kind) and self.dtype in (None, source.backbone.precision)
            model = source if fits else kind.from_model(source, self.dtype)
            return model.to(self.device) if self._device_named else model
        if config.get("model_type") not in _CLASSES:
            return ChiliModel.from_backbone(source, self.dtype).to(self.device)
        backbones = {model.backbone.identity.fingerprint: model.backbone for model in self._loaded.values()}
        shared = None if config.get("fine_tuned") else backbones.get(config.get("backbone_fingerprint"))
        return kind.from_pretrained(source, backbone=shared, dtype=self.dtype).to(self.device)

    def chili(self, calibrated: Callable[[ChiliModel], ChiliModel] = lambda model: model) -> ChiliModel:
        """The CHILI model or backbone that was named; else one on a fitted model's backbone; else the default.

        One that is made anew, on a bare backbone, goes through `calibrated`.
        """
        if ChiliModel in self:
            is_stored = self._found[ChiliModel][1].get("model_type") in _CLASSES
            return self.load(ChiliModel) if is_stored else calibrated(self.load(ChiliModel))
        if not self._found:
            return calibrated(self._sped_up(self._opened(ChiliModel, DEFAULT_BACKBONE, {})))
        lender = self.load(*reversed(FITTED))
        if not isinstance(lender, ChiliClassifier):
            return calibrated(ChiliModel.from_backbone(lender.backbone))
        if lender.config.detects:
            return ChiliModel.from_localizer(lender.localizer)
        # With the classifier's own settings, so that the object scores are those that it reads.
        settings = {name: getattr(lender.config, name) for name in ("prompt_template", "resize")}
        model = calibrated(ChiliModel.from_backbone(lender.backbone, **settings))
        ours, theirs = model.localizer.head_weights, lender.localizer.head_weights
        if not torch.allclose(ours, theirs, atol=1e-3):  # processors differ that much
            model.config.calibration, model.config.refinement = lender.config.calibration, None
        model.localizer.head_weights = theirs
        return model

    def splits_file(self, kind: type[ConceptModel]) -> Path | None:
        """The `splits.csv` that a fitted model was trained by, if it still lies beside the model."""
        source, stage = self._found[kind][0], FITTED[kind]
        place = Path(source if isinstance(source, str) else source.name_or_path).resolve()
        records = read_records(place.parent)
        if place.name != stage or stage not in records or not (place.parent / SPLITS).is_file():
            return None
        belongs = "results" not in records or records["results"]["stages"].get(stage) == records[stage].get("key")
        return place.parent / SPLITS if belongs else None
