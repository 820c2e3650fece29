"""Putting the tabs together, and serving them."""

import os
from collections.abc import Sequence
from pathlib import Path

import gradio as gr
import torch
from gradio.utils import is_zero_gpu_space
from starlette.middleware import Middleware

from conceptlens.app.collection import open_collection
from conceptlens.app.guard import Guard
from conceptlens.app.limits import KEPT_SECONDS, MAX_UPLOAD_MEGABYTES, MAX_WAITING
from conceptlens.app.models import AppModels
from conceptlens.app.panels import in_browser
from conceptlens.app.photos import fitted_examples, own_examples
from conceptlens.app.tabs import audit, classify, cmnist, extract, locate, review, scs, search, teach, why
from conceptlens.data import Data, DataLike, read_data
from conceptlens.messages import InputError, ResourceError
from conceptlens.models.classifiers import ClassifierLike
from conceptlens.models.resolving import Dtype, ModelLike, Models
from conceptlens.storage.processes import pick_device
from evaluate_metrics.scs.scs import MODEL

_STYLE, *_SCRIPTS = (Path(__file__).parent / "templates" / name for name in ("style.css", "page.js", "marks.js"))
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_HEADING = "<h1>conceptlens</h1><p>Which concepts an image-text model finds, where, and on what evidence.</p>"
# Gradio confines `css` to the inside of this element, whose margins would take a sixth of a phone's width.
_HEAD = "<style>@media (max-width: 640px) { .gradio-container .main.app { padding: 12px !important; } }</style>"
_THEME = gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]).set(
    body_text_color_subdued="*neutral_500",
    button_primary_background_fill="*primary_700",
    button_primary_background_fill_hover="*primary_800",
    button_primary_background_fill_dark="*primary_700",
    button_primary_background_fill_hover_dark="*primary_800",
)


def build_app(
    models: AppModels,
    scorer: scs.Scorer,
    examples: Sequence[str],
    batch_size: int,
    photos: Data | None = None,
    audited: ClassifierLike | None = None,
) -> gr.Blocks:
    with gr.Blocks(title="conceptlens", analytics_enabled=False, delete_cache=(300, KEPT_SECONDS)) as app:
        gr.HTML(_HEADING, elem_id="heading", js_on_load=None)
        with gr.Tabs() as tabs:
            locate.add_tab(models)
            teach.add_tab(models)
            classify.add_tab(models, examples)
            why.add_tab(models, audited, examples)
            if photos is not None:
                search.add_tab(models.chili, photos)
                audit.add_tab(models.chili, photos, audited, models.classifier)
                review.add_tab(models, photos)
            extract.add_tab(models.extractor, batch_size)
            cmnist.add_tab()
            scs.add_tab(scorer)
        # The tab outlasts a reload, as each panel's inputs do.
        for tab in (child for child in tabs.children if isinstance(child, gr.Tab)):
            in_browser(tab.select, f"() => lens.keep('tab', '{tab.id}')")
        in_browser(app.load, "() => ({__type__: 'update', selected: lens.tab ?? 'locate'})", None, tabs)
    return app.queue(max_size=MAX_WAITING, api_open=False)


def launch_app(
    models: ModelLike | Sequence[ModelLike] = (),
    *,
    examples: str | os.PathLike | None = None,
    photos: DataLike | None = None,
    classifier: ClassifierLike | None = None,
    host: str = "127.0.0.1",
    port: int | None = None,
    encoder: str = MODEL,
    device: str | None = None,
    dtype: Dtype = None,
    batch_size: int = 16,
) -> gr.Blocks:
    """Start the app in the background, inline in a notebook. The result has `local_url`, `block_thread` and `close`.

    Args:
        models: A folder of `fit`, saved or loaded models, or a backbone.
        examples: A folder of photos to click in the classifier's tab. On a local address, the default is those that
            `fit` kept.
        photos: What visitors may search, audit and review, in any form that `read_data` takes.
        classifier: The one to explain, and to audit on `photos`, as `audit` takes it. The default is the classifier
            among `models`; an audit takes the predictions in `photos` first.
        host: The address to listen on. "0.0.0.0" lets anyone in.
        port: The default is the first free one from 7860.
        encoder: The sentence-transformers model of the SCS tab.
        device: Such as "cpu", "cuda" or "mps". The default is the best one here.
        dtype: The backbone's precision, as in `load_chili`. The default is "fast".
        batch_size: Items in one forward pass.

    >>> conceptlens.launch_app("birds").block_thread()
    """
    if port is not None and not 0 < port < 2**16:
        raise InputError(f"The port must lie from 1 to 65535, not {port}.")
    if batch_size < 1:
        raise InputError(f"The batch size must be 1 or more, not {batch_size}.")
    sources = [models] if isinstance(models, str | os.PathLike | torch.nn.Module) else models
    if examples is None and host in _LOOPBACK:  # elsewhere, strangers would see photos that nobody offered them
        examples = fitted_examples(sources)
    offered, data = [] if examples is None else own_examples(examples), None if photos is None else read_data(photos)
    if is_zero_gpu_space():  # it has no GPU at start, on which to try precisions or to calibrate
        loaded = AppModels(Models(*sources, device="cpu", dtype=dtype or "float32"))
        loaded.move(pick_device(device))
    else:
        loaded = AppModels(Models(*sources, device=device, dtype=dtype))
    if host in _LOOPBACK:
        loaded.show_crops()
    scorer = scs.Scorer(encoder, "cpu" if is_zero_gpu_space() else device, batch_size)  # it spares the visitor's quota
    served = None if data is None else open_collection(data, loaded.chili, batch_size)
    app = build_app(loaded, scorer, offered, batch_size, served, classifier)
    try:
        # Gradio reads a missing option from the environment, so each one that opens something is given.
        app.launch(
            server_name=host,
            server_port=port,
            prevent_thread_lock=True,
            quiet=True,
            share=False,
            ssr_mode=False,
            mcp_server=False,
            pwa=False,
            num_workers=0,
            run_history=False,
            enable_monitoring=False,
            footer_links=["api"],
            max_file_size=f"{MAX_UPLOAD_MEGABYTES}mb",
            app_kwargs={"middleware": [Middleware(Guard)]},
            theme=_THEME,
            css_paths=_STYLE,
            head=f"{_HEAD}<script>{''.join(script.read_text(encoding='utf-8') for script in _SCRIPTS)}</script>",
        )
    except OSError as error:
        place = host if port is None else f"{host}:{port}"
        raise ResourceError(
            f"The app cannot listen on {place}. Name a free --port, and a --host of this machine."
        ) from error
    print(f"The app is at {app.local_url}", flush=True)
    return app
