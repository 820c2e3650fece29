"""Writing the app as a folder that runs as a Hugging Face Space."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from huggingface_hub.utils import validate_repo_id

from conceptlens.messages import InputError
from modeling_common.cards import CARD, join_card, read_card, sealed, spared_card, split_card
from modeling_common.ownership import Ledger, set_aside_unlisted
from modeling_common.staging import staged, sweep

# The checkout's spaces/ is a copy of these, which a test keeps equal.
SPACE_FILES = Path(__file__).parent / "space_files"
# A Space installs its requirements before its files arrive, so these travel beside app.py.
PACKAGES = (
    "conceptlens",
    "modeling_common",
    "modeling_localizer",
    "modeling_chili",
    "modeling_celf",
    "dataset_scripts",
    "evaluate_metrics",
)
_ROOT = Path(__file__).parents[2]  # the checkout, or where the wheel is installed
_NO_MODELS = "MODELS: list[str] = []"
_LEFT_OUT = shutil.ignore_patterns("__pycache__", ".*")


def _check_hub_id(model: str) -> None:
    with suppress(ValueError):
        validate_repo_id(model)
        if not Path(model).exists():
            return
    raise InputError(
        f"A Space loads its models by Hub id, and '{model}' is a path or no valid id. "
        "Upload each with `conceptlens push DIR REPO_ID`, and name the REPO_ID."
    )


def _check_destination(out: Path) -> None:
    """The export's packages must never mix with anyone's sources."""
    sweep(out)
    earlier_export = (out / "app.py").is_file() and _NO_MODELS.removesuffix("[]") in read_card(out / "app.py")
    taken = list(filter(Ledger(out).is_foreign, (*PACKAGES, "app.py", "requirements.txt")))
    if taken and not earlier_export:
        raise InputError(f"'{out}' has its own {taken[0]}, which would be lost. Name a new folder.")


def export_space(out: str | Path, *, models: Sequence[str] = ()) -> Path:
    """Write app.py, the card, the requirements and our packages to `out`. `models` are Hub ids to load at start."""
    out, models = Path(out), [models] if isinstance(models, str) else [str(model) for model in models]
    for model in models:
        _check_hub_id(model)
    _check_destination(out)
    script = (SPACE_FILES / "app.py").read_text(encoding="utf-8")
    script = script.replace(_NO_MODELS, _NO_MODELS.replace("[]", json.dumps(models)))
    metadata, text = split_card(read_card(SPACE_FILES / CARD))
    metadata["models"] += models
    with staged(out, "space", CARD, spared_card(out)) as folder:
        (folder / "app.py").write_text(script, encoding="utf-8")
        (folder / CARD).write_text(sealed(join_card(metadata, text)), encoding="utf-8")
        shutil.copyfile(SPACE_FILES / "requirements.txt", folder / "requirements.txt")
        for package in PACKAGES:
            shutil.copytree(_ROOT / package, folder / package, ignore=_LEFT_OUT)
        set_aside_unlisted(out, PACKAGES)
    return out
