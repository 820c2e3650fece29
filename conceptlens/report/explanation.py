"""The report of `explain`."""

from typing import Any

from PIL import Image

from conceptlens.report.drawing import data_uri, overlay, thumbnail
from conceptlens.report.pages import render
from conceptlens.report.selection import Finding, Selection
from modeling_chili import ChiliModel
from modeling_chili.modeling_chili import PARTS


def render_explanation(
    selection: Selection, model: ChiliModel, title: str, skipped: dict[str, str], method: str, template: str | None
) -> str:
    thumbnails: dict[int, Image.Image] = {}

    def photo(finding: Finding) -> Image.Image:
        if id(finding.sample) not in thumbnails:
            thumbnails[id(finding.sample)] = thumbnail(finding.sample.open())
        return thumbnails[id(finding.sample)]

    def card(finding: Finding) -> dict[str, Any]:
        image = photo(finding)
        heatmap, _ = model.config.preparation.lay_over(finding.grid, *image.size)
        return {
            "image": finding.sample.name,
            "concept": finding.concept,
            "picture": data_uri(overlay(image, heatmap)),
            **dict(zip(PARTS, finding.scores, strict=True)),
        }

    photos: list[dict[str, Any]] = [
        {
            "name": findings[0].sample.name,
            "caption": next((caption.text for caption in findings[0].sample.captions), ""),
            "picture": data_uri(photo(findings[0])),
            "cards": [card(finding) for finding in findings],
        }
        for findings in selection.photos
    ]
    concepts = [[card(finding) for finding in best] for best in selection.top_photos()] if selection.count > 1 else []
    cards = [card for row in (*concepts, *(photo["cards"] for photo in photos)) for card in row]
    return render(
        "explanation.html",
        title=title,
        photos=photos,
        concepts=concepts,
        photo_count=selection.count,
        concept_count=len(selection.concepts),
        scale=max((abs(card[part]) for card in cards for part in ("object", "context")), default=0) or 1,
        skipped=skipped,
        method=method,
        template=template or model.config.prompt_template,
        config=model.config,
        calibration_note=model.calibration_note,
    )
