"""The commands around the models: data sets, the metric, the Hub, the app, the demo and what is kept on disk."""

from argparse import ArgumentParser
from pkgutil import resolve_name
from typing import Any

import conceptlens
from conceptlens.cli.options import ANY_BACKBONE, Run, command, encoding_option, running_options
from conceptlens.messages import InputError


@command
def dataset(parser: ArgumentParser) -> Run:
    """Build a data set with known concepts into a folder that datasets.load_dataset opens."""
    parser.add_argument("name", metavar="NAME", help="c-mnist, visual-genome, cub, cub-boxes, monumai or coco-parts")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--variant", metavar="V", help="for c-mnist: complex, simple or spurious (default: all)")
    parser.add_argument("--size", type=int, metavar="N", help="rows of a variant, all splits together")
    parser.add_argument("--seed", type=int, metavar="S", help="the same seed gives the same rows")
    source = "the native files, instead of a download; for c-mnist IDX files or ylecun/mnist"
    parser.add_argument("--source", metavar="PATH", help=source)
    encoding_option(parser)
    parser.add_argument("--workers", type=int, metavar="N", help="processes (default: 1)")
    parser.add_argument("--device", help="where an LLM, the sentence encoder or the detector runs, such as cuda")
    parser.add_argument("--batch-size", type=int, metavar="N", help="of the sentence encoder (default: 64)")
    group = parser.add_argument_group("c-mnist")
    group.add_argument("--config", metavar="FILE", help="YAML or JSON settings: transformations, bins, rates")
    group.add_argument("--llm", metavar="MODEL", help="write the captions with this chat model, not the grammar")
    group.add_argument("--llm-url", metavar="URL", help="an OpenAI-compatible endpoint that serves --llm")
    group = parser.add_argument_group("visual-genome")
    group.add_argument("--encoder", metavar="MODEL", help="a sentence-transformers model (default: all-MiniLM-L6-v2)")
    group.add_argument("--similarity", type=float, help="highest cosine between a caption's regions (default: 0.5)")
    group.add_argument("--regions", type=int, metavar="N", help="most regions in a caption (default: 4)")
    group.add_argument("--pairs", type=int, metavar="N", help="most captions for an image (default: 5)")
    group = parser.add_argument_group("cub-boxes")
    group.add_argument("--concepts", metavar="LIST_OR_FILE", help="what to box (default: the CHILI paper's ten)")
    group.add_argument("--detector", metavar="ID_OR_DIR", help="a zero-shot detector (default: Grounding DINO base)")
    group.add_argument("--threshold", type=float, help="the least score of a box (default: 0.15)")
    group = parser.add_argument_group("coco-parts")
    group.add_argument("--images", metavar="DIR", help="the photos' folder, if it is not inside --source")

    def run(given: dict[str, Any]) -> None:
        llm, url = given.pop("llm", None), given.pop("llm_url", None)
        if url and not llm:
            raise InputError("--llm-url needs --llm, the name of the model that the endpoint serves.")
        if llm:
            from conceptlens.models.chat import load_chat

            given["chat"] = load_chat(llm, url, given.get("device"))
        conceptlens.build_dataset(**given)

    return run


@command
def metric(parser: ArgumentParser) -> Run:
    """Make evaluate.load("scs") work from any folder, or undo that."""
    parser.add_argument("action", choices=("install", "uninstall"), help="copy SCS into evaluate's cache, or remove it")

    def run(given: dict[str, Any]) -> str:
        from conceptlens.metric import install_metric, uninstall_metric

        if given["action"] == "uninstall":
            return "Removed SCS from evaluate's module cache." if uninstall_metric() else "SCS was not installed."
        print(f"Copied SCS to {install_metric()}")
        return 'evaluate.load("scs") now works from any folder. To undo: conceptlens metric uninstall'

    return run


