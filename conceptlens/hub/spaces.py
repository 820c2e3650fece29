"""Choosing the files of the two artefacts that the Hub keeps as Spaces: the metric and the app."""

import shutil
from pathlib import Path

import evaluate_metrics
from conceptlens.app.space import SPACE_FILES, export_space
from conceptlens.messages import InputError
from modeling_common.cards import CARD, read_card, users_card
from modeling_common.code_export import flat_sources
from modeling_common.hub_upload import Upload
from modeling_common.ownership import is_set_aside

METRIC = Path(evaluate_metrics.__file__).parent / "scs"
_APP_FILES = ("app.py", "requirements.txt")


def metric_upload(folder: Path, repo_id: str) -> Upload:
    sources = flat_sources([folder / "scs.py"])
    # `evaluate.load("user/name")` imports name.py, and fetches only the files that this one names.
    name = repo_id.rpartition("/")[2]
    if "." in name or (name != "scs" and f"{name}.py" in sources):
        raise InputError(f"evaluate could not load a metric named '{name}'. Use a name without a dot, such as scs.")
    sources[f"{name}.py"] = sources.pop("scs.py")
    files: dict[str, Path | bytes] = {file: source.encode() for file, source in sources.items()}
    files.update({file: _own_or_ours(folder, file) for file in ("requirements.txt", "index.html")})
    card = read_card(_own_or_ours(folder, CARD))
    return Upload("space", files, card, generated=card == read_card(METRIC / CARD))


def _own_or_ours(folder: Path, name: str) -> Path:
    return folder / name if (folder / name).is_file() else METRIC / name


def is_space_source(folder: Path) -> bool:
    """Whether this names the Space before its export: the checkout's own folder, or a word that is no folder."""
    if not folder.is_dir():
        return folder.as_posix() in ("space", "spaces")
    return folder.resolve().name == "spaces" and (folder.resolve().parent / "conceptlens" / "hub").is_dir()


def exported_upload(source: Path, scratch: Path) -> Upload:
    """A new export, with whatever the user changed in the checkout's folder."""
    folder = export_space(scratch)
    for name in (*_APP_FILES, CARD):
        if (source / name).is_file() and read_card(source / name) != read_card(SPACE_FILES / name):
            shutil.copyfile(source / name, folder / name)
    return space_upload(folder)


def space_upload(folder: Path) -> Upload:
    paths = [folder / name for name in _APP_FILES]
    if missing := [path.name for path in paths if not path.is_file()]:
        raise InputError(f"The Space in '{folder}' lacks {missing[0]}. Export it again, or push the word space.")
    for package in folder.glob("*/__init__.py"):
        paths += [path for path in package.parent.rglob("*") if path.is_file() and path.parent.name != "__pycache__"]
    names = [path.relative_to(folder).as_posix() for path in paths]
    names = [name for name in names if "/." not in f"/{name}" and not is_set_aside(name)]
    files: dict[str, Path | bytes] = {name: folder / name for name in names}
    return Upload("space", files, read_card(folder / CARD), generated=users_card(folder) is None)
