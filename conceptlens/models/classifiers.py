"""Any image classifier, as one function from photos to each class's probability."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification, PreTrainedConfig, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

from conceptlens.messages import ConceptlensError, InputError, ResourceError, enough_memory
from conceptlens.models.adapters import is_adapter, open_adapter
from conceptlens.models.resolving import Models, is_ours
from conceptlens.storage.processes import pick_device
from conceptlens.storage.turns import give_way
from modeling_chili import ChiliClassifier
from modeling_common.model_card import last_name
from modeling_common.offline import NO_HUB_KERNELS, one_download, reachable_copy

ClassifierLike: TypeAlias = str | os.PathLike[str] | torch.nn.Module | Callable[[list[Image.Image]], Any]
Transform: TypeAlias = Callable[[Image.Image], Any]
Probabilities = dict[str, float]  # by the classifier's own names. A class that is left out has none.
_RETURNS = "It takes a list of PIL images, and returns for each a label, a dict of scores, or a row of scores."
_NO_SCORES = "The classifier gave no scores, or scores that are not numbers, such as NaN. Check it on one photo."
_OTHER_WAYS = (
    "Wrap the model in a function, or load it and give it with its `transform`, in Python. An audit also takes a table "
    "of its predictions."
)
_ROUNDING = 0.01  # of a sum of probabilities in half precision
_WEIGHT_FILES = (".pt", ".pth", ".bin", ".safetensors", ".ckpt", ".onnx", ".h5", ".keras", ".tflite", ".pb", ".pkl")


@dataclass
class Classifier:
    """`classes` are None for a function that names its answers itself. `model` is None if its weights are unknown."""

    name: str
    classes: list[str] | None
    run: Callable[[list[Image.Image]], Any]
    model: torch.nn.Module | None = None
    settings: str = ""  # all else that decides its answers
    scored_class: str | None = None  # what a model with one logit calls it
    prepare: Callable[[list[Image.Image]], torch.Tensor] | None = None  # its pixels, where they can be had
    group_of: Callable[[str], str] = str  # the label that one of its own classes counts for
    _gives_logits: bool = field(default=False, init=False)

    @torch.no_grad()
    def __call__(self, images: list[Image.Image], classes: Sequence[str] = ()) -> list[Probabilities]:
        """`classes` name the columns where the classifier gives rows of scores. Without them they are numbered."""
        give_way()
        given = self.guarded(self.run, images)
        given = given.logits if hasattr(given, "logits") else given
        given = given.detach().cpu().tolist() if isinstance(given, torch.Tensor) else given
        if isinstance(given, str | Mapping) or not hasattr(given, "__len__") or len(given) != len(images):
            raise InputError(f"The classifier did not give one answer for each of {len(images)} photos. {_RETURNS}")
        answers = [_named_scores(answer, classes) for answer in given]
        # Logits may happen to lie from 0 to 1, so one that does not speaks for all that follow.
        self._gives_logits |= any(len(row) > 1 and not 0 <= row.min() <= row.max() <= 1 for _, row in answers)
        return [self._summed(names, scores) for names, scores in answers]

    def guarded(self, step: Callable[[list[Image.Image]], Any], images: list[Image.Image]) -> Any:
        """The user's code may raise anything."""
        try:
            with enough_memory():
                return step(images)
        except ConceptlensError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(
                f"The classifier raised {type(error).__name__}: {cause.rstrip('.')}. It was given a list of "
                f"{len(images)} RGB photos as PIL images. Check it on one photo."
            ) from error

    def _summed(self, names: Sequence[str], scores: torch.Tensor) -> Probabilities:
        shares = scores.softmax(0) if self._gives_logits and len(scores) > 1 else scores
        probabilities = defaultdict[str, float](float)
        for name, share in zip(names, shares.tolist(), strict=True):
            probabilities[self.group_of(name)] += share  # ImageNet has two cranes
        return {name: min(share, 1) if len(scores) > 1 else share for name, share in probabilities.items()}


