"""What was learnt of some names, and how it enters a model."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from conceptlens.messages import InputError
from modeling_common.configuration_base import saved_config
from modeling_common.migration import FORMAT_VERSION
from modeling_localizer.detectors import feature_sizes
from modeling_localizer.localizer import ConceptLocalizer

Unseen = dict[str, dict[str, float]]  # a name's log odds in each photo, by probes that never saw that photo


@dataclass
class Lesson:
    """The first tensors are those of `FewShotProbes`, for these `names`. The others come from held-out photos."""

    names: list[str]
    location: torch.Tensor
    exclusions: torch.Tensor
    presence: torch.Tensor
    detectors: torch.Tensor | None = None
    places: dict[str, list[str]] = field(default_factory=dict)
    verdicts: dict[str, list[str]] = field(default_factory=dict)
    accuracies: dict[str, float | None] = field(default_factory=dict)
    unseen: Unseen = field(default_factory=dict)


def refuse_to_forget(out: str | Path, kept: Iterable[str]) -> None:
    """Stop if the model in `out` was taught more than the one that is to replace it."""
    known = {name.casefold() for name in kept}
    taught = saved_config(out).get("taught") or ()
    if lost := [name for name in taught if name.casefold() not in known]:
        raise InputError(
            f"The model in '{out}' was taught {lost[:5]}, which would be lost. Name another --out, or to teach it "
            "more, run `teach` with that folder as --model."
        )


def detectors_of(localizer: ConceptLocalizer, detectors: torch.Tensor | None, count: int) -> torch.Tensor:
    """These, or else detectors that pass the best patch's logit on as it is."""
    if detectors is not None:
        return detectors.cpu().clone()
    width = sum(feature_sizes(localizer.backbone.embedding_size, localizer.patch_encoder.width))
    return torch.cat([torch.ones(1, count), torch.zeros(width + 1, count)])


def add_lesson(localizer: ConceptLocalizer, lesson: Lesson) -> None:
    """What the model was taught before stays, unless it is taught again."""
    config, again, earlier = localizer.config, {name.casefold() for name in lesson.names}, localizer.probes
    kept = [at for at, name in enumerate(localizer.taught) if name.casefold() not in again]
    tensors = {name: getattr(lesson, name) for name in ("location", "exclusions", "presence")}
    if lesson.detectors is not None or (earlier and earlier.detectors is not None):
        before = detectors_of(localizer, earlier.detectors if earlier else None, len(localizer.taught))[:, kept]
        tensors["detectors"] = torch.cat([before, detectors_of(localizer, lesson.detectors, len(lesson.names))], 1)
    if earlier:
        tensors["location"] = torch.cat([earlier.location[:, kept].cpu(), lesson.location], 1)
        tensors["presence"] = torch.cat([earlier.presence[:, kept].cpu(), lesson.presence], 1)
        tensors["exclusions"] = torch.block_diag(earlier.exclusions[kept][:, kept].cpu(), lesson.exclusions)
    localizer.set_parts({f"probes.{name}": tensor for name, tensor in tensors.items()})
    accuracies = {name: value for name, value in (config.taught_accuracy or {}).items() if name.casefold() not in again}
    config.taught = [*(localizer.taught[at] for at in kept), *lesson.names]
    config.taught_accuracy = accuracies | lesson.accuracies
    config.guide, config.format_version = localizer.patch_encoder_pin(), FORMAT_VERSION
