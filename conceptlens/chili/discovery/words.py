"""The built-in vocabulary, and its embeddings."""

import sys
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize

from conceptlens.encoding import Scorer
from conceptlens.messages import logger
from conceptlens.models.resolving import load_chili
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


def shipped_file(scorer: Scorer) -> Path:
    """Its name changes with all that the embeddings depend on."""
    made_from = scorer.model.backbone.identity.fingerprint, scorer.template, list(kinds())
    return _HERE / f"{digest(*made_from)}.safetensors"


def _encoded(scorer: Scorer) -> torch.Tensor:
    return (127 * normalize(scorer.embed(list(kinds())), torch.inf, -1)).round().to(torch.int8).cpu()


def word_embeddings(scorer: Scorer) -> torch.Tensor:
    """(words, dim). They ship for the backbones that we calibrated; for others they are made once."""

    def compute(_rows: list[int]) -> list[torch.Tensor]:
        logger.info("Encoding the %d built-in words. This is needed once for each backbone and prompt.", len(kinds()))
        return [_encoded(scorer)]

    if (path := shipped_file(scorer)).is_file():
        rounded = load_file(path)["words"]
    else:
        [rounded] = scorer.encoder.remembered("words", [path.name], compute)
    return normalize(rounded.float(), dim=-1)


def ship(*backbones: str) -> None:
    """Remake the files that ship."""
    scorers = (Scorer(load_chili(backbone, device="cpu", dtype="float32")) for backbone in backbones)
    made = {shipped_file(scorer): _encoded(scorer) for scorer in scorers}
    for path in _HERE.glob("*.safetensors"):
        path.unlink()
    for path, words in made.items():
        save_file({"words": words}, path)


if __name__ == "__main__":
    ship(*sys.argv[1:])
