"""Reading the Teach tab's photos, and the clicks on them."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from conceptlens.app.inputs import Photo, Refusal, prepared, read_photo, read_text
from conceptlens.app.limits import MAX_CONCEPT_CHARACTERS, MAX_TAUGHT_PHOTOS
from modeling_common.images import ImagePreparation


class Click(NamedTuple):
    """A visitor's mark on one photo."""

    photo: str  # its digest
    concept: str
    x: float  # as shares of the photo's sides
    y: float


def read_photos(uploads: Any, preparation: ImagePreparation) -> tuple[tuple[Photo, ...], dict[str, str]]:
    """Those that open, and by name why the others do not."""
    if not isinstance(uploads, list) or not uploads:
        raise Refusal("Upload a few photos of one kind. Five that you mark do well.")
    photos, left_out = dict[Photo, None](), {}
    for upload in uploads:
        try:
            photo = read_photo(upload)
            if len(photos) < MAX_TAUGHT_PHOTOS:  # more are refused, and so not worth decoding
                prepared(photo, preparation)
            photos[photo] = None
        except Refusal as refusal:
            left_out[Path(str(upload.get("path"))).name if isinstance(upload, dict) else "A file"] = str(refusal)
    if len(photos) > MAX_TAUGHT_PHOTOS:
        raise Refusal(f"These are {len(photos)} photos, and the limit is {MAX_TAUGHT_PHOTOS}. Remove some.")
    return tuple(photos), left_out


def read_clicks(text: Any, photos: tuple[Photo, ...]) -> tuple[Click, ...]:
    """Those on these photos. Names that differ in case are one part."""
    digests, spelt, clicks = {photo.digest for photo in photos}, dict[str, str](), []
    try:
        for click in (Click(**mark) for mark in json.loads(read_text(text))):
            if click.photo in digests:
                name = " ".join(read_text(click.concept).split())[:MAX_CONCEPT_CHARACTERS]
                x, y = (min(1.0, max(0.0, float(share))) for share in (click.x, click.y))
                clicks.append(Click(click.photo, spelt.setdefault(name.casefold(), name), x, y))
    except (TypeError, ValueError) as error:
        raise Refusal(
            "Give the marks as a JSON list of photo (its SHA-256), concept, x and y (from 0 to 1)."
        ) from error
    return tuple(clicks)
