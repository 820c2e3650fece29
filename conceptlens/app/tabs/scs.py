"""SCS: two lists of concepts give the score and the matches."""

from collections import Counter
from typing import Any

import gradio as gr

from conceptlens.app.answers import Answer, answer
from conceptlens.app.inputs import Refusal, read_list
from conceptlens.app.limits import MAX_LISTED
from conceptlens.app.panels import Panel, examples
from conceptlens.messages import logger
from evaluate_metrics.scs.scs import SCS, THRESHOLD

Match = dict[str, Any]
_CALLS_PER_METRIC = 500
_EXAMPLES = {
    "Synonyms": ["big size, red, wooden texture, thin stroke", "large size, red, wood texture, vertical flip, blue"],
    "Opposites": ["horizontal flip, translation to left, green", "vertical flip, translation to right, green"],
    "Repeats": ["long beak, a long beak, long pointed beak", "long beak, white belly"],
}


class Scorer:
    """Its models are the ones named at start, and load on first use."""

    def __init__(self, encoder: str, device: str | None, batch_size: int) -> None:
        self.options: dict[str, Any] = {"model": encoder, "device": device, "batch_size": batch_size}
        self.metric, self.calls = SCS(keep_in_memory=True), 0

    def _compute(self, predictions: list[list[str]], references: list[list[str]], **settings: Any) -> dict[str, Any]:
        try:
            return self.metric.compute(
                predictions=predictions, references=references, return_matches=True, **settings, **self.options
            )
        except ValueError as error:
            logger.error("%s", error)
            raise Refusal("The server could not load this metric's model. Its log gives the cause.") from error

    def _refused(self, close: list[Match], kept: list[Match], threshold: float) -> list[Match]:
        """The close pairs that Strict left out. One that it refuses even alone is a pair of opposites."""
        pairs = {(match["prediction"], match["reference"]): match for match in close}
        for match in kept:
            pairs.pop((match["prediction"], match["reference"]), None)
        if not pairs:
            return []
        sides = ([[phrase] for phrase in side] for side in zip(*pairs, strict=True))
        alone = self._compute(*sides, threshold=threshold, strict=True)["matches"]
        reasons = ("one of them has another match" if found else "opposites" for found in alone)
        return [{**match, "reason": reason} for match, reason in zip(pairs.values(), reasons, strict=True)]

    def __call__(self, predicted: Any, expected: Any, threshold: Any = THRESHOLD, strict: Any = False) -> Answer:
        predictions = read_list(predicted, MAX_LISTED, "predicted concepts")
        references = read_list(expected, MAX_LISTED, "reference concepts")
        if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
            raise Refusal("The threshold must be a number from 0 to 1.")
        self.calls += 1
        if self.calls % _CALLS_PER_METRIC == 0:  # a metric keeps every phrase that it has seen
            self.metric = SCS(keep_in_memory=True)
        result = self._compute([predictions], [references], threshold=threshold, strict=bool(strict))
        result["matches"] = matches = result["matches"][0]
        close = self._compute([predictions], [references], threshold=threshold)["matches"][0] if strict else []
        result["refused"] = self._refused(close, matches, threshold)
        left = {
            side: list((Counter(phrases) - Counter(match[side] for match in matches)).elements())
            for side, phrases in (("prediction", predictions), ("reference", references))
        }
        return answer("scs", result, matches, left=left, threshold=threshold, strict=strict)


def add_tab(scorer: Scorer) -> None:
    def respond(predictions: Any, references: Any, threshold: Any, strict: Any) -> Answer:
        return scorer(predictions, references, threshold, strict)

    first, info = next(iter(_EXAMPLES.values())), f"Up to {MAX_LISTED}, with commas between them"
    with gr.Tab("SCS", id="scs"), gr.Row():
        with gr.Column(scale=1, min_width=300):
            lists = [
                gr.Textbox(text, label=label, info=info)
                for text, label in zip(first, ("Predicted concepts", "Reference concepts"), strict=True)
            ]
            threshold = gr.Slider(0, 1, THRESHOLD, step=0.01, label="Threshold", info="The lowest cosine that matches")
            strict = gr.Checkbox(label="Strict: one match a phrase, and no opposites")
            button = gr.Button("Score", variant="primary")
            chosen = examples(list(_EXAMPLES.values()), lists, example_labels=list(_EXAMPLES))
        with gr.Column(scale=2, min_width=300):
            panel = Panel("scs", [*lists, threshold, strict])
    triggers = [button.click, *(box.submit for box in lists), strict.input, chosen]
    panel.connect(respond, triggers, [panel.opened, threshold.input])
