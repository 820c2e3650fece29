"""What every form of DATA becomes. Images and masks stay on disk until they are needed."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from conceptlens.data.marks import Mark
from conceptlens.messages import InputError, logger
from conceptlens.storage.keys import file_stamp
from dataset_scripts.coco import same_shape
from modeling_common.images import ImagePreparation, UnreadableImageError, open_image, stored_turn

if TYPE_CHECKING:
    import torch

_SPLITS = {
    "train": "train", "training": "train", "val": "validation", "valid": "validation", "validation": "validation",
    "dev": "validation", "test": "test", "testing": "test", "trainval": "train", "restval": "train",
}  # fmt: skip
_PREVIEW_SIDE = 448


def split_named(text: str) -> str | None:
    """The split that a name such as "Val", "train2017" or "test_set" stands for."""
    match = re.fullmatch(r"([a-z]+?)[ _-]?(?:set|data|images|\d+)?", text.strip().lower())
    return _SPLITS.get(match[1]) if match else None


def split_within(name: str) -> str | None:
    """That of one of a name's words, as in "leaves_train-0003"."""
    return next(filter(None, map(split_named, re.split(r"[\W_]+", name))), None)


class Embedded:
    """Marks a source that returns bytes which never change, such as a data set's cell."""

    __slots__ = ()


@dataclass(slots=True)
class Caption:
    """One of a photo's captions."""

    text: str
    concepts: list[str] | None = None  # the user's own concepts for this caption
    row: int = 0  # its place in a table, whose order outputs keep


@dataclass(slots=True)
class Sample:
    """One image with all that is known about it."""

    name: str
    source: Any = None  # a path, bytes, a PIL image, an array, or a function that returns one; None without an image
    captions: list[Caption] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    split: str | None = None
    group: str | None = None
    concepts: list[str] | None = None  # everything known to be present, or None where nobody said
    regions: dict[str, Callable[[], np.ndarray]] = field(default_factory=dict)
    points: dict[str, tuple[float, float] | None] = field(default_factory=dict)  # a part's (x, y), None if hidden
    unknown_labels: Sequence[str] = ()  # the classes of which its table says neither yes nor no
    relabelled: str | None = None  # names the row that added another label to an earlier row's
    marks: Sequence[Mark] = ()  # a table's points and boxes
    columns: dict[Any, list[Any]] | None = None  # its rows' cells, by their table's heading
    short_name: str | None = None  # where `name` is a whole path
    _hashed: tuple[Any, str] | None = field(default=None, repr=False, compare=False)  # a stamp, and its content hash
    _warned: bool = field(default=False, repr=False, compare=False)

    @property
    def shown_name(self) -> str:
        """For pages and tables that others may see."""
        return self.short_name or self.name

    def _resolved(self) -> Any:
        source = self.source() if callable(self.source) else self.source
        if source is None:
            raise UnreadableImageError(f"'{self.name}' has no image. Fill in its image cell.")
        return source

    def open(self) -> Image.Image:
        return open_image(self._resolved(), self._warn_once)

    def preview(self, least_side: int = _PREVIEW_SIDE) -> Image.Image:
        """For what is shown or compared small. A large JPEG comes reduced, which takes a fraction of the time."""
        return open_image(self._resolved(), self._warn_once, least_side)

    def pixels(self, preparation: ImagePreparation) -> "torch.Tensor":
        """Decoded at twice their size or more, so that the preparation's own filter decides how they look."""
        return preparation.pixels(self.preview(max(2 * preparation.size, _PREVIEW_SIDE)))

    def _warn_once(self, message: str) -> None:
        if not self._warned:
            logger.warning("%s", message.replace("The image", f"'{self.name}'", 1))
        self._warned = True

    def content_hash(self) -> str:
        """Remembered only where a change would be noticed, so never for a PIL image or an array."""
        if self._hashed and self._hashed[0] is self.source:
            return self._hashed[1]
        content = self._resolved()
        stamp: Any = self.source if isinstance(content, bytes) and isinstance(self.source, bytes | Embedded) else None
        if isinstance(content, Path):
            with suppress(OSError, ValueError):  # `open_image` names the cause
                stamp = file_stamp(content)
                if self._hashed and self._hashed[0] == stamp:
                    return self._hashed[1]
                content = content.read_bytes()
        if not isinstance(content, bytes):
            image = open_image(content)
            content = repr(image.size).encode() + image.tobytes()
        digest = hashlib.sha256(content).hexdigest()
        self._hashed = None if stamp is None else (stamp, digest)
        return digest

    def version(self) -> str | None:
        """Changes whenever the content does, and spares reading a file. None if there is nothing to read."""
        with suppress(OSError, ValueError):
            stamp = file_stamp(self.source) if isinstance(self.source, Path) else None
            return f"{stamp[0].name} {stamp[1:]}" if stamp else self.content_hash()
        return None

    def parts(self) -> dict[str, list[tuple[float, float]]]:
        """Each part's visible `points`. Left and right count as one part, since a prompt cannot tell them apart."""
        parts: dict[str, list[tuple[float, float]]] = {}
        for name, point in self.points.items():
            parts.setdefault(re.sub(r"^(left|right) ", "", name), []).extend([point] if point else [])
        return parts

    def mask(self, concept: str, size: tuple[int, int]) -> np.ndarray:
        """A region as a bool array for the upright image, whose (width, height) is `size`.

        A mask drawn on a photo's stored, sideways pixels turns with it; one drawn before the photo shrank shrinks too.
        """
        mask = self.regions[concept]()
        if mask.shape == size[::-1]:
            return mask
        picture = Image.fromarray(mask)
        if same_shape(picture.size[::-1], size) and size[0] != size[1] and (turn := stored_turn(self._resolved())):
            picture = picture.transpose(turn)
        if not same_shape(picture.size, size):
            raise InputError(
                f"The mask of '{concept}' is {mask.shape[1]}×{mask.shape[0]} but the image '{self.name}' is "
                f"{size[0]}×{size[1]}. Make masks in the shape of the upright image."
            )
        return np.array(picture.resize(size, Image.Resampling.NEAREST))


