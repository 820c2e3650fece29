"""Search: a query of concepts ranks the photos that the app's owner named."""

from typing import Any

import gradio as gr

from conceptlens.app.answers import Answer, answer
from conceptlens.app.inputs import Refusal, check_list, read_text
from conceptlens.app.limits import MAX_CAPTION_CHARACTERS, MAX_LOCATED, MAX_RANKED
from conceptlens.app.panels import Panel, in_browser
from conceptlens.data import Data
from conceptlens.data.pictures import thumbnail
from conceptlens.localization.query import parse_query
from conceptlens.messages import InputError
from conceptlens.report.drawing import data_uri
from conceptlens.workflows.searching import search
from modeling_chili import ChiliModel
from modeling_localizer.presence import PRESENT_FROM, verdict

_PAGE, _NEAREST = 24, 4
_SIDE = 640  # pixels, of a photo that is enlarged


def ranked(model: ChiliModel, photos: Data, text: Any, first: Any = None) -> Answer:
    """`first` counts the better photos that earlier pages showed."""
    first = first or 0
    if not isinstance(first, int) or not 0 <= first < len(photos):
        raise Refusal(f"Start at a photo from 0 to {len(photos) - 1}.")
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

    def rows(start: int, count: int) -> list[dict[str, Any]]:
        chosen = table[start : start + count].to_dict("records")
        return [{**row, "verdict": verdict(row["probability"])} for row in chosen]

    best, shown = rows(0, MAX_RANKED), rows(first, _PAGE)
    if not first:  # it ends with what was found, so that no other photo passes for a hit
        present = [place for place, row in enumerate(shown, 1) if row["verdict"] == "present"]
        shown = shown[: max(present, default=_NEAREST)]
    cards = [(row, data_uri(thumbnail(samples[row["image"]].preview(_SIDE), _SIDE))) for row in shown]
    likely = int((table.probability >= PRESENT_FROM).sum())
    data = {"query": str(query), "searched": len(table), "likely": likely, "photos": best}
    return answer("search", data, best, cards=cards, first=first, page=_PAGE)


def add_tab(model: ChiliModel, photos: Data) -> None:
    def respond(query: Any, first: Any = 0) -> Answer:
        return ranked(model, photos, query, first)

    with gr.Tab("Search", id="search"), gr.Row():
        with gr.Column(scale=1, min_width=300):
            info = f"Searches {len(photos):,} photos. Join concepts with AND, OR, NOT and brackets"
            query = gr.Textbox(label="Query", placeholder="water AND NOT boat", info=info)
            first = gr.Number(0, label="First", precision=0, visible="hidden")
            button = gr.Button("Search", variant="primary")
        with gr.Column(scale=2, min_width=300):
            panel = Panel("search", [query, first])
    asked = [in_browser(trigger, "() => 0", None, first) for trigger in (button.click, query.submit)]
    turned = in_browser(panel.html.onward, "() => Number(lens.click.first)", None, first)
    panel.connect(respond, asked, [panel.opened, turned], gpu=True)
