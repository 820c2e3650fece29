"""The panel that shows a tab's answer, or says why there is none. `templates/page.js` is its half in the browser."""

import json
from collections.abc import Callable, Sequence
from functools import wraps
from html import escape
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeAlias

import gradio as gr
from gradio.utils import is_zero_gpu_space

from conceptlens.app.answers import Answer, render
from conceptlens.app.inputs import Refusal
from conceptlens.storage.turns import turn

Trigger: TypeAlias = Callable[..., Any]
# A long job gives way to the others between its steps. Pages need no model, and wait for none.
Lane: TypeAlias = Literal["models", "long", "pages"]
_GPU_SECONDS = 30
# Gradio takes the quoted names as the component's events.
_ON_LOAD = "lens.attach(element, trigger, ['opened', 'fetch', 'overrule', 'question', 'undo', 'mark', 'onward']);"
_JOB: dict[str, Any] = {
    # Gradio would decode an upload before its size is checked. Each function checks its own input.
    "preprocess": False,
    "concurrency_limit": 1,  # of each `Lane`
    "trigger_mode": "always_last",
    "show_progress": "minimal",
}


def examples(rows: list[list[Any]], inputs: list[Any], **options: Any) -> Trigger:
    """Examples to click, and the trigger that follows once one has filled in the inputs."""
    shown = gr.Examples(rows, inputs, cache_examples=False, api_visibility="private", **options)
    return shown.load_input_event.then


def in_browser(trigger: Trigger, script: str, inputs: Any = None, outputs: Any = None) -> Trigger:
    """Run JavaScript, and return the trigger that follows it."""
    return trigger(None, inputs, outputs, js=script, api_visibility="private").then


def _served(function: Callable[..., Any], gpu: bool, lane: Lane) -> Callable[..., Any]:
    """A ZeroGPU Space lends a GPU for the time of a call, in another process. Its models run only in such a call."""
    if gpu and is_zero_gpu_space():
        return import_module("spaces").GPU(function, duration=_GPU_SECONDS)
    return function if lane == "pages" else turn(gives_way=lane == "long")(function)


def _without_folders(value: Any) -> Any:
    """A file stands for its content's hash and its name, as in page.js."""
    if isinstance(value, dict):
        return "/".join(Path(str(value.get("path"))).parts[-2:])
    return list(map(_without_folders, value)) if isinstance(value, list | tuple) else value


class Panel:
    """A tab's result. It is marked as out of date while its `inputs` differ from those that it answers."""

    def __init__(self, name: str, inputs: list[Any], hint: str = "") -> None:
        self.name, self.inputs = name, inputs
        first = render("hint", hint=hint)
        self.html = gr.HTML(first, label="Page", elem_id=name, elem_classes="answer", js_on_load=_ON_LOAD)
        self.data, self._file = gr.JSON(label="Result", visible=False), gr.File(visible=False)
        # Gradio reloads the page after a lost connection, so the browser keeps the inputs.
        self.opened = in_browser(self.html.opened, self._script("restored"), inputs, inputs)
        gr.on([each.change for each in inputs], None, inputs, js=self._script("edited"), api_visibility="private")

    def _script(self, method: str, *more: str) -> str:
        arguments = ", ".join([repr(self.name), f"values.slice(0, {len(self.inputs)})", *more])
        return f"(...values) => lens.{method}({arguments})"

    def connect(
        self,
        function: Callable[..., Answer],
        triggers: Sequence[Trigger],
        in_place: Sequence[Trigger] = (),
        gpu: bool = False,
        lane: Lane = "models",
    ) -> None:
        """Show `function(*inputs)` after any trigger, and scroll to it unless that is `in_place`.

        The first trigger is also the API's endpoint.
        """

        @wraps(function)
        def respond(*values: Any) -> Answer:
            try:
                html, data = function(*values)
            except Refusal as refusal:
                html, data = render("refusal", error=str(refusal)), {"error": str(refusal)}
            # Only the answer itself knows what it answers: the visitor may have asked again since.
            return Answer(f'{html}<data value="{escape(json.dumps(_without_folders(values)))}"></data>', data)

        served = _served(respond, gpu, lane)
        for number, trigger in enumerate([*triggers, *in_place]):
            endpoint = bool(triggers) and not number
            event = trigger(
                served,
                self.inputs,
                [self.html, self.data],
                js=self._script("asked", "true" if number < len(triggers) else "false"),
                api_name=self.name if endpoint else None,
                api_visibility="public" if endpoint else "private",
                concurrency_id=lane,
                **_JOB,
            )
            in_browser(event.success, self._script("answered"), self.inputs)

    def offer(self, function: Callable[..., Path], lane: Lane = "models") -> None:
        """The answer's "fetch" button downloads `function(*inputs)`, which is too large to make unasked."""

        def make(*values: Any) -> str:
            try:
                return str(function(*values))
            except Refusal as refusal:
                raise gr.Error(escape(str(refusal)), print_exception=False) from refusal

        options = {**_JOB, "concurrency_id": lane, "show_progress_on": self.html, "api_visibility": "private"}
        made = self.html.fetch(_served(make, True, lane), self.inputs, self._file, **options)
        in_browser(made.success, "(file) => lens.save(file)", self._file)
