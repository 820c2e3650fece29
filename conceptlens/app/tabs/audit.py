"""Audit: where a classifier fails on the photos that the app's owner named."""

import json
import shutil
from functools import lru_cache
from pathlib import Path
from typing import Any

import gradio as gr

from conceptlens.app.answers import Answer, answer, archive
from conceptlens.app.inputs import Refusal, read_concepts, read_text
from conceptlens.app.limits import MAX_LISTED
from conceptlens.app.panels import Panel
from conceptlens.data import Data
from conceptlens.data.predictions import find_headings
from conceptlens.messages import ConceptlensError, logger
from conceptlens.models.classifiers import ClassifierLike
from conceptlens.workflows.audit_result import Audit
from conceptlens.workflows.auditing import audit
from modeling_chili import ChiliModel

_KEPT_AUDITS = 4


class Auditing:
    """Runs the tab's audits, and keeps the latest."""

    def __init__(self, model: ChiliModel, photos: Data, classifier: ClassifierLike | None) -> None:
        self.model, self.photos, self.classifier = model, photos, classifier
        self._audit = lru_cache(_KEPT_AUDITS)(self._run)

    def _run(self, concepts: tuple[str, ...]) -> Audit:
        try:
            return audit(self.photos, classifier=self.classifier, concepts=concepts or None, model=self.model)
        except ConceptlensError as error:
            logger.error("%s", error)
            raise Refusal("The server could not audit its photos. Its log gives the cause.") from error

    def _asked(self, text: Any) -> tuple[Audit, list[str]]:
        names, split = read_concepts(text, MAX_LISTED) if read_text(text).strip() else ([], [])
        return self._audit(tuple(names)), split

    def __call__(self, text: Any) -> Answer:
        result, split = self._asked(text)
        findings = json.loads(result.findings.to_json(orient="records"))
        data = {"findings": findings, "notes": result.notes}
        return answer("audit", data, findings, report=result._repr_html_(), split=split)

    def report(self, text: Any) -> Path:
        with archive("audit") as (folder, zipped):
            for name in ("report.html", "findings.csv", "leanings.csv", "suspects.csv"):
                shutil.copyfile(self._asked(text)[0].folder / name, folder / name)
        return zipped


def add_tab(model: ChiliModel, photos: Data, named: ClassifierLike | None, fitted: ClassifierLike | None) -> None:
    """It audits the `named` classifier, else a table's predictions, else the app's own. It may have none of them."""
    answered = find_headings(photos).prediction is not None
    classifier = named if named is not None or answered else fitted
    if not answered and (classifier is None or not any(sample.labels for sample in photos)):
        logger.info("There is no Audit tab: it needs labelled --photos, and their predictions or a --classifier.")
        return
    auditing = Auditing(model, photos, classifier)

    def respond(concepts: Any) -> Answer:
        return auditing(concepts)

    with gr.Tab("Audit", id="audit"):
        info = f"Up to {MAX_LISTED}, with commas between them. Leave it empty to have them discovered"
        concepts = gr.Textbox(label="Concepts that you suspect", info=info)
        button = gr.Button("Audit", variant="primary")
        hint = f"Finds where the classifier fails among {len(photos):,} photos. The first audit can take minutes."
        panel = Panel("audit", [concepts], hint)
    panel.connect(respond, [button.click, concepts.submit], gpu=True, lane="long")
    panel.offer(auditing.report, lane="long")
