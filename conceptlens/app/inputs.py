"""Checking what a visitor gives. Text is never taken for a file's or a model's name."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import tifffile
import torch
from PIL import Image, UnidentifiedImageError

from conceptlens.app.guard import is_upload
from conceptlens.app.limits import MAX_CONCEPT_CHARACTERS, MAX_MEGAPIXELS
from conceptlens.data.pictures import thumbnail
from conceptlens.data.typed import conjuncts, typed_entries
from conceptlens.messages import InputError
from modeling_common.images import ImagePreparation, open_image

KEPT_PHOTOS = 32
# Pillow opens many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "MPO", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF", "AVIF")
_UNREADABLE = "This file is not a whole photo. Upload a JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC or AVIF."
_TOO_LARGE = f"This photo has more than {MAX_MEGAPIXELS} megapixels, which is the limit. Scale it down."


class Refusal(InputError):
    """Input that cannot be answered. Its message, unlike any other error's, is shown to the visitor."""


@dataclass(frozen=True)
class Photo:
    """Equal to any other of the same content, so that it can key a cache."""

    digest: str
    path: Path = field(compare=False)

    @property
    def name(self) -> str:
        return self.path.name


def read_photo(upload: Any) -> Photo:
    """`upload` is what Gradio's image and file components send."""
    if not isinstance(upload, dict) or not is_upload(upload.get("path")):
        raise Refusal("Upload a photo, or click an example.")
    path = Path(upload["path"])
    if not path.is_file():
        raise Refusal("This photo is no longer on the server. Upload it again.")
    return Photo(hashlib.sha256(path.read_bytes()).hexdigest(), path)


def _pixel_count(path: Path) -> int:
    """From the file's header alone."""
    try:
        with Image.open(path) as stored:
            if stored.format not in _FORMATS:
                raise Refusal(_UNREADABLE)
            return stored.width * stored.height
    except UnidentifiedImageError:
        try:
            with tifffile.TiffFile(path) as tiff:
                return tiff.pages.first.size // min(tiff.pages.first.samplesperpixel, 4)
        except Exception as error:  # a damaged header raises many kinds
            raise Refusal(_UNREADABLE) from error


def opened(photo: Photo) -> Image.Image:
    try:
        if _pixel_count(photo.path) > MAX_MEGAPIXELS * 10**6:
            raise Refusal(_TOO_LARGE)
        return open_image(photo.path)
    except Image.DecompressionBombError as error:
        raise Refusal(_TOO_LARGE) from error
    except OSError as error:  # its message holds the server's path
        raise Refusal(_UNREADABLE) from error


@lru_cache(KEPT_PHOTOS)
def prepared(photo: Photo, preparation: ImagePreparation) -> tuple[torch.Tensor, Image.Image]:
    """A batch of the photo alone, and its thumbnail."""
    image = opened(photo)
    return preparation.pixels(image)[None], thumbnail(image)


def read_text(text: Any) -> str:
    if not isinstance(text, str | None):
        raise Refusal("Give text, not a list, number or file.")
    return (text or "").encode(errors="replace").decode()  # tokenizers refuse half an emoji


def check_list(names: list[str], most: int, kind: str = "concepts") -> list[str]:
    if not names:
        raise Refusal(f"Type some {kind}, with commas between them, as in “beak, wing”.")
    if len(names) > most:
        raise Refusal(f"These are {len(names)} {kind}, and the limit is {most}. Remove some.")
    longest = max(names, key=len)
    if len(longest) > MAX_CONCEPT_CHARACTERS:
        raise Refusal(f"“{longest[:30]}…” has more than {MAX_CONCEPT_CHARACTERS} characters. Split it with commas.")
    return names


def read_list(text: Any, most: int, kind: str) -> list[str]:
    """The entries as they were typed, repeats too."""
    return check_list(typed_entries(read_text(text)), most, kind)


def read_concepts(text: Any, most: int) -> tuple[list[str], list[str]]:
    """Each concept once. They come a second time, for the page to show, if an "and" or "or" was taken as a comma."""
    entries = typed_entries(read_text(text))
    names = check_list(list(dict.fromkeys(name for entry in entries for name in conjuncts(entry))), most)
    return names, names if any(conjuncts(entry)[1:] for entry in entries) else []
