"""The built-in vocabulary, and its embeddings."""

from functools import cache
from pathlib import Path

import torch
from torch.nn.functional import normalize

from conceptlens.encoding import Encoder, Scorer
from conceptlens.messages import logger
from conceptlens.models.fast import fastest
from conceptlens.storage.keys import digest

_HERE = Path(__file__).parent


@cache
def kinds() -> dict[str, str]:
    """Each word's kind: thing, part, material, place or picture."""
    words, kind = dict[str, str](), ""
    for line in (_HERE / "words.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            kind = line.strip("[]")
        elif line and not line.startswith("#"):
            words |= dict.fromkeys(line.split(", "), kind)
    return words


def kind_of(concept: str) -> str | None:
    return kinds().get(concept.lower(), kinds().get(concept))


def word_embeddings(scorer: Scorer) -> torch.Tensor:
    """(words, dim). They are made once, and cached at a byte a number, so the fast precision will do."""
    words = list(kinds())

    def compute(_rows: list[int]) -> list[torch.Tensor]:
        logger.info("Encoding the %d built-in words, once for each backbone and prompt.", len(words))
        encoder = Encoder(fastest(scorer.model.backbone), scorer.encoder.preparation)
        embeddings = encoder.texts(scorer.model.config.prompts(words, scorer.template))
        return [(127 * normalize(embeddings, torch.inf, -1)).round().to(torch.int8).cpu()]

    [rounded] = scorer.encoder.cached("words", [digest(scorer.template, words)], compute)
    return normalize(rounded.float(), dim=-1)
