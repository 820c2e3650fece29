"""Teach: clicks on a few photos give a model that finds that part. The marks stay in the visitor's browser."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import gradio as gr
import torch

from conceptlens.app.answers import Answer, answer, archive, render
from conceptlens.app.inputs import Photo, Refusal, opened, prepared
from conceptlens.app.limits import (
    MAX_CONCEPT_CHARACTERS,
    MAX_MARKS,
    MAX_TAUGHT_PARTS,
    MAX_TAUGHT_PHOTOS,
    MAX_UPLOAD_MEGABYTES,
)
from conceptlens.app.marks import Click, read_clicks, read_photos
from conceptlens.app.models import AppModels
from conceptlens.app.panels import Panel, in_browser
from conceptlens.data import Data, Sample
from conceptlens.data.marks import Mark
from conceptlens.localization.cards import untiled
from conceptlens.messages import InputError
from conceptlens.report.drawing import data_uri, overlay
from conceptlens.storage.tables import table_text
from conceptlens.workflows.teaching import teach
from modeling_chili import ChiliModel
from modeling_localizer.presence import verdict

_KEPT_MODELS = 4


class Teacher:
    """Teaches a model from a visitor's clicks, and keeps the latest few."""

    def __init__(self, models: AppModels) -> None:
        self.base, self._taught = models.untaught, lru_cache(_KEPT_MODELS)(self._teach)

    def sheet(self, uploads: Any, marks: Any, _part: Any = None) -> Answer:
        """The photos to click on."""
        preparation = self.base.config.preparation
        photos, left_out = read_photos(uploads, preparation)
        clicks = read_clicks(marks, photos)
        shown = [
            {
                "name": photo.name,
                "digest": photo.digest,
                "picture": data_uri(prepared(photo, preparation)[1]),
                "marks": [click for click in clicks if click.photo == photo.digest],
            }
            for photo in photos
        ]
        parts = list(dict.fromkeys(click.concept for click in clicks))
        return Answer(render("marks", photos=shown, parts=parts, left_out=left_out, longest=MAX_CONCEPT_CHARACTERS), {})

    def _teach(self, photos: tuple[Photo, ...], clicks: tuple[Click, ...]) -> ChiliModel:
        samples = []
        for photo in photos:
            image = untiled(opened(photo))
            points = [
                (click.concept, (click.x * image.width, click.y * image.height))
                for click in clicks
                if click.photo == photo.digest
            ]
            marks = [Mark(concept, ("x", "y"), point, "Your marks") for concept, point in points]
            samples.append(Sample(photo.digest, image, marks=marks))
        try:
            return teach(Data("Your photos", samples), model=self.base)
        except InputError as error:
            raise Refusal(str(error)) from error

    def _support(self, uploads: Any, marks: Any) -> tuple[tuple[Photo, ...], tuple[Click, ...], ChiliModel]:
        photos, _ = read_photos(uploads, self.base.config.preparation)
        clicks = read_clicks(marks, photos)
        if len({click.photo for click in clicks}) < 2:
            raise Refusal("Click the part in at least two photos. Five do well.")
        if len(clicks) > MAX_MARKS or len({click.concept for click in clicks}) > MAX_TAUGHT_PARTS:
            raise Refusal(f"The limits are {MAX_TAUGHT_PARTS} parts and {MAX_MARKS} marks. Click some marks away.")
        return photos, clicks, self._taught(photos, clicks)

    @torch.no_grad()
    def __call__(self, uploads: Any, marks: Any) -> Answer:
        photos, clicks, model = self._support(uploads, marks)
        parts, marked = model.config.taught or [], {click[:2] for click in clicks}
        concepts, found, pictures = model.encode_concepts(parts), [], {part: list[str]() for part in parts}
        for photo in sorted(photos, key=lambda photo: any(digest == photo.digest for digest, _ in marked)):
            pixels, small = prepared(photo, model.config.preparation)
            features = model.encode_images(pixels)
            probabilities = model.localizer.presence(features, concepts)[0].tolist()
            drawings = model.localizer.heatmaps(untiled(opened(photo)), features, concepts, onto=small)
            for part, probability, drawn in zip(parts, probabilities, drawings, strict=True):
                about = {"image": photo.name, "concept": part, "marked": (photo.digest, part) in marked}
                found.append({**about, "probability": probability, "verdict": verdict(probability)})
                pictures[part].append(data_uri(overlay(small, *drawn)))
        data = {
            "held_out": model.config.results,
            "found": found,
            "left_out": read_photos(uploads, model.config.preparation)[1],
        }
        return answer("teach", data, found, pictures=pictures, local=not model.config.backbone_revision)

    def model(self, uploads: Any, marks: Any) -> Path:
        """Slim, so that it holds neither the server's weights nor their path."""
        photos, clicks, model = self._support(uploads, marks)
        slim = ChiliModel.from_model(model, backbone_id=model.config.backbone_name, bundled_fingerprint=None)
        named = {photo.digest: (photo.name, *opened(photo).size) for photo in photos}
        rows: list[list[str | float]] = [["image", "concept", "x", "y"]]
        for click in clicks:
            name, width, height = named[click.photo]
            rows.append([name, click.concept, round(click.x * width), round(click.y * height)])
        with archive("taught") as (folder, zipped):
            slim.save_pretrained(folder / "taught", self_contained=False)
            (folder / "clicks.csv").write_text(table_text(rows), encoding="utf-8", newline="")
        return zipped


def add_tab(models: AppModels) -> None:
    teacher = Teacher(models)

    def respond(photos: Any, marks: Any) -> Answer:
        return teacher(photos, marks)

    with gr.Tab("Teach", id="teach"), gr.Row():
        with gr.Column(scale=1, min_width=300):
            label = f"Up to {MAX_TAUGHT_PHOTOS} photos of one kind, of {MAX_UPLOAD_MEGABYTES} MB each"
            photos = gr.File(label=label, file_count="multiple", height=200, elem_classes="photo")
            info = "Change it to mark another part"
            part = gr.Textbox("part", label="The part that you click", info=info, max_length=MAX_CONCEPT_CHARACTERS)
            marks = gr.Textbox("[]", label="Marks", visible="hidden")
        with gr.Column(scale=2, min_width=300):
            sheet = Panel("marks", [photos, marks, part])
            button = gr.Button("Teach", variant="primary")
            panel = Panel("teach", [photos, marks])
    marked = in_browser(sheet.html.mark, "(part, marks) => lens.marked(part, marks)", [part, marks], [part, marks])
    sheet.connect(teacher.sheet, [], [sheet.opened, photos.change, marked], lane="pages")
    panel.connect(respond, [button.click], gpu=True)
    panel.offer(teacher.model)
