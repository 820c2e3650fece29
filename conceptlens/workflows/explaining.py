"""`explain`: score photos against concepts in one streaming pass, and report what was found where."""

import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import torch

from conceptlens.celf.lists import Concepts, commonest_concepts, read_concepts
from conceptlens.chili.explaining import Explainer
from conceptlens.data import DataLike, Sample, read_data
from conceptlens.encoding import KeptPass, PhotoPass, Scorer
from conceptlens.messages import InputError, logger
from conceptlens.models.resolving import Dtype, ModelLike, best_method, load_chili
from conceptlens.report.exports import Export, Found, chosen_exports
from conceptlens.report.pages import render
from conceptlens.storage.workspace import refuse_to_replace, workspace
from conceptlens.workflows.explanation import Explanation
from modeling_chili.modeling_chili import checked_method
from modeling_common.staging import staged


def _export(explainer: Explainer, exports: list[Export]) -> None:
    """Only what is present: an absent concept has a map too, which would be a false annotation."""
    scorer, method, count = explainer.scorer, explainer.method, 0
    samples, present = zip(*explainer.present(), strict=True)
    for batch in PhotoPass(1, strict=True).loop(samples, Sample.open, "Exporting"):
        [(sample, image)], chances = batch, present[batch.index]
        for export in exports:
            export.photo(sample.name, image.size)
        drawings = scorer.drawings(image, [explainer.names[at] for at in chances], method) if chances else ()
        for (at, chance), (heatmap, mask) in zip(chances.items(), drawings, strict=True):
            if method in ("raw", "chili"):  # shares of a score, which have no scale of their own
                heatmap = (heatmap - heatmap.min()) / (heatmap.max() - heatmap.min() or 1)
            for export in exports if mask.any() else ():
                export.add(Found(at, chance, heatmap, mask))
            count += bool(mask.any())
    for export in exports:
        export.finish()
    logger.info("Exported %d masks: one for each concept that is present in a photo.", count)


@torch.no_grad()
def explain(
    data: DataLike,
    out: str | Path | None = None,
    *,
    concepts: Concepts | None = None,
    model: ModelLike | None = None,
    method: str | None = None,
    export: str | Iterable[str] | None = None,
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
        method: The heatmaps to draw: "sharp", "refined", "chili" or "raw". The default is "sharp", or "refined" with
            a warning if DINOv2 cannot be had.
        export: "coco", "png" or both: also write the present concepts' masks, boxes and heatmaps at full size.
        template: The prompt, with {} for the concept. The default is the model's.
        max_concepts: How many to take from the captions.
        strict: Stop at an unreadable image instead of skipping it.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The backbone's precision: "float32", "float16" or "bfloat16".
        batch_size: Items in one forward pass.

    >>> conceptlens.explain("photo.jpg", concepts=["beak", "wing"]).scores
    """
    if method is not None:
        checked_method(method)
    if max_concepts < 1:
        raise InputError(f"max_concepts must be 1 or more, not {max_concepts}.")
    images, data = PhotoPass(batch_size, strict), read_data(data).with_images()
    if len(data) == 1:
        data[0].open()  # fail before the model loads
    names = commonest_concepts(data, max_concepts, device) if concepts is None else read_concepts(concepts)
    result = Explanation(Path(tempfile.mkdtemp() if out is None else out), names, images.skipped)
    if out is None:
        weakref.finalize(result, shutil.rmtree, result.folder, ignore_errors=True)
    formats = chosen_exports(export, result.folder)
    outputs = ["scores.csv", "report.html", *(kind.entry for kind in formats)]
    refuse_to_replace(result.folder, outputs, [concepts], data.sources())
    with workspace(out, "explain", device) as space:
        chili = load_chili(model, device=space.processes.device, dtype=dtype)
        if space.processes.is_main and not chili.config.calibration:
            logger.warning(chili.calibration_note)
        scorer, method = Scorer(chili, template=template), best_method(chili, method)
        result._data, result._scorer, result._method = data, scorer, method
        explainer = Explainer(scorer, names, method, KeptPass(images, data, space.journal))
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
            if formats:
                _export(explainer, [kind(folder, names) for kind in formats])
    counts = explainer.selection.count, len(names), len(images.skipped)
    logger.info("Explained %d images with %d concepts; skipped %d.", *counts)
    return result
