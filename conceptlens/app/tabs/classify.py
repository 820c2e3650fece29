"""Classify: a photo gives its concepts, a prediction and its reasons, which a visitor can overrule."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import gradio as gr
import torch

from conceptlens.app.answers import Answer, answer, maps_archive, render
from conceptlens.app.inputs import KEPT_PHOTOS, Photo, Refusal, opened, prepared, read_concepts, read_photo, read_text
from conceptlens.app.limits import MAX_LISTED
from conceptlens.app.models import AppModels
from conceptlens.app.panels import Panel, Trigger, examples, in_browser
from conceptlens.app.photos import EXAMPLES, photo_input, without_our_words
from conceptlens.report.drawing import data_uri, overlay
from conceptlens.report.exports import Found, stretched
from modeling_chili import ChiliClassifier
from modeling_chili.reasons import account_for
from modeling_chili.sightings import Sighting, sightings

_CANDIDATES = "astronaut, flag, helmet, cat, dog, coffee, spoon, motorcycle, bench, rocket, tower, camera, man, bird"
_SETTINGS = {"present": True, "absent": False, "ignored": None}
_SHOWN_CLASSES, _SHOWN_REASONS = 5, 6
_DOUBTS = ("unsure", "missing", "against")


def _interventions(chosen: tuple[Any, ...], names: list[str]) -> dict[str, str]:
    """Each overruled concept with its setting, from one list of names a setting."""
    settings: dict[str, str] = {}
    for setting, concepts in zip(_SETTINGS, chosen, strict=False):
        if not isinstance(concepts, list | None) or any(name not in names for name in concepts or []):
            raise Refusal(f"Choose the {setting} concepts from the classifier's list.")
        for name in concepts or []:
            if settings.setdefault(name, setting) != setting:
                raise Refusal(f"“{name}” cannot be both {settings[name]} and {setting}. Remove it from one list.")
    if len(settings) > MAX_LISTED:
        raise Refusal(f"These are {len(settings)} interventions, and the limit is {MAX_LISTED}. Remove some.")
    return settings


class Classifier:
    """Each model sees a photo once; an intervention runs the linear head alone."""

    def __init__(self, models: AppModels) -> None:
        self.locate, self.retriever, self.model = models.locate, models.retriever, models.classifier
        self._output = lru_cache(KEPT_PHOTOS)(lambda net, photo: net(prepared(photo, net.config.preparation)[0]))
        self._seen = lru_cache(KEPT_PHOTOS)(self._look)

    @staticmethod
    def _look(model: ChiliClassifier, photo: Photo) -> tuple[Sighting, dict[int, str]]:
        """With room for the pictures of its concepts, so that an intervention draws none again."""
        pixels, small = prepared(photo, model.config.preparation)
        return sightings(model, [small], pixels)[0], {}

    def _concepts(self, photo: Photo, text: Any) -> tuple[list[dict[str, Any]], list[str]]:
        """With how the typed list was read."""
        split: list[str] = []
        if self.retriever is None:
            if self.model is not None and not read_text(text).strip():
                return [], []
            names, split = read_concepts(text, MAX_LISTED)
            output = self.locate(photo, names)
            scores = output.probability
        else:
            names, output = self.retriever.config.concepts, self._output(self.retriever, photo)
            scores = output.scores
        rows = zip(names, scores[0].tolist(), output.present[0].tolist(), strict=True)
        best = sorted(rows, key=lambda row: (not row[2], -row[1]))[:MAX_LISTED]
        return [{"concept": name, "score": score, "present": present} for name, score, present in best], split

    def _prediction(
        self, model: ChiliClassifier, photo: Photo, label: Any, chosen: tuple[Any, ...]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The prediction, and how the page lays it out."""
        config, classes = model.config, model.config.classes
        settings = _interventions(chosen, list(config.concepts))
        if label and label not in classes:
            raise Refusal("Choose the class to explain from the classifier's list.")
        (seen, pictures), overruled = self._seen(model, photo), {n: _SETTINGS[value] for n, value in settings.items()}
        before, scores = seen.output, seen.output["concept_scores"]
        after = model.classify(scores[None], overruled)
        order = after.logits[0].argsort(descending=True, stable=True).tolist()
        row = classes.index(label) if label else order[0]
        account = account_for(model, scores, row, _SHOWN_REASONS, overruled)
        plain = account_for(model, scores, row, _SHOWN_REASONS) if overruled else account
        # An overruled concept keeps the place that it had before.
        updated = {reason.column: reason for reason in account.reasons}
        doubts = {name: [updated.get(each.column, each) for each in getattr(plain, name)] for name in _DOUBTS}
        doubted = {reason.column for listed in doubts.values() for reason in listed}
        cards = [reason for reason in account.reasons if reason.column not in doubted]
        new = [reason.column for reason in cards if reason.column not in pictures]
        pictures.update(zip(new, (data_uri(overlay(seen.image, heat)) for heat in seen.heatmaps(new)), strict=True))
        prediction = {
            "label": classes[order[0]],
            "label_before": classes[int(before["logits"].argmax())],
            "unfamiliar": bool(before["unfamiliar"]),
            "classes": [
                {
                    "label": classes[index],
                    "probability": after.probabilities[0, index].item(),
                    "probability_before": before["probabilities"][index].item(),
                    "predicted": bool(after.predicted[0, index]),
                }
                for place, index in enumerate(order)
                if place < _SHOWN_CLASSES or index == row or after.predicted[0, index]
            ],
            "interventions": settings,
            "explained": account.label,
            **{name: getattr(account, name) for name in ("logit", "base_value", "other_concepts", "rival")},
            **{name: list(map(vars, getattr(account, name))) for name in _DOUBTS},
            "reasons": [
                {**vars(reason), "below_average": bool(scores[reason.column] < model.score_mean[reason.column])}
                for reason in account.reasons
            ],
        }
        shown = {"cards": cards, "doubts": doubts, "pictures": pictures, "rival": plain.rival}
        return prediction, {**shown, "row": row, "why_not": not before["predicted"][row]}

    @torch.no_grad()
    def __call__(self, upload: Any, text: Any = None, label: Any = None, *chosen: Any) -> Answer:
        photo = read_photo(upload)
        prediction, shown = (None, {}) if self.model is None else self._prediction(self.model, photo, label, chosen)
        concepts, split = self._concepts(photo, text)
        data, table = (
            {"concepts": concepts, "prediction": prediction},
            prediction["reasons"] if prediction else concepts,
        )
        shown |= {"retriever": self.retriever, "model": self.model, "settings": _SETTINGS, "split": split}
        return answer("classify", data, table, **shown)

    @torch.no_grad()
    def maps(self, upload: Any, _: Any = None, label: Any = None, *chosen: Any) -> Path:
        """Of the reasons that the photo has, at its size."""
        if (model := self.model) is None:
            raise Refusal("No classifier is loaded. The Locate tab gives any concept's maps.")
        cards = self._prediction(model, photo := read_photo(upload), label, chosen)[1]["cards"]
        reasons, image = [reason for reason in cards if not reason.absent], opened(photo)
        drawings = self._seen(model, photo)[0]._drawings([reason.column for reason in reasons], image)
        found = (
            Found(at, reason.probability or 1.0, heatmap if model.config.detects else stretched(heatmap), mask)
            for at, (reason, (heatmap, mask)) in enumerate(zip(reasons, drawings, strict=True))
        )
        return maps_archive(photo.name, image, [reason.concept for reason in reasons], found)


