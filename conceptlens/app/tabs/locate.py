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
from modeling_chili.presence import verdict
from modeling_chili.wording import remark

# Each view's maps, with the method that draws them.
VIEWS = {
    "Sharp": {"sharp": "sharp"},
    "Raw and refined": {"raw": "raw", "refined": "refined"},
    "Object and context": {"object": "chili", "context": "chili"},
}


def _views(models: AppModels) -> list[str]:
    return list(VIEWS)[models.method != "sharp" :]


def locate(models: AppModels, upload: Any, text: Any, view: Any = None) -> Answer:
    photo, (names, split) = read_photo(upload), read_concepts(text, MAX_LOCATED)
    if (view := _views(models)[0] if view is None else view) not in _views(models):
        raise Refusal(f"Choose the maps to show: {' or '.join(_views(models))}.")
    model, output = models.chili, models.locate(photo, names)
    _, small = prepared(photo, model.config.preparation)
    numbers = {key: output[key][0].tolist() for key in (*PARTS, "probability", "present")}
    found = [{"concept": name, **{key: row[j] for key, row in numbers.items()}} for j, name in enumerate(names)]
    for concept in found:
        concept["verdict"] = verdict(concept["probability"])
    pictures = {}
    for name, method in VIEWS[view].items():
        maps = models.sharp_maps(photo, names) if method == "sharp" else output[f"{name}_map"][0]
        pictures[name] = [data_uri(overlay(small, *drawn)) for drawn in model.draw_all(maps, small, method)]
    shown = {
        "remarks": [remark(name, model.config.presence_version > 1) for name in names],
        "scale": max(abs(concept[part]) for concept in found for part in PARTS[1:]) or 1,
        "split": split,
    }
    return answer("locate", {"concepts": found}, found, pictures=pictures, parts=PARTS[1:], model=model, **shown)


def maps(models: AppModels, upload: Any, text: Any, _: Any = None) -> Path:
    """The best maps at the photo's size. What was not found has none, as its mask would be a false annotation."""
    photo, (names, _) = read_photo(upload), read_concepts(text, MAX_LOCATED)
    image, output = opened(photo), models.locate(photo, names)
    grids = models.sharp_maps(photo, names) if models.method == "sharp" else output.refined_map[0]
    chances = {at: chance for at, chance in enumerate(output.probability[0].tolist()) if verdict(chance) != "absent"}
    if not chances:
        raise Refusal("None of these concepts was found, so there is no mask.")
    drawings = zip(
        chances.items(), models.chili.draw_all([grids[at] for at in chances], image, models.method), strict=True
    )
    return maps_archive(photo.name, image, names, (Found(*chance, *drawn) for chance, drawn in drawings))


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
                view = gr.Radio(
                    _views(models), value=_views(models)[0], label="Maps", show_label=False, container=False
                )
        with gr.Column(scale=2, min_width=300):
            panel = Panel("locate", [photo, concepts, view])
    uploaded = without_our_words(photo.upload, concepts, list(EXAMPLES.values()))
    triggers = [button.click, concepts.submit, view.input, chosen]
    panel.connect(respond, triggers, in_place=[panel.opened, uploaded], gpu=True)
    panel.offer(partial(maps, models))
