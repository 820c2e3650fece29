"""`explain`: score photos against concepts in one streaming pass, and report what was found where."""

import shutil
import tempfile
import weakref
from collections import deque
from functools import cached_property
from pathlib import Path

import pandas as pd
import torch

from conceptlens.celf.lists import Concepts, commonest_concepts, read_concepts
from conceptlens.chili.explaining import Explainer
from conceptlens.data import DataLike, read_data
from conceptlens.encoding import KeptPass, PhotoPass, Scorer
from conceptlens.messages import InputError, logger
from conceptlens.models.resolving import Dtype, ModelLike, load_chili
from conceptlens.report.pages import inline_page, render
from conceptlens.storage.tables import from_cell
from conceptlens.storage.workspace import refuse_to_replace, workspace
from modeling_chili.modeling_chili import map_of
from modeling_common.staging import staged


class Explanation:
    """The result of `explain`. In a notebook it shows the report inline."""

    def __init__(self, folder: Path, concepts: list[str], skipped: dict[str, str]) -> None:
        self.folder = folder
        self.concepts = concepts
        self.skipped = skipped

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row per image and concept."""
        text = {"image": from_cell, "concept": from_cell}
        return pd.read_csv(self.folder / "scores.csv", converters=text, keep_default_na=False)

    def _repr_html_(self) -> str:
        return inline_page(self.folder / "report.html")


@torch.no_grad()
def explain(
    data: DataLike,
    out: str | Path | None = None,
    *,
    concepts: Concepts | None = None,
    model: ModelLike | None = None,
    method: str = "refined",
    template: str | None = None,
    max_concepts: int = 20,
    strict: bool = False,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int = 8,
) -> Explanation:
    """Say which concepts are in photos, and where, in `report.html` and `scores.csv`.

    Args:
        data: Photos, in any form that `read_data` takes.
        out: The folder to write, by default a temporary one. With it, a killed run resumes and processes share work.
        concepts: A list, a comma-separated string or a file. The default is the commonest ones in the captions.
        model: Anything that `load_chili` takes.
        method: The heatmaps to draw: "refined", "chili" or "raw".
        template: The prompt, with {} for the concept. The default is the model's.
        max_concepts: How many to take from the captions.
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The backbone's precision: "float32", "float16" or "bfloat16".
        batch_size: Items in one forward pass.

    >>> conceptlens.explain("photo.jpg", concepts=["beak", "wing"]).scores
    """
    map_of(method)
    if max_concepts < 1:
        raise InputError(f"max_concepts must be 1 or more, not {max_concepts}.")
    images, data = PhotoPass(batch_size, strict), read_data(data).with_images()
    if len(data) == 1:
        data[0].open()  # fail before the model loads
    names = commonest_concepts(data, max_concepts, device) if concepts is None else read_concepts(concepts)
    result = Explanation(Path(tempfile.mkdtemp() if out is None else out), names, images.skipped)
    if out is None:
        weakref.finalize(result, shutil.rmtree, result.folder, ignore_errors=True)
    refuse_to_replace(result.folder, ["scores.csv", "report.html"], [concepts], data.sources())
    with workspace(out, "explain", device) as space:
        chili = load_chili(model, device=space.processes.device, dtype=dtype)
        if space.processes.is_main and not chili.config.calibration:
            logger.warning(chili.calibration_note)
        explainer = Explainer(Scorer(chili, template=template), names, method, KeptPass(images, data, space.journal))
        explainer.run()
        if not space.processes.is_main:
            deque(explainer.work, maxlen=0)  # only to learn what the others skipped
            return result
        with staged(result.folder, last="report.html") as folder:
            explainer.write_table(folder / "scores.csv")
            about = {"title": data.name, "skipped": images.skipped, "method": method, "config": chili.config}
            about |= {"template": explainer.scorer.template, "calibration_note": chili.calibration_note}
            page = render("explanation.html", **explainer.findings(), **about)
            (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
    counts = explainer.selection.count, len(names), len(images.skipped)
    logger.info("Explained %d images with %d concepts; skipped %d.", *counts)
    return result
