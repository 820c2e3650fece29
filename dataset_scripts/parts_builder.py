"""The `datasets` builder of masks in COCO's format: PartImageNet++, PartImageNet, or COCO itself."""

import json
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

from dataset_scripts.coco import read_coco
from dataset_scripts.regions import Annotated, RegionBuilder
from dataset_scripts.sources import native_folder
from dataset_scripts.text import file_text

HUB_ID = "lixiao20/PartImageNetPP"
_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")
_OTHER_TASKS = ("person_keypoints", "panoptic", "image_info", "category_name", "discarded_data")


class CocoParts(RegionBuilder):
    """`source` is an annotation file or a folder of them; `images` is the photos' folder, if it lies elsewhere."""

    TITLE = "Part masks"
    ABOUT = "Photos with one mask for each annotated part or category, converted from annotations in COCO's format."
    CREDITS = (
        "Photos and masks belong to the makers of the source, whose terms apply. PartImageNet++: Li, Liu, Dong, Qin "
        "and Hu (2024), on ImageNet's photos. PartImageNet: He et al. (2021). COCO: Lin et al., labelled by crowd "
        "workers."
    )

    def __init__(self, *, images: str | Path | None = None, **options: Any) -> None:
        super().__init__(**options)
        if images is not None and not Path(images).is_dir():
            raise ValueError(f"The photos' folder '{images}' does not exist. Name the one that file_name starts from.")
        self.images = None if images is None else Path(images)

    def annotated(self) -> list[Annotated]:
        root, files = self._annotation_files()
        by_split = defaultdict(list)
        for path in files:
            by_split[_split_of(path.relative_to(root).as_posix())].append(path)
        discarded = _discarded(root / "discarded_data.json")
        items = []
        for split, paths in by_split.items():
            folders = self._photo_folders(root, paths, split)
            for image in read_coco(paths):
                name = PurePosixPath(image.file_name.replace("\\", "/"))
                if name.name in discarded:
                    continue
                synset = re.match(r"n\d{8}(?=_)", name.name)
                label = synset.group() if synset else _class_folder(name)
                places = (f / place for f in folders for place in (name, name.name, f"{label}/{name.name}"))
                photo = next((place for place in places if place.is_file()), None)
                items.append(Annotated(str(name), photo, label, image.regions, split, image.captions))
        if not any(item.regions for item in items):
            raise ValueError(
                f"'{self.source or root}' holds no masks or boxes in COCO's format. Name an annotation file such as "
                "instances_val2017.json, or the folder that holds such files."
            )
        if not any(item.path for item in items):
            raise ValueError(
                f"None of the photos, such as '{items[0].name}', is under '{self.images or root}'. "
                "Name their folder with --images."
            )
        return items

    def _annotation_files(self) -> tuple[Path, list[Path]]:
        if self.source is not None and Path(self.source).suffix.lower() == ".json" and Path(self.source).is_file():
            path = Path(self.source).absolute()
            return path.parent.parent if path.parent.name in ("annotations", "json") else path.parent, [path]
        root = self._download() if self.source is None else native_folder(self.source, "")
        found = (path for depth in ("", "*/", "annotations/*/") for path in sorted(root.glob(f"{depth}[!.]*.json")))
        return root, [path for path in found if not path.name.startswith(_OTHER_TASKS) and _is_object(path)]

    def _download(self) -> Path:
        from huggingface_hub import snapshot_download

        if self.images is None:
            raise ValueError(
                "Name the annotations with --source. Without it PartImageNet++ is downloaded, which has no photos: "
                "name ImageNet's train folder with --images."
            )
        try:
            return Path(snapshot_download(HUB_ID, repo_type="dataset", allow_patterns="*.json"))
        except Exception as error:  # the Hub client's network errors share no base class
            raise OSError(f"Cannot fetch {HUB_ID} ({error}). Download it by other means for --source.") from error

    def _photo_folders(self, root: Path, files: list[Path], split: str | None) -> list[Path]:
        base = self.images or root
        # Another split's folder is left out, since two splits may use the same file names.
        named = [
            folder
            for folder in (*sorted(base.glob("*")), *sorted(base.glob("images/*")))
            if folder.is_dir() and (found := _split_of(folder.name)) and split in (None, found)
        ]
        beside = [] if self.images else [path.parent for path in files]
        return list(dict.fromkeys([*named, base, base / "images", *beside]))


def _split_of(name: str) -> str | None:
    found = _SPLIT.search(name.lower())
    return found.group(1).replace("val", "validation") if found else None


def _class_folder(name: PurePosixPath) -> str | None:
    folder = name.parent.name
    return folder if folder not in ("", "..", "images", "JPEGImages") and not _split_of(folder) else None


def _is_object(path: Path) -> bool:
    with path.open("rb") as file:
        return re.match(rb"[^\[{]*\{", file.read(256)) is not None


def _discarded(path: Path) -> set[str]:
    """The photos that the makers of PartImageNet++ withdrew."""
    try:
        entries = json.loads(file_text(path)) if path.is_file() else []
        return {PurePosixPath(entry["file_name"]).name for entry in entries}
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"'{path}' is not a list of entries with a file_name. Download it again.") from error
