"""Where a photo's subject and its background are, within what the classifier sees."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image

from conceptlens.auditing.cases import Evidence
from conceptlens.auditing.trials import recognised, spoken
from conceptlens.encoding import PhotoIndex
from conceptlens.probing.edits import grown
from conceptlens.probing.field_of_view import Box, Canvas
from modeling_localizer.presence import PRESENT_FROM

_PERSON = "person"


class Regions:
    """Masks of the evidence's photos, by row. `subjects` are the classes whose names find their subjects."""

    def __init__(
        self, evidence: Evidence, index: PhotoIndex, rows: np.ndarray, view: Callable[[tuple[int, int]], Box]
    ) -> None:
        """`rows` are those of the index that the evidence holds."""
        self.evidence, self.scorer, self._view = evidence, index.scorer, view
        names = list(dict.fromkeys([*map(spoken, evidence.classes), _PERSON]))
        probabilities = dict(zip(names, index.presence(self.scorer.parsed(names)).numpy()[rows].T, strict=True))
        self.subjects = {
            label for label in evidence.classes if recognised(evidence, label, probabilities[spoken(label)])
        }
        self._peopled = probabilities[_PERSON] >= PRESENT_FROM
        self.canvas, self._drawing = lru_cache(128)(self._opened), lru_cache(256)(self._drawn)

    def _opened(self, row: int) -> Canvas:
        image = self.evidence.cases[row].editable()
        return Canvas(image, self._view(image.size))

    def seen(self, row: int) -> Image.Image:
        return self.canvas(row).seen

    def _drawn(self, row: int, concept: str) -> tuple[np.ndarray, np.ndarray]:
        """The best maps would take five times as long, and the margin would blunt them anyway."""
        encoded = self.scorer.encoder.whole([self.evidence.cases[row].sample])
        canvas = self.canvas(row)
        heatmap, mask = next(self.scorer.localizer.quick_heatmaps(canvas.photo, encoded, self.scorer.parsed([concept])))
        return canvas.within(heatmap), canvas.within(mask)

    def of(self, row: int, concept: str) -> np.ndarray:
        return grown(self._drawing(row, concept)[1])

    def subject(self, row: int, setting: str | None = None) -> np.ndarray:
        """The class's own region, less what a `setting` claims more: the name of an action covers its place."""
        if (label := self.evidence.cases[row].label) not in self.subjects:
            return np.zeros(self.seen(row).size[::-1], bool)
        heat, mask = self._drawing(row, spoken(label))
        return grown(mask & (heat >= self._drawing(row, setting)[0]) if setting else mask)

    def foreground(self, row: int, setting: str | None = None) -> np.ndarray:
        """People are never background, whatever the class."""
        return self.subject(row, setting) | (self.of(row, _PERSON) if self._peopled[row] else False)

    def background(self, row: int, setting: str) -> np.ndarray:
        """All but the foreground if the subject is known; else only the setting's own region."""
        known = self.evidence.cases[row].label in self.subjects
        return ~self.foreground(row, setting) & (known or self.of(row, setting))
