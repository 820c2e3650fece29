"""What `explain` returns in Python for a classifier."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from conceptlens.attribution.attribution import COLUMNS, Attribution, signed
from conceptlens.attribution.pictures import alone, overview
from conceptlens.attribution.summary import rests_on
from conceptlens.celf.lists import Concepts
from conceptlens.data import Sample
from conceptlens.data.pictures import Picture
from conceptlens.messages import InputError
from conceptlens.report.drawing import figure_of
from conceptlens.workflows.explanation import Explanation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOT_SIDE = 640


class ClassifierExplanation(Explanation):
    """The result of `explain` with a classifier. Its methods take a `photo` by its name or its place in DATA."""

    explained: dict[str, tuple[Sample, Attribution]]  # by the photos' names

    @cached_property
    def regions(self) -> pd.DataFrame:
        """What `regions.csv` holds: a row for each photo and region, the largest contribution first."""
        rows = [row for name, (_, found) in self.explained.items() for row in found.rows(name)]
        return pd.DataFrame(rows, columns=COLUMNS)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each photo: the classifier's answer, its probability, and why, as a sentence."""
        rows = [(name, each.prediction, each.probability, each.sentence) for name, (_, each) in self.explained.items()]
        return pd.DataFrame(rows, columns=["image", "prediction", "probability", "sentence"])

    @cached_property
    def summary(self) -> pd.DataFrame:
        """What each class rests on: a row for each class and concept."""
        return rests_on(found for _, found in self.explained.values())

    @property
    def scores(self) -> pd.DataFrame:
        raise InputError("With a classifier there are `regions` and no scores. For those, explain without it.")

    def _found(self, photo: str | int) -> Attribution:
        name = self._sample(photo).name
        if name not in self.explained:
            raise InputError(f"'{name}' was skipped: {self.skipped[name]}")
        return self.explained[name][1]

    def attribution(self, photo: str | int = 0) -> np.ndarray:
        return self._found(photo).array()

    def plot(self, image: str | int = 0, concepts: Concepts | None = None) -> "Figure":
        """A figure of the photo's attribution and its telling regions; or, with `concepts`, of their maps."""
        if concepts is not None:
            return super().plot(image, concepts)
        found, photo = self._found(image), self._sample(image).open()
        panels = [(found.sentence, overview(photo, found, _PLOT_SIDE))]
        for region in (region for side in found.telling() for region in side):
            title = f"{found.phrase(region)}: {signed(region.contribution)}"
            panels.append((title, alone(photo, found, region, _PLOT_SIDE)))
        return figure_of([(title, Picture(picture), False) for title, picture in panels])
