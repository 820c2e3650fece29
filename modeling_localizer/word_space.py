"""The built-in words' embeddings, as the yardstick by which any text is matched with any part of a photo.

A match is a z-score among those words, so it means the same for every backbone.
"""

import random
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.functional import normalize

from modeling_localizer.concept_grammar import bare_colours
from modeling_localizer.taxonomy import Relatives, Taxonomy

_AXES = 384  # half of SigLIP's numbers, with no loss on COCO's train split
_NONSENSE_STRINGS, _NEIGHBOURS = 32, 5
# Cosines of centred embeddings: from which a text is as good as a built-in word; by which a neighbour may trail the
# nearest and still be what the text means; by which a real word is nearer to one of them than to random letters.
_FAMILIAR_FROM, _AS_NEAR, _MEANINGFUL_FROM = 0.75, 0.12, 0.22
_NARROWER_SHARE, _GENERIC_SHARE, _MOST_GENERALITY = 0.5, 0.4, 2.0


@dataclass
class PlacedTexts:
    """Texts among the built-in words. Each field has an entry for each text."""

    coordinates: torch.Tensor
    familiar: torch.Tensor  # whether it is a built-in word, or as good as one
    meaningless: torch.Tensor  # whether the backbone reads it as it does random letters
    colour: torch.Tensor  # whether it names nothing but a colour, which any kind of photo shows
    anchors: list[int]  # the built-in word whose place it takes
    relatives: list[Relatives]

    def __getitem__(self, rows: list[int]) -> "PlacedTexts":
        tensors = self.coordinates, self.familiar, self.meaningless, self.colour
        coordinates, familiar, meaningless, colour = (tensor[rows] for tensor in tensors)
        anchors, relatives = [self.anchors[row] for row in rows], [self.relatives[row] for row in rows]
        return PlacedTexts(coordinates, familiar, meaningless, colour, anchors, relatives)


def word_space_tensors(
    words: Sequence[str], embed: Callable[[Sequence[str]], torch.Tensor], blank: torch.Tensor
) -> dict[str, torch.Tensor]:
    """What a `WordSpace` is made of. `blank` is the embedding of a prompt that names nothing."""
    rounded = (127 * normalize(embed(words).cpu(), torch.inf, -1)).round()
    units = normalize(rounded, dim=-1)
    # Stored, as their signs differ between machines and cached photos rest on them.
    axes = torch.linalg.eigh(units.T.double().cov()).eigenvectors[:, -_AXES:].half()
    rng = random.Random(0)
    letters = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 10))) for _ in range(_NONSENSE_STRINGS)]
    nonsense = normalize(embed(letters).cpu() - units.mean(0), dim=-1).mean(0)
    return {"rounded": rounded.to(torch.int8), "axes": axes, "blank": blank.cpu(), "nonsense": nonsense}


@dataclass
class _Derived:
    embeddings: torch.Tensor
    centre: torch.Tensor
    directions: torch.Tensor  # unit vectors from the centre
    coordinates: torch.Tensor
    deviations: torch.Tensor  # of the coordinates, along each axis
    generic: torch.Tensor  # what a word's coordinates gain with its generality


