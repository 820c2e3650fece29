"""Search: a query of concepts ranks the photos that the app's owner named."""

from typing import Any

import gradio as gr

from conceptlens.app.answers import Answer, answer
from conceptlens.app.inputs import Refusal, check_list, read_text
from conceptlens.app.limits import MAX_CAPTION_CHARACTERS, MAX_LOCATED, MAX_RANKED
from conceptlens.app.panels import Panel
from conceptlens.data import Data
from conceptlens.data.pictures import thumbnail
from conceptlens.localization.query import parse_query
from conceptlens.messages import InputError
from conceptlens.report.drawing import data_uri
from conceptlens.workflows.searching import search
from modeling_chili import ChiliModel
from modeling_localizer.presence import PRESENT_FROM, verdict

_SHOWN, _NEAREST = 24, 4


def ranked(model: ChiliModel, photos: Data, text: Any) -> Answer:
    text = read_text(text)[:MAX_CAPTION_CHARACTERS]
    if not text.strip():
        raise Refusal("Type what to look for, as in “water AND NOT boat”.")
    try:
        query = parse_query(text)
    except InputError as error:
        raise Refusal(str(error)) from error
    check_list(list(query.mentions), MAX_LOCATED)
    table = search(photos, query, model=model)  # parsed, so that no visitor's text is taken for a path
    samples = {sample.name: sample for sample in photos}
    best = [{**row, "verdict": verdict(row["probability"])} for row in table[:MAX_RANKED].to_dict("records")]
    likely = int((table.probability >= PRESENT_FROM).sum())
    present = [place for place, row in enumerate(best[:_SHOWN], 1) if row["verdict"] == "present"]
    shown = best[: max(present, default=_NEAREST)]
    cards = [(row, data_uri(thumbnail(samples[row["image"]].preview()))) for row in shown]
    return answer(
        "search", {"query": str(query), "searched": len(table), "likely": likely, "photos": best}, best, cards=cards
    )


def add_tab(model: ChiliModel, photos: Data) -> None:
    def respond(query: Any) -> Answer:
        return ranked(model, photos, query)

    with gr.Tab("Search", id="search"), gr.Row():
        with gr.Column(scale=1, min_width=300):
            info = f"Searches {len(photos):,} photos. Join concepts with AND, OR, NOT and brackets"
            query = gr.Textbox(label="Query", placeholder="water AND NOT boat", info=info)
            button = gr.Button("Search", variant="primary")
        with gr.Column(scale=2, min_width=300):
            panel = Panel("search", [query])
    panel.connect(respond, [button.click, query.submit], [panel.opened], gpu=True)
