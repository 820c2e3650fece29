"""Locate: a photo and typed concepts give heatmaps and the parts of each score."""

from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from conceptlens.app.answers import Answer, answer, maps_archive
from conceptlens.app.inputs import Refusal, opened, prepared, read_concepts, read_photo
from conceptlens.app.limits import MAX_LOCATED
from conceptlens.app.models import AppModels
from conceptlens.app.panels import Panel, examples
from conceptlens.app.photos import EXAMPLES, photo_input, without_our_words
from conceptlens.report.drawing import data_uri, overlay
from conceptlens.report.exports import Found
from modeling_chili.modeling_chili import PARTS
from modeling_localizer.concept_grammar import remark
from modeling_localizer.map_methods import MapMethod
from modeling_localizer.presence import PRESENT_FROM


def _views(models: AppModels) -> dict[str, list[MapMethod]]:
    """The methods that are shown side by side, by the name of their view. The default comes first."""
    views: dict[str, list[MapMethod]] = {}
    for method in models.methods:
        views.setdefault(method.view or method.name.capitalize(), []).append(method)
    return views


def locate(models: AppModels, upload: Any, text: Any, view: Any = None) -> Answer:
    photo, (names, split) = read_photo(upload), read_concepts(text, MAX_LOCATED)
    views = _views(models)
    if view not in (None, *views):
        raise Refusal(f"Choose the maps to show: {' or '.join(views)}.")
    model, output = models.chili, models.score(photo, names)
    _, small = prepared(photo, model.config.preparation)
    numbers = {key: output[key][0].tolist() for key in (*PARTS, "probability", "present")}
    found = [{"concept": name, **{key: row[j] for key, row in numbers.items()}} for j, name in enumerate(names)]
    for concept, reason in zip(found, output.reason[0].tolist(), strict=True):
        concept |= model.localizer.finding(concept["probability"], reason)
    pictures = {}
    for method in sorted(views[view or next(iter(views))], key=lambda method: method.name):
        drawings = method.draw(models.maps(photo, names, method), small)
        pictures[method.title or method.name] = [data_uri(overlay(small, *drawing)) for drawing in drawings]
    shown = {
        "remarks": list(map(remark, names)),
        "scale": max(abs(concept[part]) for concept in found for part in PARTS[1:]) or 1,
        "split": split,
    }
    return answer("locate", {"concepts": found}, found, pictures=pictures, parts=PARTS[1:], model=model, **shown)


def maps(models: AppModels, upload: Any, text: Any, _: Any = None) -> Path:
    """The best maps at the photo's size, of what is present. Any other mask would be a false annotation."""
    photo, (names, _) = read_photo(upload), read_concepts(text, MAX_LOCATED)
    image, output = opened(photo), models.score(photo, names)
    found = {at: value for at, value in enumerate(output.probability[0].tolist()) if value >= PRESENT_FROM}
    if not found:
        raise Refusal("None of these concepts was found, so there is no mask.")
    method = models.methods[0]
    squares = models.maps(photo, names, method)
    drawings = zip(found.items(), method.draw([squares[at] for at in found], image), strict=True)
    return maps_archive(photo.name, image, names, (Found(*concept, *drawing) for concept, drawing in drawings))


def add_tab(models: AppModels) -> None:
    def respond(photo: Any, concepts: Any, maps: Any) -> Answer:
        return locate(models, photo, concepts, maps)

    with gr.Tab("Locate", id="locate"), gr.Row():
        with gr.Column(scale=1, min_width=300):
            photo = photo_input(next(iter(EXAMPLES)))
            concepts = gr.Textbox(
                next(iter(EXAMPLES.values())), label="Concepts", info=f"Up to {MAX_LOCATED}, with commas between them"
            )
            button = gr.Button("Locate", variant="primary")
            chosen = examples(
                [list(row) for row in EXAMPLES.items()], [photo, concepts], visible_columns=[0], elem_id="locate-photos"
            )
            with gr.Accordion("Other maps", open=False):
                views = list(_views(models))
                view = gr.Radio(views, value=views[0], label="Maps", show_label=False, container=False)
        with gr.Column(scale=2, min_width=300):
            panel = Panel("locate", [photo, concepts, view])
    uploaded = without_our_words(photo.upload, concepts, list(EXAMPLES.values()))
    triggers = [button.click, concepts.submit, view.input, chosen]
    panel.connect(respond, triggers, in_place=[panel.opened, uploaded], gpu=True)
    panel.offer(partial(maps, models))
