"""From `--labeller` to a labeller, and running one over many captions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from tqdm.auto import tqdm

from conceptlens.celf.labelling import Labeller
from conceptlens.celf.labelling.default import default_labeller
from conceptlens.celf.labelling.labellers import ChatLabeller, GivenLabels
from conceptlens.data import Data
from conceptlens.messages import InputError, logger
from conceptlens.models.chat import load_chat
from modeling_common.lexicon import REGION_WORDS


def all_region_words(extra: str | Iterable[str] | None, base: Iterable[str] = REGION_WORDS) -> list[str]:
    words = extra.split(",") if isinstance(extra, str) else extra or ()
    return list(dict.fromkeys([*base, *(word.strip().lower() for word in words if word.strip())]))


def choose_labeller(
    labeller: str | Labeller | None, data: Data, region_words: Iterable[str], url: str | None, device: str | None
) -> Labeller:
    """ "default", "given" (DATA's concept column), "none", a chat model's name, or any callable."""
    if callable(labeller):
        return labeller
    if url and labeller in (None, "default", "given", "none"):
        raise InputError("--labeller-url needs the name of the model that it serves. Give that as --labeller.")
    if labeller in (None, "default"):
        return default_labeller(region_words)
    if labeller == "none":
        return GivenLabels({})
    if labeller == "given":
        labels: dict[str, list[str]] = defaultdict(list)
        for _, caption in data.captions():
            labels[caption.text] += caption.concepts or []
        if not any(labels.values()):
            raise InputError(f"'{data.name}' has no concepts beside its captions. Name them with --concept-column.")
        return GivenLabels(labels)
    if not url and "/" not in labeller and not Path(labeller).is_dir():
        raise InputError(f"Unknown labeller '{labeller}'. Use default, given, none, or a chat model's Hub id.")
    return ChatLabeller(load_chat(labeller, url, device))


def label_all(labeller: Labeller, captions: Sequence[str]) -> list[list[str]]:
    labels: list[list[str]] = []
    with tqdm(total=len(captions), desc="Labelling", unit="caption", delay=2, leave=False, disable=None) as progress:
        for start in range(0, len(captions), 16):
            batch = captions[start : start + 16]
            found = list(labeller(batch))
            if len(found) != len(batch) or any(isinstance(phrases, str) for phrases in found):
                raise InputError("A labeller must return one list of phrases for each caption that it is given.")
            labels += map(list, found)
            progress.update(len(batch))
    return labels


def log_counts(labeller: Labeller) -> None:
    if counts := {name: count for name, count in getattr(labeller, "counts", {}).items() if count}:
        logger.info("Labeller: %s.", ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items()))
