"""The demo's first page, with one row of pictures from each of its reports. Each is a first or a strongest one."""

from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image

from conceptlens.attribution.attribution import signed
from conceptlens.attribution.pictures import alone, overview
from conceptlens.data import Sample
from conceptlens.data.pictures import Picture, thumbnail
from conceptlens.report.pages import render
from conceptlens.storage.crops import crop_files
from conceptlens.workflows.classifier_explanation import ClassifierExplanation
from conceptlens.workflows.explanation import Explanation
from conceptlens.workflows.fitting.results import Fitted
from modeling_chili.attribution import attribute
from modeling_common.images import open_image

_SIDE, _SHOWN = 420, 3


class Row(NamedTuple):
    """One of the demo's parts."""

    heading: str
    report: str  # its path from the page
    pictures: list[tuple[str, Picture | Image.Image]]  # each with its caption


def concepts_row(explained: Explanation, sample: Sample) -> Row:
    photo, own = sample.open(), explained.scores[explained.scores.image == sample.name]
    pictures: list[tuple[str, Picture | Image.Image]] = [(sample.name, photo)]
    for row in own.nlargest(_SHOWN, "probability").itertuples():
        drawing = explained.heatmap(sample.name, row.concept), explained.mask(sample.name, row.concept)
        pictures.append((f"{row.concept}: {row.verdict}", Picture(photo, *drawing)))
    return Row("Which concepts are in a photo, and where", "report.html", pictures)


def why_row(why: ClassifierExplanation, sample: Sample) -> Row:
    photo, found = sample.open(), why.explained[sample.name][1]
    pictures: list[tuple[str, Picture | Image.Image]] = [
        (f"{found.prediction}, {found.probability:.0%}", thumbnail(photo, _SIDE)),
        ("Orange speaks for it, and blue against", overview(photo, found, _SIDE)),
    ]
    for region in found.telling()[0][: _SHOWN - 1]:
        pictures.append((f"{found.phrase(region)}: {signed(region.contribution)}", alone(photo, found, region, _SIDE)))
    return Row("Why ResNet-50 gave its answer, in named regions", "why/report.html", pictures)


@torch.no_grad()
def reasons_row(fitted: Fitted, sample: Sample, colours: dict[str, list[str]]) -> Row:
    model, photo = fitted.classifier, sample.open()
    assert model is not None
    features = model.localizer.encode_image(photo)
    output = model.classify_images(features)
    answer = attribute(model, output.concept_scores[0], int(output.logits[0].argmax()), top_k=1)
    said = f"{answer.label}, {answer.probability:.0%}: the class of {' and '.join(colours[answer.label])} digits"
    pictures: list[tuple[str, Picture | Image.Image]] = [(said, photo)]
    crops = crop_files(model.config.to_dict(), fitted.folder)
    drawings = model.heatmaps(photo, features, [reason.column for reason in answer.reasons])
    for reason, drawing in zip(answer.reasons, drawings, strict=True):
        pictures.append((f"Its first reason: {reason.concept}", Picture(photo, *drawing)))
        pictures.append(("That looks like these training images", open_image(crops[reason.concept])))
    return Row("A classifier that gives reasons by example, from labels alone", "model/report.html", pictures)


def write_overview(path: Path, rows: list[Row]) -> None:
    path.write_text(render("demo.html", title="The demo", rows=rows, skipped={}), encoding="utf-8")
