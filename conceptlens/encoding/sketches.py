"""A photo in a thirtieth of its encoding: enough to tell which concepts it holds, though not where they are.

Patches that say the same are merged, and the model's own cues to presence are read from the merged ones.
"""

from collections.abc import Sequence
from math import isqrt
from typing import NamedTuple

import torch
from torch.nn.functional import normalize, one_hot

from conceptlens.data import Sample
from conceptlens.encoding.identity import tensors_digest
from conceptlens.encoding.scores import Scorer
from conceptlens.storage.keys import code_version, digest
from modeling_chili.colours import COLOURS, colour_shares
from modeling_chili.presence import Looks, concept_chances
from modeling_chili.refinement import EncodedImages, probability, whether_cues
from modeling_chili.wording import Wording

_PATCHES, _REGIONS, _ROUNDS = 48, 12, 3
# Merging flattens the peaks that presence is read from. With this lift of the log odds, as many concepts are present
# in COCO's train photos as without merging.
_LIFT = 1.2
# For `ranking`, chosen on the train splits of COCO and the aerial set. Most photos of a set lack what is searched for,
# and at the usual odds an empty runway's hint of "airplane" would count against it. The whole photo tells places apart.
_WHOLE, _RANKING_BIAS = 0.75, -2.5
_FOCUS = 30  # how sharply a described thing picks its regions
_CELLS = 2**21  # the most photos × concepts × patches at a time
_PHOTOS = 32  # whose vectors stay in a processor's cache