def add_tab(models: AppModels, own_photos: Sequence[str]) -> None:
    classifier = Classifier(models)
    config = models.classifier.config if models.classifier else None
    names, classes = (list(config.concepts), config.classes) if config else ([], [])
    # Our examples are unlikely to be of what a fitted model knows.
    photos = own_photos or ([] if config or models.retriever else list(EXAMPLES))
    candidates = "" if config or own_photos else _CANDIDATES

    def respond(photo: Any, concepts: Any, label: Any, present: Any, absent: Any, ignored: Any) -> Answer:
        return classifier(photo, concepts, label, present, absent, ignored)

    def toggle(clicked: gr.EventData, *chosen: list[str]) -> list[Any]:
        """After a click on one of a reason's buttons: the class, which stays the explained one, and the lists."""
        name = names[int(clicked.column)]
        lists = [
            [other for other in listed if other != name] + [name] * (setting == clicked.setting and name not in listed)
            for setting, listed in zip(_SETTINGS, chosen, strict=True)
        ]
        return [question(clicked), *lists]

    def question(clicked: gr.EventData) -> str:
        return classes[int(clicked.row)]

    with gr.Tab("Classify" if config else "Retrieve", id="classify"), gr.Row():
        with gr.Column(scale=1, min_width=300):
            if config or models.retriever:
                known = {"classes": classes, "concepts": models.retriever.config.concepts if models.retriever else []}
                gr.HTML(render("expected", **known, examples=photos), elem_classes="answer", js_on_load=None)
            photo = photo_input(photos[0] if photos else None)
            info = f"Up to {MAX_LISTED}, with commas between them" + ", if you like" * bool(config)
            text = gr.Textbox(candidates, label="Concepts to look for", info=info, visible=models.retriever is None)
            button = gr.Button("Classify" if config else "Retrieve", variant="primary")
            clicked = [examples([[path] for path in photos], [photo], elem_id="classify-photos")] if photos else []
            with gr.Accordion("Intervene on any concept", open=False, visible=bool(config)):
                label = gr.Dropdown([("The likeliest", ""), *classes], value="", label="Class to explain")
                lists = [gr.Dropdown(names, value=[], multiselect=True, label=f"Treat as {key}") for key in _SETTINGS]
                undo = gr.Button("Undo all")
        with gr.Column(scale=2, min_width=300):
            panel = Panel("classify", [photo, text, label, *lists])

    def cleared(trigger: Trigger) -> Trigger:
        return in_browser(trigger, "() => ['', [], [], []]", None, [label, *lists])

    quietly: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden"}
    toggled = panel.html.overrule(toggle, lists, [label, *lists], **quietly).then
    questioned = panel.html.question(question, None, label, **quietly).then
    uploaded = without_our_words(photo.upload, text, [_CANDIDATES])
    triggers = [button.click, text.submit, *map(cleared, (*clicked, uploaded, undo.click))]
    in_place = [panel.opened, toggled, questioned, *(each.input for each in (label, *lists))]
    panel.connect(respond, triggers, in_place, gpu=True)
    panel.offer(classifier.maps)
