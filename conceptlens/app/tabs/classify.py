"""Classify: a photo gives its concepts, a prediction and its reasons, which a visitor can overrule."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr
import torch
from PIL import Image

from conceptlens.app.answers import Answer, answer, maps_archive, render
from conceptlens.app.inputs import KEPT_PHOTOS, Photo, Refusal, opened, prepared, read_concepts, read_photo, read_text
from conceptlens.app.limits import MAX_LISTED
from conceptlens.app.models import AppModels
from conceptlens.app.panels import Panel, Trigger, examples, in_browser
from conceptlens.app.photos import EXAMPLES, photo_input, without_our_words
from conceptlens.report.drawing import data_uri, overlay
from conceptlens.report.exports import Found
from modeling_chili import ChiliClassifier
from modeling_chili.attribution import SURE_FROM, attribute
from modeling_localizer.image_features import ImageFeatures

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


class _Classified(NamedTuple):
    """One photo's thumbnail and answer, with room for its concepts' pictures, so that none is drawn twice."""

    image: Image.Image
    features: ImageFeatures
    output: dict[str, Any]
    pictures: dict[int, str]


class Classifier:
    """Each model sees a photo once; an intervention runs the linear head alone."""

    def __init__(self, models: AppModels) -> None:
        self.score, self.retriever, self.model = models.score, models.retriever, models.classifier
        self.crops = models.crops
        self._output = lru_cache(KEPT_PHOTOS)(lambda net, photo: net(prepared(photo, net.config.preparation)[0]))
        self._classified = lru_cache(KEPT_PHOTOS)(self._classify)

    @staticmethod
    def _classify(model: ChiliClassifier, photo: Photo) -> _Classified:
        pixels, small = prepared(photo, model.config.preparation)
        features = model.localizer.encode_images(pixels)
        output = model.classify_images(features)
        return _Classified(small, features, {name: values[0] for name, values in output.items()}, {})

    def _concepts(self, photo: Photo, text: Any) -> tuple[list[dict[str, Any]], list[str]]:
        """With how the typed list was read."""
        split: list[str] = []
        if self.retriever is None:
            if self.model is not None and not read_text(text).strip():
                return [], []
            names, split = read_concepts(text, MAX_LISTED)
            output = self.score(photo, names)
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
        image, features, before, pictures = self._classified(model, photo)
        scores, overruled = before["concept_scores"], {name: _SETTINGS[value] for name, value in settings.items()}
        after = model.classify(scores[None], overruled)
        order = after.logits[0].argsort(descending=True, stable=True).tolist()
        row = classes.index(label) if label else order[0]
        attribution = attribute(model, scores, row, _SHOWN_REASONS, overruled)
        plain = attribute(model, scores, row, _SHOWN_REASONS) if overruled else attribution
        now = attribute(model, after.concept_scores[0], row, _SHOWN_REASONS) if overruled else attribution
        # An overruled concept keeps the place that it had before.
        updated = {reason.column: reason for reason in attribution.reasons}
        doubts = {name: [updated.get(each.column, each) for each in getattr(plain, name)] for name in _DOUBTS}
        if plain.probability >= SURE_FROM:
            doubts["missing"] = []
        doubted = {reason.column for listed in doubts.values() for reason in listed}
        cards = [reason for reason in attribution.reasons if reason.column not in doubted]
        new = [reason.column for reason in cards if reason.column not in pictures]
        for column, drawing in zip(new, model.heatmaps(image, features, new), strict=True):
            pictures[column] = data_uri(overlay(image, *drawing))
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
            "explained": attribution.label,
            **{name: getattr(attribution, name) for name in ("logit", "base_value", "other_concepts")},
            "rival": attribution.runner_up,
            **{name: list(map(vars, getattr(attribution, name))) for name in _DOUBTS},
            "reasons": [
                {**vars(reason), "below_average": bool(scores[reason.column] < model.score_mean[reason.column])}
                for reason in attribution.reasons
            ],
        }
        shown = {"cards": cards, "doubts": doubts, "pictures": pictures, "crops": self.crops, "row": row}
        states = {"was_predicted": bool(before["predicted"][row]), "is_predicted": bool(after.predicted[0, row])}
        return prediction, {**shown, **states, "now": now, "rival": plain.runner_up}

    @torch.no_grad()
    def __call__(self, upload: Any, text: Any = None, label: Any = None, *chosen: Any) -> Answer:
        photo = read_photo(upload)
        prediction, shown = (None, {}) if self.model is None else self._prediction(self.model, photo, label, chosen)
        concepts, split = self._concepts(photo, text)
        data = {"concepts": concepts, "prediction": prediction}
        table = prediction["reasons"] if prediction else concepts
        shown |= {"retriever": self.retriever, "model": self.model, "settings": _SETTINGS, "split": split}
        return answer("classify", data, table, **shown)

    @torch.no_grad()
    def maps(self, upload: Any, _: Any = None, label: Any = None, *chosen: Any) -> Path:
        """Of the reasons that the photo has, at its size."""
        if (model := self.model) is None:
            raise Refusal("No classifier is loaded. The Locate tab gives any concept's maps.")
        photo = read_photo(upload)
        prediction, shown = self._prediction(model, photo, label, chosen)
        denied = [name for name, setting in prediction["interventions"].items() if setting != "present"]
        reasons, image = [each for each in shown["cards"] if not (each.absent or each.concept in denied)], opened(photo)
        small, features, _output, _pictures = self._classified(model, photo)
        drawings = model.heatmaps(small, features, [reason.column for reason in reasons], image)
        found = (
            Found(at, reason.probability or 1.0, model.map_method.to_unit_range(heatmap), mask)
            for at, (reason, (heatmap, mask)) in enumerate(zip(reasons, drawings, strict=True))
        )
        return maps_archive(
            photo.name, image, [reason.concept for reason in reasons], {"": found}, prediction["reasons"]
        )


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
        with gr.Column(scale=2, min_width=300):
            panel = Panel("classify", [photo, text, label, *lists])

    def cleared(trigger: Trigger) -> Trigger:
        return in_browser(trigger, "() => ['', [], [], []]", None, [label, *lists])

    quietly: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden"}
    toggled = panel.html.overrule(toggle, lists, [label, *lists], **quietly).then
    questioned = panel.html.question(question, None, label, **quietly).then
    uploaded = without_our_words(photo.upload, text, [_CANDIDATES])
    triggers = [button.click, text.submit, *map(cleared, (*clicked, uploaded, panel.html.undo))]
    in_place = [panel.opened, toggled, questioned, *(each.input for each in (label, *lists))]
    panel.connect(respond, triggers, in_place, gpu=True)
    panel.offer(classifier.maps)
