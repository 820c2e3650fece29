"""Where a photo's subject and its background are."""

from functools import lru_cache

import numpy as np
from PIL import Image

from conceptlens.auditing.cases import Evidence
from conceptlens.auditing.edits import grown
from conceptlens.auditing.trials import recognised, spoken
from conceptlens.data.pictures import thumbnail
from conceptlens.encoding import PhotoIndex
from modeling_localizer.presence import PRESENT_FROM

_SIDE, _PERSON = 448, "person"


class Regions:
    """Masks of the evidence's photos, by row. `subjects` are the classes whose names find their subjects."""

    def __init__(self, evidence: Evidence, index: PhotoIndex) -> None:
        self.evidence, self.scorer = evidence, index.scorer
        names = list(dict.fromkeys([*map(spoken, evidence.classes), _PERSON]))
        probabilities = dict(zip(names, index.presence(self.scorer.parsed(names)).numpy().T, strict=True))
        self.subjects = {
            label for label in evidence.classes if recognised(evidence, label, probabilities[spoken(label)])
        }
        self._peopled = probabilities[_PERSON] >= PRESENT_FROM
        self.photo, self._drawing = lru_cache(128)(self._opened), lru_cache(256)(self._drawn)

    def _opened(self, row: int) -> Image.Image:
        image = self.evidence.cases[row].sample.open()
        return thumbnail(image, _SIDE) if max(image.size) > _SIDE else image

    def _drawn(self, row: int, concept: str) -> tuple[np.ndarray, np.ndarray]:
        """The best maps would take five times as long, and the margin would blunt them anyway."""
        encoded = self.scorer.encoder.whole([self.evidence.cases[row].sample])
        return next(self.scorer.localizer.quick_heatmaps(self.photo(row), encoded, self.scorer.parsed([concept])))

    def of(self, row: int, concept: str) -> np.ndarray:
        return grown(self._drawing(row, concept)[1])

    def subject(self, row: int, setting: str | None = None) -> np.ndarray:
        """The class's own region, less what a `setting` claims more: the name of an action covers its place."""
        if (label := self.evidence.cases[row].label) not in self.subjects:
            return np.zeros(self.photo(row).size[::-1], bool)
        heat, mask = self._drawing(row, spoken(label))
        return grown(mask & (heat >= self._drawing(row, setting)[0]) if setting else mask)

    def foreground(self, row: int, setting: str | None = None) -> np.ndarray:
        """People are never background, whatever the class."""
        return self.subject(row, setting) | (self.of(row, _PERSON) if self._peopled[row] else False)

    def background(self, row: int, setting: str) -> np.ndarray:
        """All but the foreground if the subject is known; else only the setting's own region."""
        known = self.evidence.cases[row].label in self.subjects
        return ~self.foreground(row, setting) & (known or self.of(row, setting))