@command
def push(parser: ArgumentParser) -> Run:
    """Push a model, a data set, the metric or the Space to the Hugging Face Hub."""
    parser.add_argument("folder", metavar="DIR", help="a saved model, a data set, an exported Space, scs or space")
    parser.add_argument("repo_id", metavar="REPO_ID", help="USER/NAME; the token is `hf auth login`'s, or HF_TOKEN")
    parser.add_argument("--public", dest="private", action="store_false", help="let everyone see it (default: private)")
    parser.add_argument("--dry-run", action="store_true", help="say what would go up, and send nothing")
    parser.add_argument("--revision", metavar="BRANCH", help="the branch to write, made if need be (default: main)")
    parser.add_argument("--commit-message", metavar="TEXT", help="the commit's summary")
    parser.add_argument("--zero-gpu", action="store_true", help="run the Space on ZeroGPU, which needs no paid plan")
    parser.add_argument("--examples", action="store_true", help="send the visual concepts' crops of your photos too")

    def run(given: dict[str, Any]) -> str:
        pushed = conceptlens.push_to_hub(**given)
        listing = "".join(f"{size:>15,}  {name}\n" for name, size in pushed.files.items())
        return pushed.url or f"{listing}Dry run: nothing was sent to {pushed.repo_id}."

    return run


@command
def app(parser: ArgumentParser) -> Run:
    """Try every part in a browser, with or without fitted models."""
    models = "a folder of `fit`, a saved model or a backbone; repeat it for several"
    parser.add_argument("--model", dest="models", action="append", metavar="DIR_OR_ID", help=models)
    parser.add_argument("--examples", metavar="DIR", help="photos that suit your classifier, for visitors to click")
    parser.add_argument("--photos", metavar="DATA", help="photos that every visitor may search and audit")
    parser.add_argument(
        "--classifier", metavar="ID_OR_DIR", help="the one to explain, and to audit (default: --model's)"
    )
    parser.add_argument("--encoder", metavar="MODEL", help="the sentence-transformers model of the SCS tab")
    parser.add_argument("--host", help="the address to listen on; 0.0.0.0 lets anyone in (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, help="default: the first free one from 7860")
    parser.add_argument("--export", metavar="DIR", help="write the app as a Space for `push`, instead of running it")
    running_options(parser)

    def run(given: dict[str, Any]) -> object:
        from conceptlens.app.space import export_space

        if "export" not in given:
            conceptlens.launch_app(**given).block_thread()
            return None
        if others := sorted(given.keys() - {"export", "models"}):
            raise InputError(f"--export takes --model alone. Leave out --{others[0].replace('_', '-')}.")
        return export_space(given["export"], models=given.get("models", ()))

    return run


@command
def demo(parser: ArgumentParser) -> Run:
    """Show concepts with maps, why ResNet-50 gave its answers, and a classifier with reasons; needs no data."""
    parser.add_argument("--out", default="demo-output", metavar="DIR", help="where results go (default: demo-output)")
    parser.add_argument("--photos-only", action="store_true", help="stop after the concepts and their maps")
    parser.add_argument("--backbone", metavar="ID_OR_DIR", help=ANY_BACKBONE)
    running_options(parser)
    return lambda given: resolve_name("conceptlens.workflows.demo:run_demo")(**given)


@command
def cache(parser: ArgumentParser) -> Run:
    """Show where the cache is and what it holds, or clear it."""
    parser.add_argument("--clear", action="store_true", help="delete our entries; downloaded models stay")
    parser.epilog = "CONCEPTLENS_CACHE sets the place, and CONCEPTLENS_CACHE_GB the cap."
    return lambda given: f"Cleared {conceptlens.clear_cache()}" if given["clear"] else conceptlens.cache_info()


@command
def download(parser: ArgumentParser) -> Run:
    """Download every model that the defaults need, to work offline afterwards."""
    parser.epilog = "They go into Hugging Face's cache, which HF_HOME moves."
    return lambda given: "\n".join(conceptlens.download_models())