def _merged(vectors: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """k-means of each photo's unit vectors, started from the most unusual ones: the centres, and each vector's."""
    likeness, photos = vectors @ vectors.mT, torch.arange(len(vectors), device=vectors.device)
    seeds = [likeness.sum(-1).argmin(-1)]
    nearest = likeness[photos, seeds[0]]
    while len(seeds) < count:
        seeds.append(nearest.argmin(-1))
        nearest = torch.maximum(nearest, likeness[photos, seeds[-1]])
    centres = vectors[photos[:, None], torch.stack(seeds, 1)]
    for _ in range(_ROUNDS):
        owners = (vectors @ centres.mT).argmax(-1)
        centres = normalize(one_hot(owners, count).mT.float() @ vectors + 1e-4 * centres, dim=-1)  # none may be empty
    return centres, owners


class _Parts(NamedTuple):
    vectors: torch.Tensor  # int8 (photos, merged patches and then regions, dim)
    embedding: torch.Tensor
    scales: torch.Tensor  # that make the vectors unit ones
    levels: torch.Tensor  # `Everyday.levels` of the merged patches
    colours: torch.Tensor  # of the regions
    owners: torch.Tensor  # each patch's merged one


class Sketcher:
    """Makes and reads sketches, which are rows of bytes."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.finder = scorer, scorer.model._finder()
        everyday, backbone = self.finder.everyday, scorer.model.backbone
        self._all, self._dim = backbone.grid**2, backbone.embedding_size
        self._patches, self._regions = min(_PATCHES, self._all), min(_REGIONS, self._all)
        words = tensors_digest([everyday.words, everyday.neutral] if everyday else [])
        self.kind = f"sketch {digest(words, code_version('conceptlens/encoding/sketches.py'))}"

    def _made(self, images: EncodedImages) -> torch.Tensor:
        assert images.rgb is not None
        patches, owners = _merged(normalize(images.patches, dim=-1), self._patches)
        regions, areas = _merged(images.regions, self._regions)
        vectors = (127 * normalize(torch.cat([patches, regions], 1), torch.inf, -1)).round()
        everyday, members = self.finder.everyday, normalize(one_hot(areas, self._regions).mT.float().cpu(), 1, -1)
        levels = everyday.levels(patches) if everyday else patches.new_ones(len(patches), 2, self._patches)
        colours = members @ colour_shares(images.rgb, isqrt(self._all))
        numbers = images.trace.embedding, 1 / vectors.norm(dim=-1).clamp(min=1), levels, colours, owners
        halves = torch.cat([part.flatten(1).half().cpu() for part in numbers], 1)
        return torch.cat([halves.view(torch.int8), vectors.flatten(1).to(torch.int8).cpu()], 1)

    def keep(self, samples: Sequence[Sample], images: EncodedImages) -> None:
        """Of photos that are encoded anyway."""
        self.scorer.encoder.remembered(self.kind, samples, lambda rows: self._made(images)[rows])

    def sketches(self, samples: Sequence[Sample], pixels: torch.Tensor | None, keep: bool) -> torch.Tensor:
        """With `keep`, the whole encodings are cached too."""

        def compute(rows: list[int]) -> torch.Tensor:
            some = [samples[row] for row in rows]
            return self._made(self.scorer.encoder.whole(some, None if pixels is None else pixels[rows], keep))

        return self.scorer.encoder.remembered(self.kind, samples, compute)

    def _parts(self, sketches: torch.Tensor) -> _Parts:
        count, device = self._patches + self._regions, self.scorer.model.device
        sizes = [self._dim, count, 2 * self._patches, self._regions * len(COLOURS), self._all]
        halves, vectors = sketches.to(device).split([2 * sum(sizes), count * self._dim], 1)
        embedding, scales, levels, colours, owners = halves.contiguous().view(torch.half).float().split(sizes, 1)
        levels, colours = levels.unflatten(1, (2, -1)), colours.unflatten(1, (self._regions, -1))
        return _Parts(vectors.unflatten(1, (count, -1)), embedding, scales, levels, colours, owners.long())

    def embeddings(self, sketches: torch.Tensor) -> torch.Tensor:
        return self._parts(sketches).embedding.cpu()

    def _things(
        self, parts: _Parts, patches: torch.Tensor, regions: torch.Tensor, texts: torch.Tensor, ranking: bool
    ) -> torch.Tensor:
        def unmerged(values: torch.Tensor) -> torch.Tensor:
            return values.gather(-1, parts.owners[:, None].expand(-1, values.shape[1], -1))

        finder = self.finder
        matches = unmerged((texts - finder.neutral) @ patches.mT * parts.scales[:, None, : self._patches])
        cues = whether_cues(regions, texts - finder.neutral, matches)
        cues |= finder.everyday.whether(unmerged(parts.levels), texts, matches) if finder.everyday else {}
        lift = _LIFT * (1 - self._patches / self._all)
        weights = finder.fitted.presence_weights
        if ranking and finder.everyday:
            others = parts.embedding @ finder.everyday.words.T
            cues["whole"] = (parts.embedding @ texts.T - others.mean(1, keepdim=True)) / others.std(1, keepdim=True)
            weights = {**weights, "whole": _WHOLE, "bias": weights["bias"] + _RANKING_BIAS}
        return probability(cues, weights, finder.shift + lift)

    def chances(self, sketches: torch.Tensor, wanted: Wording | torch.Tensor, ranking: bool = False) -> torch.Tensor:
        """(photos, concepts): the probability of concepts as they are worded, or of the embeddings of whole texts."""
        claims = (
            [claim for reading in wanted.readings for claim in reading.claims] if isinstance(wanted, Wording) else []
        )
        things, found = list(dict.fromkeys(claim.thing for claim in claims)), []
        texts = (wanted.stacked(things) if isinstance(wanted, Wording) else wanted).to(self.scorer.model.device)
        for parts in map(self._parts, sketches.split(_PHOTOS)):
            patches, regions = parts.vectors.float().split([self._patches, self._regions], 1)
            regions = regions * parts.scales[:, self._patches :, None]
            blocks = texts.split(max(_CELLS // (_PHOTOS * self._all), 1))
            chances = torch.cat([self._things(parts, patches, regions, some, ranking) for some in blocks], 1)
            if isinstance(wanted, Wording):
                places = (_FOCUS * (texts - self.finder.neutral) @ regions.mT).softmax(-1)
                by_thing = (dict(zip(things, values.unbind(1), strict=True)) for values in (chances, places))
                chances = concept_chances(Looks(regions, parts.colours.contiguous), wanted, *by_thing)
            found.append(chances.cpu())
        return torch.cat(found)