class WordSpace(nn.Module):
    """The embeddings of a `Taxonomy`'s words, at a byte a number, and their principal axes."""

    def __init__(self, rounded: torch.Tensor, axes: torch.Tensor, blank: torch.Tensor, nonsense: torch.Tensor) -> None:
        super().__init__()
        self.rounded, self.axes = nn.Buffer(rounded.to(torch.int8)), nn.Buffer(axes)
        self.blank, self.nonsense = nn.Buffer(blank), nn.Buffer(nonsense)
        self._by_device: dict[torch.device, _Derived] = {}

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._by_device = {}
        super()._load_from_state_dict(*args, **kwargs)

    @property
    def derived(self) -> _Derived:
        device = self.axes.device
        if device not in self._by_device:
            with torch.inference_mode(False):  # a later call may need gradients
                embeddings = normalize(self.rounded.float(), dim=-1)
                centre = embeddings.mean(0)
                centred = embeddings - centre
                coordinates = centred @ self.axes
                directions, deviations = normalize(centred, dim=-1), coordinates.std(0)
                generality = _generality(embeddings, embeddings, self.blank)
                generic = generality @ coordinates / generality.square().sum().clamp(min=1e-12)
            self._by_device[device] = _Derived(embeddings, centre, directions, coordinates, deviations, generic)
        return self._by_device[device]

    def coordinates(self, embeddings: torch.Tensor) -> torch.Tensor:
        return (embeddings - self.derived.centre) @ self.axes

    def spread(self, projected: torch.Tensor) -> torch.Tensor:
        """The deviation of the words' matches with some vectors along the axes, (..., 1)."""
        return (projected * self.derived.deviations).norm(dim=-1, keepdim=True).clamp(min=1e-12)

    def place(self, texts: Sequence[str], embeddings: torch.Tensor, taxonomy: Taxonomy) -> PlacedTexts:
        derived, directions = self.derived, normalize(embeddings - self.derived.centre, dim=-1)
        numbers = list(map(taxonomy.number, texts))
        anchors = [number or 0 for number in numbers]
        relatives = [Relatives() if number is None else taxonomy.relatives(number) for number in numbers]
        nearness = embeddings.new_ones(len(texts))
        unlisted = [row for row, number in enumerate(numbers) if number is None]
        cosines, neighbours = (directions[unlisted] @ derived.directions.T).topk(_NEIGHBOURS)
        nearness[unlisted] = cosines[:, 0]
        for row, own_cosines, own_neighbours in zip(unlisted, cosines.tolist(), neighbours.tolist(), strict=True):
            anchors[row], relatives[row] = _adopted(texts[row], own_cosines, own_neighbours, taxonomy)

        colour = torch.tensor([bool(bare_colours(text)) for text in texts], device=embeddings.device)
        has_a_word = torch.tensor([_has_a_word(text, taxonomy) for text in texts], device=embeddings.device)
        like_nonsense = directions @ normalize(self.nonsense, dim=0) > nearness - _MEANINGFUL_FROM
        meaningless = like_nonsense & ~has_a_word & ~colour
        coordinates = self._with_narrower(self.coordinates(embeddings), relatives)
        # A word that says as little as a blank prompt, such as "watermark", would be found in any photo.
        generality = _generality(embeddings, derived.embeddings, self.blank)
        coordinates = coordinates - _GENERIC_SHARE * generality[:, None] * derived.generic
        return PlacedTexts(coordinates, nearness >= _FAMILIAR_FROM, meaningless, colour, anchors, relatives)

    def _with_narrower(self, coordinates: torch.Tensor, relatives: list[Relatives]) -> torch.Tensor:
        """A broad word matches weakly, so each is moved towards its kinds: "dog" towards "puppy" and "terrier"."""
        words = self.derived.coordinates
        sums = torch.stack([words[list(each.narrower)].sum(0) for each in relatives])
        counts = coordinates.new_tensor([len(each.narrower) + 1 for each in relatives])[:, None]
        moved = coordinates.lerp((coordinates + sums) / counts, _NARROWER_SHARE)
        shrinkage = moved.norm(dim=-1, keepdim=True) / coordinates.norm(dim=-1, keepdim=True).clamp(min=1e-12)
        return moved / shrinkage.clamp(min=1e-6).sqrt()


def _generality(embeddings: torch.Tensor, words: torch.Tensor, blank: torch.Tensor) -> torch.Tensor:
    """How much nearer each text lies to the blank prompt than to the usual word, in z-scores."""
    ends = torch.stack([blank, words.mean(0)], 1)
    deviation, mean = torch.std_mean(words @ ends, 0)
    to_blank, to_centre = ((embeddings @ ends - mean) / deviation.clamp(min=1e-12)).clamp(-3, 3).T
    return (to_blank - to_centre).clamp(-_MOST_GENERALITY, _MOST_GENERALITY)


def _has_a_word(text: str, taxonomy: Taxonomy) -> bool:
    return any(taxonomy.number(word) is not None for word in text.casefold().split())


def _adopted(text: str, cosines: list[float], neighbours: list[int], taxonomy: Taxonomy) -> tuple[int, Relatives]:
    """A text outside the list takes the place of its last word, as "dog bed" does of "bed", or else of the nearest.

    It may mean any word that is about as near, so only the siblings of them all are its own.
    """
    last_word = taxonomy.number(text.rpartition(" ")[2])
    anchor = neighbours[0] if last_word is None else last_word
    siblings = set(taxonomy.relatives(anchor).siblings)
    for cosine, neighbour in zip(cosines, neighbours, strict=True):
        if cosine >= cosines[0] - _AS_NEAR and taxonomy.roots[neighbour] == taxonomy.roots[anchor]:
            siblings &= set(taxonomy.relatives(neighbour).siblings)
    return anchor, Relatives((), tuple(sorted(siblings)))