def _named_scores(answer: Any, classes: Sequence[str]) -> tuple[Sequence[str], torch.Tensor]:
    answer = answer.tolist() if isinstance(answer, torch.Tensor | np.ndarray | np.generic) else answer
    if isinstance(answer, list | tuple) and len(answer) == 1 and isinstance(answer[0], Real) and len(classes) != 1:
        answer = float(answer[0])
    if isinstance(answer, float) and not math.isfinite(answer):
        raise InputError(_NO_SCORES)
    # A lone number may be a class or a score. Only all the answers together tell which.
    if isinstance(answer, str | int | float):
        return [str(int(answer) if isinstance(answer, float) and answer.is_integer() else answer)], torch.ones(1)
    try:
        answer = [answer] if isinstance(answer, Mapping) and answer.keys() == {"label", "score"} else answer
        if not isinstance(answer, Mapping) and isinstance(answer[0], Mapping):  # as a pipeline gives them
            answer = {each["label"]: each["score"] for each in answer}
        names = list(map(str, answer)) if isinstance(answer, Mapping) else classes or _numbered(len(answer))
        scores = torch.tensor([float(s) for s in (answer.values() if isinstance(answer, Mapping) else answer)])
    except (TypeError, ValueError, LookupError) as error:
        raise InputError(f"The classifier answered {str(answer)[:80]}. {_RETURNS}") from error
    if len(scores) != len(names):
        raise InputError(
            f"The classifier gives {len(scores)} scores for {len(names)} classes. Name its classes with `classes`."
        )
    if not len(scores) or scores.isnan().any() or not scores.max().isfinite():
        raise InputError(_NO_SCORES)
    return names, scores


def _numbered(count: int) -> list[str]:
    return [str(at) for at in range(count)]


def of_ours(model: ChiliClassifier) -> Classifier:
    def prepare(images: list[Image.Image]) -> torch.Tensor:
        return torch.stack(list(map(model.config.preparation.pixels, images)))

    def run(images: list[Image.Image]) -> torch.Tensor:
        logits = model(prepare(images)).logits.float()
        return logits.sigmoid() if model.config.multi_label else logits.softmax(-1)

    return Classifier("a conceptlens classifier", list(model.config.classes), run, model, prepare=prepare)


def _output(model: torch.nn.Module, pixels: torch.Tensor) -> torch.Tensor:
    """Without dropout, and without changing the user's model or its batch statistics."""
    modes = {part: part.training for part in model.modules()}
    weight = next((each for each in model.parameters() if each.is_floating_point()), pixels)
    try:
        output = model.eval()(pixels.to(weight.device, weight.dtype))
    finally:
        for part, mode in modes.items():
            part.training = mode
    output = output["logits"] if isinstance(output, Mapping) else output
    return (output[0] if isinstance(output, tuple | list) else output).float().reshape(len(pixels), -1)


def _probabilities(logits: torch.Tensor, multi_label: bool = False) -> torch.Tensor:
    if logits.shape[-1] == 1:
        return torch.cat([-logits, logits], -1).sigmoid()
    return logits.sigmoid() if multi_label else logits.softmax(-1)


def _of_module(model: torch.nn.Module, transform: Transform) -> Classifier:
    """Nothing tells whether a transform is still the same, so it counts as a function."""

    def pixels(image: Image.Image) -> torch.Tensor:
        made = transform(image)
        made = made["pixel_values"][0] if isinstance(made, Mapping) else made  # as an image processor gives them
        if not isinstance(made, torch.Tensor | np.ndarray):
            raise InputError(f"The transform gave a {type(made).__name__}. It must turn one PIL image into a tensor.")
        return torch.as_tensor(made)

    def prepare(images: list[Image.Image]) -> torch.Tensor:
        return torch.stack(list(map(pixels, images)))

    def run(images: list[Image.Image]) -> torch.Tensor:
        scores = _output(model, prepare(images))
        # It may end in a softmax of its own. What a lone score is, only all the answers tell.
        sum_to_one = scores.min() >= 0 and (scores.sum(-1) - 1).abs().max() < _ROUNDING
        return scores if sum_to_one or scores.shape[-1] == 1 else scores.softmax(-1)

    names = getattr(getattr(model, "config", None), "id2label", None) or {}
    classes = [str(names[at]) for at in range(len(names))]
    return Classifier(type(model).__name__, classes if classes[1:] else None, run, prepare=prepare)


