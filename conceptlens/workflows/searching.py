"""`search`: rank photos by a query of concepts."""

from pathlib import Path

import pandas as pd
import torch

from conceptlens.data import DataLike, read_data
from conceptlens.encoding import PhotoIndex, PhotoPass, Scorer
from conceptlens.localization.query import parse_query
from conceptlens.messages import InputError, logger
from conceptlens.models.resolving import Dtype, ModelLike, load_chili
from conceptlens.storage.workspace import table_workspace
from modeling_localizer.presence import PRESENT_FROM


@torch.no_grad()
def search(
    data: DataLike,
    query: str,
    out: str | Path | None = None,
    *,
    top: int | None = None,
    model: ModelLike | None = None,
    template: str | None = None,
    strict: bool = False,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int = 8,
) -> pd.DataFrame:
    """One row per photo, best first: its `image`, and the `probability` that the query holds. Photos are encoded once.

    Args:
        data: Photos, in any form that `read_data` takes.
        query: Concepts joined by AND, OR, NOT and brackets. Quotation marks keep a name whole.
        out: A CSV file to write. With it, a killed run resumes and processes share the work.
        top: The most photos to list. The default is all.
        model: Anything that `load_chili` takes.
        template: The prompt, with {} for the concept. The default is the model's.
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The backbone's precision, as in `load_chili`. The default is "fast".
        batch_size: Items in one forward pass.

    >>> conceptlens.search("new-photos", "water AND NOT (boat OR ship)", top=10)
    """
    wanted = parse_query(query)
    if top is not None and top < 1:
        raise InputError(f"top must be 1 or more, not {top}.")
    data, images, names = read_data(data).with_images(), PhotoPass(batch_size, strict), list(wanted.mentions)
    with table_workspace(out, "search", data.sources(), device) as (space, write):
        chili = load_chili(model, device=space.processes.device, dtype=dtype)
        if space.processes.is_main and not chili.config.calibration:
            logger.warning(chili.config.calibration_note)
        scorer = Scorer(chili, batch_size, template)
        concepts = scorer.parsed(names)  # first, so that a bad prompt fails at once
        index = PhotoIndex(scorer, data, images, space.journal)
        presence = index.presence(concepts, ranking=True).double()
        probabilities = wanted.probability(dict(zip(names, presence.T, strict=True)))
        order = probabilities.argsort(descending=True, stable=True)[:top]
        rows = list(zip((index.samples[at].name for at in order.tolist()), probabilities[order].tolist(), strict=True))
        write([["image", "probability"], *([name, f"{probability:.6f}"] for name, probability in rows)])
        if space.processes.is_main:
            counts = int((probabilities >= PRESENT_FROM).sum()), len(probabilities), len(images.skipped)
            logger.info("%s: likely in %d of %d images; skipped %d.", wanted, *counts)
    return pd.DataFrame(rows, columns=["image", "probability"])