@dataclass
class Data(Sequence[Sample]):
    """The samples of DATA, whatever its form."""

    name: str
    samples: list[Sample]
    files: set[str] = field(default_factory=set)  # the tables and annotations that it was read from
    named: Mapping[str, str] = field(default_factory=dict)  # the columns that the user named, by their roles
    unused: Sequence[Any] = ()  # the columns that have no role
    origin: str | None = None  # the path or the id that the user gave
    variant: str | None = None

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Sample:  # type: ignore[override]
        return self.samples[index]

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def __repr__(self) -> str:
        return f"Data({self.name!r}, {len(self)} samples)"

    @property
    def splits(self) -> set[str]:
        return {sample.split for sample in self if sample.split}

    def sources(self) -> Iterator[object]:
        """Every file behind it, which no output may replace."""
        return chain(self.files, (sample.source for sample in self))

    def where(self, keep: Callable[[Sample], object]) -> "Data":
        return replace(self, samples=[sample for sample in self if keep(sample)])

    def split(self, name: str | None) -> "Data":
        """One split's samples; all of them for None or "all"."""
        if name in (None, "all"):
            return self
        wanted = split_named(name)
        if wanted not in self.splits:
            raise InputError(f"'{self.name}' has no split '{name}'. Use one of {[*sorted(self.splits), 'all']}.")
        return replace(self.where(lambda sample: sample.split == wanted), name=f"{self.name}, {wanted} split")

    def captions(self) -> list[tuple[Sample, Caption]]:
        """Every caption with its sample, in the order of the source."""
        return sorted(((s, caption) for s in self for caption in s.captions), key=lambda pair: pair[1].row)

    def with_images(self) -> "Data":
        if all(sample.source is None for sample in self):
            raise InputError(f"'{self.name}' holds no images. Add an image column, or name it with --image-column.")
        return self