def _in_channels(images: list[Image.Image], count: int, name: str) -> list[Image.Image]:
    if count not in (1, 3):
        raise InputError(f"'{name}' takes {count} channels, and photos are read in grey or in RGB. {_OTHER_WAYS}")
    return [image.convert("L") for image in images] if count == 1 else images


def _processor(name: str, *places: str) -> Any:
    """From the first of the places that has one."""
    for place in places:
        with suppress(OSError, ValueError):
            return AutoImageProcessor.from_pretrained(place)
    raise ResourceError(
        f"Cannot open the image processor of '{name}'. Save it beside the model, or give a function instead."
    )


def _grey_options(processor: Any, name: str) -> dict[str, Any]:
    """A processor often keeps its default of three like means."""
    options: dict[str, Any] = {"do_convert_rgb": False}
    for setting in ("image_mean", "image_std") if getattr(processor, "do_normalize", False) else ():
        options[setting] = sorted(set(np.ravel(getattr(processor, setting)).tolist()))
        if len(options[setting]) > 1:
            raise InputError(f"'{name}' takes grey photos, and its processor's {setting} is for colour. Correct that.")
    return options


def _of_transformers(model: PreTrainedModel, name: str, *places: str) -> Classifier:
    """It may be wrapped by peft."""
    config, processor = model.config, _processor(name, *places, model.name_or_path)
    names = [str(config.id2label[at]) for at in range(len(config.id2label))]
    if config.problem_type == "regression" and names[1:]:
        raise InputError(f"'{name}' is a regression of {len(names)} values, and has no classes. Name a classifier.")
    channels = getattr(getattr(config, "vision_config", config), "num_channels", 3)
    options = _grey_options(processor, name) if channels == 1 else {}

    def prepare(images: list[Image.Image]) -> torch.Tensor:
        return processor(_in_channels(images, channels, name), return_tensors="pt", **options)["pixel_values"]

    def run(images: list[Image.Image]) -> torch.Tensor:
        return _probabilities(_output(model, prepare(images)), config.problem_type == "multi_label_classification")

    adapters = getattr(model, "peft_config", None) and (model.peft_config, model.active_adapters)
    settings = f"{config.to_json_string()} {processor.to_json_string()} {adapters}"
    if names[1:]:
        return Classifier(name, names, run, model, settings, prepare=prepare)
    return Classifier(name, ["0", "1"], run, model, settings, None if names == ["LABEL_0"] else names[0], prepare)


def _of_timm(model: Any) -> Classifier:
    import timm

    settings = timm.data.resolve_model_data_config(model)
    channels = getattr(model, "in_chans", settings["input_size"][0])
    if channels == 1:  # its settings may still be those for colour, which timm's own loader averages too
        settings |= {name: (float(np.mean(settings[name])),) for name in ("mean", "std")}
    transform, classes = timm.data.create_transform(**settings), model.pretrained_cfg.get("label_names")
    if not classes and model.num_classes == 1000:
        classes = timm.data.ImageNetInfo().label_descriptions()

    def prepare(images: list[Image.Image]) -> torch.Tensor:
        return torch.stack(list(map(transform, _in_channels(images, channels, name))))

    def run(images: list[Image.Image]) -> torch.Tensor:
        return _probabilities(_output(model, prepare(images)))

    name = model.pretrained_cfg.get("architecture", type(model).__name__)
    classes = list(classes or _numbered(max(model.num_classes, 2)))
    return Classifier(name, classes, run, model, f"{model!r} {settings}", prepare=prepare)


