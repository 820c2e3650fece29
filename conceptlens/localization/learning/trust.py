"""Which words the backbone can be trusted with in a set of photos, where nobody has checked them."""

from collections.abc import Sequence

import torch

from conceptlens.data import Sample
from conceptlens.encoding import Scorer
from conceptlens.localization.discovery import spread
from modeling_localizer.concept_parser import ParsedConcepts
from modeling_localizer.judging import unusualness
from modeling_localizer.presence import PRESENT_FROM

_GLANCED_AT, _JUDGED = 32, 200  # photos
_AGREED = 0.7  # of the photos in which a detector finds its word


def are_unusual(scorer: Scorer, samples: Sequence[Sample]) -> bool:
    """Whether most photos show nothing that everyday words are for."""
    batches = scorer.encoder.batches(spread(samples, _GLANCED_AT), "Looking at the photos")
    found = torch.cat([unusualness(scorer.localizer.compress(scorer.encoder.views(batch))) for batch in batches])
    return float(found.mean()) > 0.5


def _are_plain(scorer: Scorer, concepts: ParsedConcepts) -> list[bool]:
    """Whether all that a concept names is taught, or an everyday whole. The backbone guesses what parts are like."""
    placed, taxonomy = scorer.localizer.placed(concepts), scorer.localizer.taxonomy
    assert taxonomy is not None

    def is_plain(thing: str) -> bool:
        row = concepts.rows[thing]
        kinds = taxonomy.kinds[taxonomy.words[placed.anchors[row]]], *map(taxonomy.kind, thing.split())
        is_whole = bool(placed.familiar[row]) and (taxonomy.kind(thing) not in (None, "part") or "part" not in kinds)
        return thing in concepts.taught or bool(placed.colour[row]) or is_whole

    return [all(is_plain(phrase.thing) for phrase in parse.phrases) for parse in concepts.parses]


def untrusted(scorer: Scorer, samples: Sequence[Sample], names: Sequence[str], found: torch.Tensor) -> list[str]:
    """Those that are not plain, or whose detectors fire where the verdict is not "present".

    `found` are the detectors' probabilities, (samples, names).
    """
    concepts = scorer.parsed(names)
    plain = [at for at, is_plain in enumerate(_are_plain(scorer, concepts)) if is_plain]
    if not plain:
        return list(names)
    rows, chosen = spread(range(len(samples)), _JUDGED), concepts.select(plain)
    batches = scorer.encoder.batches([samples[row] for row in rows], "Trying unchecked concepts")
    verdicts = torch.cat([scorer.localizer.presence(scorer.with_dense(batch), chosen).cpu() for batch in batches])
    fires = found[rows][:, plain] >= PRESENT_FROM
    agreed = (fires & (verdicts >= PRESENT_FROM)).sum(0) >= _AGREED * fires.sum(0).clamp(min=1)
    trusted = {names[at] for at, agrees in zip(plain, agreed, strict=True) if agrees}
    return [name for name in names if name not in trusted]
