"""`search`: rank photos by a query of concepts, or by their likeness to one photo."""

import os
from pathlib import Path

import pandas as pd
import torch
from PIL import Image

from conceptlens.data import Data, DataLike, Sample, read_data
from conceptlens.data.files import is_image_name
from conceptlens.encoding import PhotoIndex, PhotoPass, Scorer
from conceptlens.localization.loading import load_chili
from conceptlens.localization.query import Query, parse_query
from conceptlens.messages import InputError, logger
from conceptlens.models.resolving import Dtype, ModelLike
from conceptlens.storage.workspace import table_workspace
from modeling_localizer.presence import PRESENT_FROM


def _wanted(query: str | os.PathLike[str] | Query, data: Data) -> Query | Sample:
    """The photo that the whole query names, on disk or as DATA's results do; otherwise its concepts."""
    if isinstance(query, Query):
        return query
    if not isinstance(query, str | os.PathLike):
        return parse_query(query)  # which says what a query may be
    name = os.fspath(query).strip()
    path = os.path.expanduser(name)  # noqa: PTH111
    if isinstance(query, os.PathLike) or (is_image_name(name) and os.path.isfile(path)):  # noqa: PTH113
        return Sample(name, Path(path))
    named = (sample for sample in data if sample.name == name and is_image_name(name))
    return next(named, None) or parse_query(name)


def _similarities(index: PhotoIndex, example: Image.Image) -> torch.Tensor:
    """The cosine of each photo's embedding with the example's."""
    [embedding] = index.scorer.localizer.encode_image(example).embedding.cpu()
    return torch.stack([other @ embedding for other in index.embeddings()]).clamp(-1, 1).double()


@torch.no_grad()
def search(
    data: DataLike,
    query: str | os.PathLike[str] | Query,
    out: str | Path | None = None,
    *,
    top: int | None = None,
    model: ModelLike | None = None,
    template: str | None = None,
    strict: bool = False,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int | None = None,
) -> pd.DataFrame:
    """One row per photo, best first: its `image`, and the `probability` that the query holds. Photos are encoded once.

    Args:
        data: Photos, in any form that `read_data` takes.
        query: Concepts joined by AND, OR, NOT and brackets. Quotation marks keep a name whole. Or one photo's
            path, which finds the photos like it, with their `similarity` in place of the probability.
        out: A CSV file to write. With it, a killed run resumes and processes share the work.
        top: The most photos to list. The default is all.
        model: Anything that `load_chili` takes.
        template: The prompt, with {} for the concept. The default is the model's.
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The backbone's precision, as in `load_chili`. The default is "fast".
        batch_size: Photos in one forward pass. The default is 8, or 64 on CUDA.

    >>> conceptlens.search("new-photos", "water AND NOT (boat OR ship)", top=10)
    """
    if top is not None and top < 1:
        raise InputError(f"top must be 1 or more, not {top}.")
    data, images = read_data(data).with_images(), PhotoPass.on(device, batch_size, strict)
    wanted = _wanted(query, data)
    asked = wanted if isinstance(wanted, Query) else wanted.open()  # fail before the model loads
    with table_workspace(out, "search", data.sources(), device) as (space, write):
        chili = load_chili(model, device=space.processes.device, dtype=dtype)
        scorer = Scorer(chili, images.batch_size, template)
        if isinstance(asked, Query):
            if space.processes.is_main and not chili.config.calibration:
                logger.warning(chili.config.calibration_note)
            concepts = scorer.parsed(list(asked.mentions))  # first, so that a bad prompt fails at once
            index = PhotoIndex(scorer, data, images, space.journal)
            presence, prominence = (each.double() for each in index.presence_and_prominence(concepts))
            for doubt in index.doubts(concepts) if space.processes.is_main else ():
                logger.warning("%s", doubt)
            # At the usual odds, an empty runway's hint of "airplane" would rank it below any road.
            relevance = (presence.logit() + prominence).sigmoid()
            column = "probability"
            values, merits = (
                asked.probability(dict(zip(concepts.names, each.T, strict=True))) for each in (presence, relevance)
            )
            summary = f"{asked}: likely in {int((values >= PRESENT_FROM).sum())} of {len(values)} images"
        else:
            index = PhotoIndex(scorer, data, images, space.journal)
            column = "similarity"
            values = merits = _similarities(index, asked)
            summary = f"Ranked {len(values)} images by their likeness to the photo"
        order = merits.argsort(descending=True, stable=True)[:top].tolist()
        rows = [(index.samples[at].name, values[at].item()) for at in order]
        write([["image", column], *([name, f"{value:.6f}"] for name, value in rows)])
        if space.processes.is_main:
            logger.info("%s; skipped %d.", summary, len(images.skipped))
    return pd.DataFrame(rows, columns=["image", column])