@one_download()
def _opened(source: str, device: torch.device) -> Classifier:
    place, name = reachable_copy(source), Path(source).resolve().name if Path(source).is_dir() else source
    try:
        config, _ = PreTrainedConfig.get_config_dict(place)
        if is_adapter(place):
            if adapted := open_adapter(place):
                return _of_transformers(adapted.to(device), name, place)
        elif "pretrained_cfg" in config and not config.get("architectures"):  # as timm itself saves
            import timm

            model = timm.create_model(f"{'local-dir' if Path(place).is_dir() else 'hf-hub'}:{place}", pretrained=True)
            if model.num_classes:
                return replace(_of_timm(model.to(device)), name=name)
        elif config.get("model_type") in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES:
            model, report = AutoModelForImageClassification.from_pretrained(
                place, output_loading_info=True, **NO_HUB_KERNELS
            )
            if not report["missing_keys"]:  # else its head would be random
                return _of_transformers(model.to(device), name, place)
    except ImportError as error:
        remedy = (
            "timm: pip install timm" if "timm" in str(error) else f"a library. {str(error).strip().splitlines()[0]}"
        )
        raise ResourceError(f"'{source}' needs {remedy}") from error
    except ConceptlensError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise ResourceError(f"Cannot open '{source}' as a classifier: {str(error).splitlines()[0]}") from error
    raise InputError(
        f"'{source}' has no trained image classification head. Name a classifier; a backbone goes in --model."
    )


def _refuse_bare_weights(source: str) -> None:
    path = Path(source)
    is_bare_folder = path.is_dir() and not any(path.glob("*config.json"))
    if path.is_file() or (is_bare_folder and any(file.suffix in _WEIGHT_FILES for file in path.iterdir())):
        if (path.parent / "config.json").is_file() and path.is_file():
            raise InputError(f"'{source}' is one file. Name the model's folder. If that is none: {_OTHER_WAYS}")
        raise InputError(f"'{source}' does not say what its model is, or how it takes photos. {_OTHER_WAYS}")


def is_our_classifier(source: ClassifierLike | None) -> bool:
    if isinstance(source, str | os.PathLike):
        name = os.path.expanduser(source)  # noqa: PTH111
        _refuse_bare_weights(name)
        return not is_adapter(name) and is_ours(source)
    return is_ours(source)


def fit_splits_file(source: Any) -> Path | None:
    """The `splits.csv` that one of our classifiers was fitted by, if it lies beside it."""
    models = Models(source)
    return models.splits_file(ChiliClassifier) if ChiliClassifier in models else None


def load_classifier(
    source: ClassifierLike, device: str | None = None, transform: Transform | None = None
) -> Classifier:
    if transform is not None:
        if not isinstance(source, torch.nn.Module) or not callable(transform):
            raise InputError("`transform` is a function from a PIL image to a tensor, for a loaded torch.nn.Module.")
        return _of_module(source, transform)
    if is_our_classifier(source):
        return of_ours(Models(source, device=device).load(ChiliClassifier))  # type: ignore[arg-type]
    if isinstance(source, str | os.PathLike):
        return _opened(os.path.expanduser(source), pick_device(device))  # noqa: PTH111
    base = getattr(source, "get_base_model", lambda: source)()
    if isinstance(base, PreTrainedModel):  # peft may wrap it
        place = base.name_or_path
        return _of_transformers(source, last_name(place) if Path(place).is_dir() else place)
    if hasattr(source, "pretrained_cfg"):
        return _of_timm(source)
    if isinstance(source, torch.nn.Module):
        raise InputError(
            f"Cannot tell how to give photos to a {type(source).__name__}. Give its `transform` too, which turns one "
            "PIL image into a tensor."
        )
    if not callable(source):
        raise InputError(f"A {type(source).__name__} is no classifier. Wrap it in a function. {_RETURNS}")
    return Classifier(getattr(source, "__name__", type(source).__name__), None, source)
