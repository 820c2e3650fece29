"""Review: the page of `conceptlens review`, for the photos that the app's owner named."""

from functools import cached_property
from typing import Any

import gradio as gr

from conceptlens.app.answers import Answer, render
from conceptlens.app.inputs import Refusal, read_concepts, read_text
from conceptlens.app.limits import MAX_LISTED
from conceptlens.app.models import AppModels
from conceptlens.app.panels import Panel
from conceptlens.data import Data, Sample
from conceptlens.encoding import PhotoPass, Scorer
from conceptlens.messages import InputError
from conceptlens.workflows.reviewing.review import askable
from conceptlens.workflows.reviewing.sheet import make_sheet


class Reviewer:
    """The answers stay in the visitor's browser."""

    def __init__(self, models: AppModels, photos: Data) -> None:
        self.models, self.photos, self.scorer = models, photos, Scorer(models.chili)

    @cached_property
    def samples(self) -> list[Sample]:
        return askable(self.photos, self.scorer, PhotoPass(), splits=self.models.splits)

    def __call__(self, text: Any) -> Answer:
        classifier, split = self.models.classifier, list[str]()
        words = None
        if read_text(text).strip() or classifier is None:
            words, split = read_concepts(text, MAX_LISTED)
        try:
            sheet = make_sheet(self.scorer, classifier, self.photos, self.samples, words)
        except InputError as error:
            raise Refusal(str(error)) from error
        return Answer(
            render("review", page=sheet.page, split=split), {"photos": sheet.photos, "concepts": sheet.concepts}
        )


def add_tab(models: AppModels, photos: Data) -> None:
    reviewer = Reviewer(models, photos)

    def respond(concepts: Any) -> Answer:
        return reviewer(concepts)

    with gr.Tab("Review", id="review"):
        info = f"Up to {MAX_LISTED}, with commas between them" + ". Leave it empty for the classifier's" * bool(
            models.classifier
        )
        text = gr.Textbox(label="Concepts to ask of", info=info)
        button = gr.Button("Pick photos", variant="primary")
        panel = Panel("review", [text])
    panel.connect(respond, [button.click, text.submit], gpu=True)
