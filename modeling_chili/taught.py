"""Concepts that were taught by example: linear probes on the guide's features."""

from dataclasses import dataclass

import torch

from modeling_chili.refinement import blur

WHERE_GRID = 32  # the guide's patches a side
WHETHER_GRID = 16  # presence is read from the backbone's own pixels, so that every way of calling the model agrees
LIFT = 0.5  # of a map's logits: a probe fitted to few photos is timid at the edges of a part in a new one


def with_neighbours(features: torch.Tensor) -> torch.Tensor:
    """What the probes for where read: each of the features (..., patches, dim) mixed with those beside it."""
    return blur(WHERE_GRID, 0.5, features.device) @ features


def probe_logits(features: torch.Tensor, probes: torch.Tensor, rivals: torch.Tensor | None = None) -> torch.Tensor:
    """(..., patches, concepts). The last row of `probes` is biases; `rivals` marks pairs that never share a pixel."""
    logits = features @ probes[:-1] + probes[-1]
    return logits if rivals is None else logits - (logits.clamp(max=30).exp() @ rivals).log1p()


@dataclass
class Taught:
    names: list[str]
    where: torch.Tensor  # (dim + 1, concepts)
    rivals: torch.Tensor  # (concepts, concepts)
    whether: torch.Tensor  # (dim + 1, concepts): the highest of its logits is that of presence

    def column(self, text: str) -> int | None:
        """The longest taught name that a text ends in, singular or plural: "beak" for "long beaks"."""
        said = f" {' '.join(text.casefold().replace('_', ' ').split())}"
        names = [name.casefold().replace("_", " ") for name in self.names]
        if (unquoted := said.strip(' "“”')) in names:  # a typed list needs the marks around a name with a comma
            return names.index(unquoted)
        matches = [
            (len(name), index)
            for index, name in enumerate(names)
            if said.endswith((f" {name}", f" {name}s", f" {name}es")) or f"{said}s".endswith(f" {name}")
        ]
        return max(matches)[1] if matches else None
