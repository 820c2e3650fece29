"""Locate: a photo and typed concepts give heatmaps and the parts of each score."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from conceptlens.app.answers import Answer, answer, maps_archive
from conceptlens.app.inputs import Photo, Refusal, opened, prepared, read_concepts, read_photo
from conceptlens.app.limits import MAX_LOCATED
from conceptlens.app.models import AppModels
from conceptlens.app.panels import Panel, examples
from conceptlens.app.photos import EXAMPLES, photo_input, without_our_words
from conceptlens.report.drawing import data_uri, overlay
from conceptlens.report.exports import Found
from modeling_chili.modeling_chili import PARTS
from modeling_localizer.concept_grammar import remark
from modeling_localizer.map_methods import MapMethod


def _views(models: AppModels) -> dict[str, list[MapMethod]]:
    """The methods that are shown side by side, by the name of their view. The default comes first."""
    views: dict[str, list[MapMethod]] = {}
    for method in models.methods:
        views.setdefault(method.view or method.name.capitalize(), []).append(method)
    return views


def _methods(models: AppModels, view: Any) -> list[MapMethod]:
    views = _views(models)
    if view not in (None, *views):
        raise Refusal(f"Choose the maps to show: {' or '.join(views)}.")
    return sorted(views[view or next(iter(views))], key=lambda method: method.name)


def _findings(models: AppModels, photo: Photo, names: list[str]) -> list[dict[str, Any]]:
    output = models.score(photo, names)
    numbers = {key: output[key][0].tolist() for key in (*PARTS, "probability", "present")}
    found = [{"concept": name, **{key: row[j] for key, row in numbers.items()}} for j, name in enumerate(names)]
    for concept, reason in zip(found, output.reason[0].tolist(), strict=True):
        concept |= models.chili.localizer.finding(concept["probability"], reason)
    return found


def locate(models: AppModels, upload: Any, text: Any, view: Any = None) -> Answer:
    photo, (names, split), methods = read_photo(upload), read_concepts(text, MAX_LOCATED), _methods(models, view)
    model, found = models.chili, _findings(models, photo, names)
    _, small = prepared(photo, model.config.preparation)
    pictures = {}
    for method in methods:
        drawings = method.draw(models.maps(photo, names, method), small)
        pictures[method.title or method.name] = [data_uri(overlay(small, *drawing)) for drawing in drawings]
    shown = {
        "remarks": list(map(remark, names)),
        "scale": max(abs(concept[part]) for concept in found for part in PARTS[1:]) or 1,
        "split": split,
    }
    return answer("locate", {"concepts": found}, found, pictures=pictures, parts=PARTS[1:], model=model, **shown)


def maps(models: AppModels, upload: Any, text: Any, view: Any = None) -> Path:
    """Every verdict, and the shown maps at the photo's size. An absent concept's mask would be a false annotation."""
    photo, (names, _), methods = read_photo(upload), read_concepts(text, MAX_LOCATED), _methods(models, view)
    image, verdicts = opened(photo), _findings(models, photo, names)
    present = {at: found["probability"] for at, found in enumerate(verdicts) if found["present"]}
    if not present:
        raise Refusal("None of these concepts was found, so there is no mask.")

    def drawn(method: MapMethod) -> Iterator[Found]:
        squares = models.maps(photo, names, method)
        drawings = method.draw([squares[at] for at in present], image)
        for concept, (heatmap, mask) in zip(present.items(), drawings, strict=True):
            yield Found(*concept, method.to_unit_range(heatmap), mask)

    folders = {(method.title or method.name) if methods[1:] else "": drawn(method) for method in methods}
    return maps_archive(photo.name, image, names, folders, verdicts)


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
