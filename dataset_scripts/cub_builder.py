"""The `datasets` builder of CUB caption-concept pairs (CELF, section 4 and appendix F.2.3)."""

from collections.abc import Sequence
from typing import Any, ClassVar

from datasets import BuilderConfig, Features, Image, List, Value

from dataset_scripts.base import Builder, hashed_split, in_splits, logger, subsample
from dataset_scripts.cub import CubAttribute, CubImage, read_cub
from dataset_scripts.sources import native_folder, photo_value, report_skipped, upright_size

URL = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1"
_SURE_ENOUGH = ("definitely", "probably")


class Cub(Builder):
    """One row a photo, in the data set's own train and test splits."""

    BUILDER_CONFIGS: ClassVar = [BuilderConfig("default")]
    TITLE = "CUB-200-2011 concepts"
    ABOUT = (
        'Bird photos with the attributes marked "definitely" or "probably" present as concepts, a caption made from '
        "them by a template, the species, the box, the visible part points and any human captions."
    )
    CREDITS = (
        "Photos and labels: Wah, Branson, Welinder, Perona and Belongie, The Caltech-UCSD Birds-200-2011 Dataset, "
        "labelled by crowd workers. Human captions: collected by Reed, Akata, Lee and Schiele (2016). Each photo "
        "belongs to its owner, and the data set is for non-commercial research: check its terms before sharing."
    )

    def features(self) -> Features:
        text, number = Value("string"), Value("float32")
        return Features(
            image=Image(),
            caption=text,
            concepts=List(text),
            attributes=List({"name": text, "phrase": text, "certainty": text}),
            label=text,
            box={"x": number, "y": number, "width": number, "height": number},
            parts=List({"name": text, "x": number, "y": number}),
            human_captions=List(text),
            image_id=Value("int32"),
        )

    def items(self) -> dict[str, Sequence[CubImage]]:
        photos, broken = [], []
        for photo in read_cub(native_folder(self.source, URL)):
            if upright_size(photo.path):
                photos.append(photo)
            else:
                broken.append(photo.path.name)
        self.facts["skipped"] = report_skipped(broken, "missing or unreadable")
        chosen: list[CubImage] = []
        # Where a copy has attributes for some photos only, those come first: the others make no pair.
        for group in ([p for p in photos if _sure(p)], [p for p in photos if not _sure(p)]):
            wanted = len(group) if self.size is None else min(self.size - len(chosen), len(group))
            chosen += [p for kept in subsample(in_splits(group, _split), wanted, self.seed).values() for p in kept]
        bare = self.facts["without_attributes"] = sum(not _sure(photo) for photo in chosen)
        if bare:
            logger.warning("%d of %d photos have no attribute labels, so no caption or concepts.", bare, len(chosen))
        return subsample(in_splits(sorted(chosen, key=lambda photo: photo.id), _split), self.size, self.seed)

    def row(self, split: str, item: CubImage) -> dict[str, Any]:
        attributes = _sure(item)
        concepts = [f"{attribute.certainty} {attribute.phrase}" for attribute in attributes]
        listed = " and ".join(filter(None, [", ".join(concepts[:-1]), *concepts[-1:]]))
        return {
            "image": photo_value(item.path),
            "caption": f"The bird has {listed}." if concepts else "",
            "concepts": concepts,
            "attributes": [attribute._asdict() for attribute in attributes],
            "label": item.class_name,
            "box": item.box and dict(zip(("x", "y", "width", "height"), item.box, strict=True)),
            "parts": [{"name": name, "x": x, "y": y} for name, (x, y) in item.parts.items()],
            "human_captions": item.captions,
            "image_id": item.id,
        }


def _sure(photo: CubImage) -> list[CubAttribute]:
    return [attribute for attribute in photo.attributes if attribute.certainty in _SURE_ENOUGH]


def _split(photo: CubImage) -> str:
    return photo.split or hashed_split(photo.path.name)
