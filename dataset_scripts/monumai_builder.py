"""The `datasets` builder of MonuMAI: monuments by style, with boxes round their architectural elements."""

from pathlib import Path

from defusedxml import ElementTree

from dataset_scripts.base import logger
from dataset_scripts.coco import CocoRegion
from dataset_scripts.regions import Annotated, RegionBuilder
from dataset_scripts.sources import native_folder, upright_size
from dataset_scripts.text import file_text

URL = "https://github.com/ari-dasci/OD-MonuMAI/archive/HEAD.zip"

ELEMENTS = {
    "arco-apuntado": "pointed arch",
    "arco-conopial": "ogee arch",
    "arco-herradura": "horseshoe arch",
    "arco-lobulado": "lobed arch",
    "arco-medio-punto": "rounded arch",
    "arco-trilobulado": "trefoil arch",
    "columna-salomonica": "solomonic column",
    "dintel-adovelado": "flat arch",
    "fronton": "triangular pediment",
    "fronton-curvo": "segmental pediment",
    "fronton-partido": "broken pediment",
    "ojo-de-buey": "porthole",
    "pinaculo-gotico": "gothic pinnacle",
    "serliana": "serliana",
    "vano-adintelado": "lintelled doorway",
}
# Each style by the letter that a flat copy puts before its file names, and by its Spanish folder name.
_STYLES = (
    ("Baroque", "B", "barroco"),
    ("Gothic", "G", "gotico"),
    ("Hispanic-Muslim", "M", "musulman"),
    ("Renaissance", "R", "renacentista"),
)


class Monumai(RegionBuilder):
    """Reads `STYLE/photo.jpg` with `STYLE/xml/photo.xml`, or each XML file beside its photo."""

    TITLE = "MonuMAI"
    ABOUT = (
        "Photos of monuments with their architectural style, and their elements as concepts, in English. The source "
        "has boxes only, so each mask is the union of an element's boxes."
    )
    CREDITS = (
        "Photos and labels: Lamas, Tabik, Cruz, Montes, Martínez-Sevilla, Cruz and Herrera, MonuMAI, Neurocomputing "
        "420 (2021). The English element names are model-translated. Check the data set's terms before sharing."
    )

    def annotated(self) -> list[Annotated]:
        root = native_folder(self.source, URL)
        files = [path for path in sorted(root.rglob("[!.]*")) if "__MACOSX" not in path.parts]
        photos = {path.with_suffix(""): path for path in files if path.suffix.lower() in (".jpg", ".jpeg", ".png")}
        items = []
        for path in (path for path in files if path.suffix.lower() == ".xml"):
            folder = path.parent.parent if path.parent.name.lower() == "xml" else path.parent
            items.append(_read(path, photos.get(folder / path.stem), folder.resolve().name))
        if not any(concept in ELEMENTS.values() for item in items for concept in item.regions):
            raise ValueError(
                f"'{root}' is not MonuMAI: no XML file in it names an element such as arco-herradura. "
                "Name the MonuMAI_dataset folder or one above it."
            )
        return items


def _read(path: Path, photo: Path | None, folder: str) -> Annotated:
    regions: dict[str, CocoRegion] = {}
    try:
        tree = ElementTree.fromstring(file_text(path).strip())
        width, height = (int(float(tree.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
        if min(width, height) <= 0:  # some labelling tools leave the size out
            width, height = upright_size(photo) or (0, 0)
        for element in tree.findall("object"):
            name = element.findtext("name").strip().lower()
            left, top, right, bottom = (
                float(element.findtext(f"bndbox/{k}")) for k in ("xmin", "ymin", "xmax", "ymax")
            )
            left, top, right, bottom = max(left, 0.0), max(top, 0.0), min(right, width), min(bottom, height)
            if right > left and bottom > top:
                region = regions.setdefault(ELEMENTS.get(name, name.replace("-", " ")), CocoRegion(height, width))
                region.boxes.append((left, top, right - left, bottom - top))
                region.boxes_without_outline.append(region.boxes[-1])
            else:
                logger.warning("'%s': dropped a box of %s that is empty or outside the photo.", path, name)
    except (ElementTree.ParseError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(
            f"'{path}' is not a whole annotation ({error}). Each object needs a name and a bndbox; mend or remove it."
        ) from error
    return Annotated(path.stem, photo, _style(folder, path.stem, tree.findtext("filename") or ""), regions)


def _style(folder: str, stem: str, original_name: str) -> str | None:
    for style, _, spanish in _STYLES:
        if folder.lower().split(".")[-1] in (style.lower(), spanish):
            return style
    return next((style for style, letter, _ in _STYLES if stem == letter + Path(original_name).stem), None)
