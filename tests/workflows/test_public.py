"""The public names: their errors, their docstrings, and what tools see of them."""

import importlib.metadata
import inspect
import re
from pathlib import Path

import pytest

import conceptlens
from conceptlens import evaluation, metric
from modeling_common.backbone import Backbone
from modeling_common.backbone_loading import load_backbone
from tests import tiny
from tests.data.common import write

MEMBERS = [getattr(module, name) for module in (conceptlens, evaluation, metric) for name in module.__all__]
FUNCTIONS = list(filter(inspect.isfunction, MEMBERS))


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_docstring_gives_every_argument_and_an_example(function):
    text = inspect.getdoc(function)
    assert set(re.findall(r"^    \**(\w+): ", text, re.MULTILINE)) == set(inspect.signature(function).parameters)
    assert re.search(rf">>> .*{function.__name__}\(", text)


def test_the_version_is_the_packages():
    assert conceptlens.__version__ == importlib.metadata.version("conceptlens")


MISTAKES = {
    "no data": (FileNotFoundError, lambda model: conceptlens.read_data("gone.csv")),
    "broken COCO": (ValueError, lambda model: conceptlens.read_data("coco.json")),
    "broken photo": (OSError, lambda model: conceptlens.explain("empty.jpg", concepts="beak", model=model)),
    "no concept": (ValueError, lambda model: conceptlens.explain(tiny.noise(), concepts=[], model=model)),
    "no model": (OSError, lambda model: conceptlens.load_chili(".")),
    "dtype": (ValueError, lambda model: conceptlens.load_chili(model, dtype="int3")),
    "no vocabulary": (FileNotFoundError, lambda model: conceptlens.Vocabulary.load("gone.json")),
    "variant": (ValueError, lambda model: conceptlens.build_dataset("c-mnist", "digits", "easy")),
    "repository": (ValueError, lambda model: conceptlens.push_to_hub(model, "two words", dry_run=True)),
    "no masks": (ValueError, lambda model: evaluation.evaluate_segmentation(tiny.noise(), print)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_error_is_ours_and_of_its_built_in_class(mistake, siglip, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"empty.jpg": b"", "coco.json": '{"images": [{}], "annotations": []}'}))
    built_in, call = MISTAKES[mistake]
    with pytest.raises(conceptlens.ConceptlensError) as raised:
        call(siglip)
    assert isinstance(raised.value, built_in)


def test_no_bare_built_in_error_is_raised():
    root = Path(conceptlens.__file__).parents[1]
    sources = [path for pattern in ("conceptlens/**/*.py", "modeling_*/*.py") for path in root.glob(pattern)]
    bare = re.compile(r"raise (ValueError|OSError|FileNotFoundError)\b")
    assert [path.name for path in sources if bare.search(path.read_text(encoding="utf-8"))] == []


def test_an_unfinished_backbone_cannot_be_made(siglip):
    loaded = load_backbone(siglip)
    with pytest.raises(TypeError, match="abstract"):
        type("Unfinished", (Backbone,), {})(loaded.model, loaded.tokenizer, loaded.image_settings, loaded.identity)
