"""The function behind `conceptlens push`."""

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import SpaceHardware
from tqdm import tqdm

from conceptlens.hub.spaces import METRIC, exported_upload, is_space_source, metric_upload, space_upload
from conceptlens.hub.tables import exported_table, table_upload
from conceptlens.messages import InputError, as_our_errors, logger
from conceptlens.storage.crops import CONCEPT_EXAMPLES, crop_files
from modeling_common.cards import CARD, addressed, as_text, read_card, sealed, split_card
from modeling_common.hub_upload import Destination, Upload
from modeling_common.model_kinds import KINDS

_BUILT = ".build.json"  # dataset_scripts' MANIFEST, which would take seconds to import


@dataclass
class Pushed:
    """The result of `push_to_hub`. `files` gives each one's size in bytes. `url` is None after a dry run.

    `user_data` names the kinds of your data that the files hold.
    """

    repo_id: str
    repo_type: str
    private: bool
    files: dict[str, int]
    url: str | None
    user_data: list[str]


@as_our_errors()
def push_to_hub(
    folder: str | os.PathLike,
    repo_id: str,
    *,
    private: bool = True,
    dry_run: bool = False,
    revision: str | None = None,
    commit_message: str | None = None,
    zero_gpu: bool = False,
    examples: bool = False,
) -> Pushed:
    """Upload a saved model, a built data set, the metric ("scs") or the Space ("space"), with a card.

    The token is the Hub client's own, from `hf auth login` or HF_TOKEN.

    Args:
        folder: What to push. Of a folder of `explain` or `audit`, only `photos.parquet` goes.
        repo_id: As USER/NAME.
        private: False lets everyone see it.
        dry_run: List the files and the kinds of your data in them, and send nothing. It needs no token.
        revision: The branch to write, made if need be. The default is main.
        commit_message: The commit's summary.
        zero_gpu: Run the app's Space on ZeroGPU, which needs no paid plan.
        examples: Send the crops of a classifier's visual concepts too, which are parts of your photos.

    >>> conceptlens.push_to_hub("birds/retriever", "my-name/bird-concepts").url
    """
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"push takes a folder, not a {type(folder).__name__}. A loaded model has its own push_to_hub.")
    destination = Destination(repo_id, private=private, revision=revision, commit_message=commit_message)
    with tempfile.TemporaryDirectory() as scratch:
        upload = _upload(Path(folder).expanduser(), repo_id, Path(scratch))
        if zero_gpu:
            if "app.py" not in upload.files:
                raise InputError(f"--zero-gpu is for the app's Space, which '{folder}' is not. Leave it out.")
            upload.hardware = SpaceHardware.ZERO_A10G
        if examples:
            _add_crops(upload, Path(folder).expanduser())
        files = {**upload.files, CARD: addressed(upload.card, repo_id).encode()}
        sizes = {name: len(file) if isinstance(file, bytes) else file.stat().st_size for name, file in files.items()}
        action, size = "Would push" if dry_run else "Pushing", tqdm.format_sizeof(sum(sizes.values()), "B")
        target = f"{'private' if destination.private else 'public'} {upload.repo_type} {repo_id}"
        logger.info("%s %d files (%s) to the %s.", action, len(sizes), size, target)
        user_data = upload.user_data + ["the card that you wrote"] * (not upload.generated)
        logger.info("Of your data they hold: %s.", "; ".join(user_data) or "nothing")
        url = None if dry_run else str(destination.send(upload).repo_url)
    return Pushed(
        destination.repo_id, upload.repo_type, bool(destination.private), dict(sorted(sizes.items())), url, user_data
    )


def _upload(folder: Path, repo_id: str, scratch: Path) -> Upload:
    if not folder.is_dir() and folder.as_posix() in ("scs", "evaluate_metrics/scs"):
        folder = METRIC
    if is_space_source(folder):
        return exported_upload(folder, scratch)
    if not _is_model(folder) and (table := exported_table(folder)):
        return table_upload(table)
    if not folder.is_dir():
        raise InputError(f"'{folder}' is not a folder. Name a saved model's or a data set's folder, scs or space.")
    if _is_model(folder):
        from modeling_common.model_upload import model_upload

        return model_upload(folder, scratch)
    if any(folder.glob(f"*/{_BUILT}")):
        from conceptlens.hub.built import dataset_upload

        return dataset_upload(folder)
    if (folder / "scs.py").is_file():
        return metric_upload(folder, repo_id)
    if (folder / CARD).is_file() and split_card(read_card(folder / CARD))[0].get("sdk") == "gradio":
        return space_upload(folder)

    if (folder / _BUILT).is_file():
        raise InputError(f"'{folder}' is one variant of a data set. Push the folder above it.")
    if models := [f"'{inner}'" for inner in sorted(folder.glob("[!.]*")) if _is_model(inner)]:
        raise InputError(f"Each model in '{folder}' needs a repository of its own. Push {' or '.join(models)}.")
    raise InputError(
        f"'{folder}' holds no conceptlens model, data set, metric or Space, or its config.json is damaged. Name a "
        "folder that `calibrate`, `fit`, `dataset`, `--export parquet` or save_pretrained wrote, or scs, or space."
    )


def _add_crops(upload: Upload, folder: Path) -> None:
    crops = (
        crop_files(json.loads((folder / "config.json").read_bytes()), folder.resolve().parent)
        if _is_model(folder)
        else {}
    )
    if not crops:
        raise InputError(
            f"No crops of visual concepts lie beside '{folder}'. Push the classifier in the folder of a `fit` that "
            "kept photos, or leave --examples out."
        )
    upload.files |= {f"{CONCEPT_EXAMPLES}/{path.name}": path for path in crops.values()}
    upload.user_data.append("crops of your training photos")
    if upload.generated:
        rows = [f"| {as_text(name)} | ![]({CONCEPT_EXAMPLES}/{path.name}) |" for name, path in crops.items()]
        section = "\n".join(["", "## Visual concepts", "", "| Concept | Examples |", "|---|---|", *rows, ""])
        upload.card = sealed(upload.card.rpartition("\n<!--")[0] + section)


def _is_model(folder: Path) -> bool:
    try:
        return json.loads((folder / "config.json").read_bytes())["model_type"] in KINDS
    except (OSError, ValueError, LookupError, TypeError):
        return False
