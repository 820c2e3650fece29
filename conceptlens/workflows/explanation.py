"""What `explain` returns in Python."""

from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from conceptlens.celf.lists import Concepts, read_concepts
from conceptlens.data import Data, Sample
from conceptlens.data.pictures import Picture, thumbnail
from conceptlens.encoding import Scorer
from conceptlens.messages import InputError
from conceptlens.report.drawing import figure_of
from conceptlens.report.folder import folder_of
from conceptlens.report.pages import inline_page
from conceptlens.storage.tables import from_cell
from modeling_localizer.image_features import ImageFeatures

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_PLOTTED, _PLOT_SIDE = 8, 640


def _cell(values: list[Any]) -> Any:
    """One value, or a list where a photo's rows differ."""
    flat = (value[0] if isinstance(value, list) and len(value) == 1 else value for value in values)
    different = list({repr(value): value for value in flat}.values())
    return different if len(different) > 1 else next(iter(different), None)


def _typed(column: "pd.Series") -> "pd.Series":
    """A text file's numbers as numbers. Ids such as 007, or too long for a float, stay text."""
    import pandas as pd

    cells = column.dropna()
    plain = all(isinstance(cell, str) and len(cell) < 25 for cell in cells)
    if len(cells) and plain and cells.str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?(e[-+]\d+)?").all():
        return pd.to_numeric(column)
    return column


def _is_source(image: object, sample: Sample) -> bool:
    if isinstance(image, str | Path) and isinstance(sample.source, Path):
        return Path(image).absolute() == sample.source.absolute()
    return image is sample.source


class Explanation:
    """The result of `explain`. In a notebook it shows the report inline.

    Its methods take an `image` by its name in `scores`, its path or its place in DATA, and any `concept`.
    """

    _data: Data
    _scorer: Scorer
    _method: str
    _latest: tuple[Sample, Image.Image, ImageFeatures] | None = None

    def __init__(self, out: str | Path | None, concepts: list[str], skipped: dict[str, str]) -> None:
        self.folder = folder_of(self, out)
        self.concepts = concepts
        self.skipped = skipped

    def bind(self, data: Data, scorer: Scorer, method: str) -> None:
        self._data, self._scorer, self._method = data, scorer, method

    @cached_property
    def scores(self) -> "pd.DataFrame":
        """One row per image and concept, with the other columns of DATA's table."""
        import pandas as pd

        text = {"image": from_cell, "concept": from_cell}
        scores = pd.read_csv(
            self.folder / "scores.csv", converters=text, keep_default_na=False, na_values={"held_out_accuracy": [""]}
        )
        rows = {
            sample.name: {heading: _cell(values) for heading, values in sample.columns.items()}
            for sample in getattr(self, "_data", ())
            if sample.columns
        }
        if not rows:
            return scores
        others = pd.DataFrame(list(rows.values()), list(rows)).apply(_typed)
        return scores.join(others.rename(columns=lambda name: f"data_{name}" if name in scores else name), on="image")

    def _sample(self, image: str | int) -> Sample:
        samples = self._data.samples
        if isinstance(image, int | np.integer) and -len(samples) <= image < len(samples):
            return samples[image]
        named = (sample for sample in samples if sample.name == str(image))
        given = (sample for sample in samples if _is_source(image, sample))
        if found := next(chain(named, given), None):
            return found
        raise InputError(
            f"There is no image {image!r}. Give a name such as '{samples[0].name}', or a number below {len(samples)}."
        )

    def _seen(self, image: str | int) -> tuple[Sample, Image.Image, ImageFeatures]:
        """The photo that was last asked about stays encoded."""
        sample = self._sample(image)
        if not self._latest or self._latest[0] is not sample:
            photo = sample.open()
            self._latest = sample, photo, self._scorer.localizer.encode_image(photo)
        return self._latest

    def _drawing(self, image: str | int, concept: str) -> tuple[np.ndarray, np.ndarray]:
        _, photo, encoded = self._seen(image)
        return next(self._scorer.heatmaps(photo, [concept], self._method, encoded))

    def _findings(self, image: str | int, concepts: list[str]) -> list[dict[str, Any]]:
        localizer = self._scorer.localizer
        probabilities, reasons = localizer.judge(self._seen(image)[2], self._scorer.parsed(concepts))
        answers = zip(probabilities[0].tolist(), reasons[0].tolist(), strict=True)
        return [{"probability": answer[0], **localizer.finding(*answer)} for answer in answers]

    def heatmap(self, image: str | int, concept: str) -> np.ndarray:
        """A concept's heatmap, (height, width), at the size of the upright photo.

        >>> conceptlens.explain("photo.jpg", concepts="beak").heatmap(0, "beak")
        """
        return self._drawing(image, concept)[0]

    def mask(self, image: str | int, concept: str) -> np.ndarray:
        """Where a concept is, as a bool array of the heatmap's shape. That of an absent one is empty.

        >>> conceptlens.explain("photo.jpg", concepts="beak").mask("photo.jpg", "wing")
        """
        [found] = self._findings(image, [concept])
        return self._drawing(image, concept)[1] & (not self._scorer.localizer.rules_out(found["verdict"]))

    def attribution(self, photo: str | int = 0) -> np.ndarray:
        """With a classifier: each region's contribution, spread over its pixels, at the size of the upright photo.

        >>> conceptlens.explain("photo.jpg", classifier="birds/classifier").attribution("photo.jpg")
        """
        raise InputError("An attribution explains a classifier's answer. Give `explain` one as `classifier`.")

    def plot(self, image: str | int = 0, concepts: Concepts | None = None) -> "Figure":
        """A matplotlib figure of a photo and some concepts' maps, by default those of its likeliest.

        >>> conceptlens.explain("photo.jpg", concepts="beak,wing").plot(0).savefig("maps.png")
        """
        (sample, photo, encoded), scorer = self._seen(image), self._scorer
        if concepts is None:
            concepts = self.scores[self.scores.image == sample.name].nlargest(_PLOTTED, "probability").concept
        names, small = read_concepts(concepts), thumbnail(photo, _PLOT_SIDE)
        drawings = scorer.heatmaps(photo, names, self._method, encoded, small)
        panels = [(sample.name, Picture(small), False)]
        for name, found, maps in zip(names, self._findings(image, names), drawings, strict=True):
            title = f"{name}: {found['verdict']}, {found['probability']:.0%}"
            why = found["reason"].partition(".")[0]
            panels.append((f"{title}: {why}" if why else title, Picture(small, *maps), found["verdict"] != "present"))
        return figure_of(panels)

    def _repr_html_(self) -> str:
        return inline_page(self.folder / "report.html")
