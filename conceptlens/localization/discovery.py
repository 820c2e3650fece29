"""Which of the built-in words describe a set of photos."""

from collections.abc import Collection, Sequence
from typing import TypeVar

import torch
from torch.nn.functional import normalize

from conceptlens.encoding import PhotoIndex
from conceptlens.localization.words import kind_of
from conceptlens.messages import logger
from modeling_localizer.presence import PRESENT_FROM

T = TypeVar("T")
SETTINGS = ("place", "material", "picture")
USUAL_COUNT = 40
LOOKED_AT = 1000  # photos; more would change little

# All was chosen on the train splits of COCO, BAR and the aerial set, by reading the lists.
# Of thousands of words few fit any photo, so one must be surer than a concept that somebody asked for.
SURE = 0.8
# A field's furrows match "corduroy" well. In log odds, a material must do better than a thing to name a photo.
_PRIORS = {"place": 1.0, "thing": 0.0, "part": -2.0, "picture": -2.0, "material": -4.0}
_NEAR_TOP, _LEADING, _TEMPERATURE, _COVERS = 0.036, 3, 2.0, 0.75
# Two words are one if their texts are at least so alike and their probabilities correlate at least so much.
_ALIKE = ((-1.0, 0.92), (0.6, 0.75), (0.78, 0.5))
_TO_CORRELATE, _FEWEST = 20, 5


def is_setting(concept: str) -> bool:
    return kind_of(concept) in SETTINGS


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many, evenly spaced."""
    count = min(most, len(items))
    return [items[at * len(items) // count] for at in range(count)]


def _ranks(values: torch.Tensor) -> torch.Tensor:
    return values.argsort(dim=1, descending=True, stable=True).argsort(dim=1)


def meanings(embeddings: torch.Tensor, among: torch.Tensor) -> torch.Tensor:
    """Unit vectors without what all the prompts in `among` share."""
    return normalize(embeddings - among.mean(0), dim=-1)


def same_as(column: int, probabilities: torch.Tensor, texts: torch.Tensor) -> torch.Tensor:
    """Which concepts say what one of them says, given their (photos, concepts) `probabilities` and their `meanings`."""
    similarity = texts @ texts[column]
    if len(probabilities) < _TO_CORRELATE:
        return similarity > _ALIKE[-1][0]
    centred = normalize(probabilities - probabilities.mean(0), dim=0)
    together = centred[:, column] @ centred
    return torch.stack([(similarity > alike) & (together > correlated) for alike, correlated in _ALIKE]).any(0)


class Discovery:
    """Every word's evidence in some `rows` of an index."""

    def __init__(self, index: PhotoIndex, rows: Sequence[int]) -> None:
        localizer = index.scorer.localizer
        words, taxonomy = localizer.built_in_concepts(), localizer.taxonomy
        assert taxonomy is not None
        words = words.select(taxonomy.of_kinds(tuple(_PRIORS)))
        self.words, self._kinds = words.names, [taxonomy.kinds[word] for word in words.names]
        embeddings, texts = index.embeddings(rows), words.embeddings.cpu()
        self._fits, self._texts = 100 * embeddings @ texts.T, meanings(texts, texts)
        self.probabilities = index.presence(words, rows).masked_fill(self._likenesses(index.unusual(rows)), 0)

    def _likenesses(self, unusual: torch.Tensor) -> torch.Tensor:
        """(photos, words). A photo of nothing everyday has no things, and a true material leads in most of them."""
        is_steady = (_ranks(self._fits[unusual]) < _LEADING).sum(0) > unusual.sum() / 2
        is_material = torch.tensor([kind == "material" for kind in self._kinds])
        is_formless = torch.tensor([kind in SETTINGS for kind in self._kinds])
        return unusual[:, None] & ~torch.where(is_material, is_steady, is_formless)

    def _evidence(self, rows: Sequence[int], only: Collection[str]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The columns of those kinds, how well each names each photo, and in which photos that can be believed."""
        columns = torch.tensor([at for at, kind in enumerate(self._kinds) if kind in only])
        sorts = [kind for kind in self._kinds if kind in only]
        probabilities, fits = self.probabilities[list(rows)][:, columns], self._fits[list(rows)][:, columns]
        odds = probabilities.logit(1e-6) + fits + torch.tensor([_PRIORS[kind] for kind in sorts])
        sure = probabilities >= SURE
        # Some words, such as "clip art", are found in the patches of any photo. The photo as a whole must agree.
        near_top = torch.tensor([_NEAR_TOP * len(sorts) / (4 if kind == "picture" else 1) for kind in sorts])
        agreed = (sure & (_ranks(fits) < near_top)).sum(0) >= sure.sum(0) / 2
        few = len(rows) < _TO_CORRELATE
        leads = (sure & (_ranks(odds) < _LEADING * (4 if few else 1))).sum(0) >= (1 if few else 2)
        return columns, (odds / _TEMPERATURE).softmax(1).sqrt(), sure & agreed & leads

    def choose(self, count: int, rows: Sequence[int] | None = None, only: Collection[str] = _PRIORS) -> list[str]:
        """Each next word is the one that best names the photos which have no good name yet. It may find none."""
        columns, evidence, believed = self._evidence(range(len(self.probabilities)) if rows is None else rows, only)
        return self._covering(columns, evidence * believed, count)

    def _covering(self, columns: torch.Tensor, evidence: torch.Tensor, count: int) -> list[str]:
        useful = evidence.any(0)
        columns, evidence, chosen = columns[useful], evidence[:, useful], list[str]()
        probabilities, texts = self.probabilities[:, columns], self._texts[columns]
        unnamed, left = torch.ones(len(evidence)), torch.ones(len(columns), dtype=torch.bool)
        while left.any() and len(chosen) < count:
            best = int((unnamed @ evidence).masked_fill(~left, -1).argmax())
            chosen.append(self.words[columns[best]])
            unnamed *= 1 - _COVERS * evidence[:, best] / evidence.amax(1).clamp(min=1e-9)
            left &= ~same_as(best, probabilities, texts)
            left[best] = False
        return chosen

    def or_likeliest(self, chosen: Sequence[str], count: int) -> list[str]:
        """Without repeats. Where hardly any word can be believed, the likeliest of those that are present are added."""
        words = dict.fromkeys(chosen)
        if len(words) < min(_FEWEST, count):
            columns, evidence, _ = self._evidence(range(len(self.probabilities)), _PRIORS)
            seen = self.probabilities[:, columns] >= PRESENT_FROM
            words |= dict.fromkeys(self._covering(columns, evidence * seen, _FEWEST))
        if not words:
            logger.warning(
                "None of the built-in words is present in these photos, so the least unlikely ones stand in. "
                "Name your own with --concepts, and show the model examples of them with `conceptlens review`."
            )
            words = dict.fromkeys(self.words[at] for at in self.probabilities.amax(0).topk(_FEWEST).indices.tolist())
        return list(words)[:count]

    def by_group(self, groups: Sequence[Sequence[int]], count: int) -> list[str]:
        """For telling groups of rows apart: what describes them all, then each, both with its setting."""
        each = max(count // (3 * len(groups)), 1)
        lists = [self.choose(count // 4), self.choose(count // 4, only=SETTINGS)]
        lists += [self.choose(each, rows, only) for rows in groups for only in (_PRIORS, SETTINGS)]
        return self.or_likeliest([word for words in lists for word in words], count)


def discover(index: PhotoIndex, count: int = USUAL_COUNT) -> list[str]:
    discovery = Discovery(index, spread(range(len(index.samples)), LOOKED_AT))
    return discovery.or_likeliest(discovery.choose(count), count)
