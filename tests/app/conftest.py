import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, packages_distributions, requires
from types import SimpleNamespace

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from playwright.sync_api import expect
from transformers import BertConfig, BertModel

from conceptlens.app.space import PACKAGES, export_space
from conceptlens.english import english_lexicon
from modeling_celf import CelfExtractor, CelfRetriever
from modeling_chili import ChiliClassifier, ChiliModel
from tests import tiny
from tests.app.browsing import PATIENCE

CONCEPTS = ["red crown", "blue wing", "<b>beak</b>"]
CLASSES = ["finch", "<i>jay</i>"]
# Runs app.py as if only its requirements were installed. An editable install adds a finder for the checkout.
AS_A_SPACE = """
import os, runpy, sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "__editable__" not in repr(finder)]
sys.modules.update(dict.fromkeys(name for name in os.environ["HIDDEN"].split() if name not in sys.modules))
runpy.run_path("app.py", run_name="__main__")
"""


@pytest.fixture(scope="session")
def fit_folder(siglip, tmp_path_factory):
    """Unfitted models, laid out as `fit` does. A red crown speaks for the finch, and a blue wing for the jay."""
    folder, chili = tmp_path_factory.mktemp("fit"), ChiliModel.from_backbone(siglip)
    torch.manual_seed(0)
    extractor = CelfExtractor.from_backbone(chili.backbone, label_threshold=0.0)
    extractor.lexicon = {word: english_lexicon()[word] for word in ("red", "crown", "blue", "wing")}
    vocabulary = {"entries": [{"name": name} for name in CONCEPTS]}
    retriever = CelfRetriever.from_backbone(chili.backbone, vocabulary=vocabulary, token_counts=[1, 1, 1])
    classifier = ChiliClassifier.from_backbone(chili.backbone, concepts=CONCEPTS, id2label=dict(enumerate(CLASSES)))
    with torch.no_grad():
        embeddings = chili.encode_concepts(CONCEPTS).embeddings
        retriever.head.concept_embeddings.copy_(5 * embeddings)
        classifier.concept_embeddings.copy_(embeddings)
        classifier.score_levels.copy_(torch.tensor([[-9.0], [9.0]]))
        classifier.head.weight.copy_(torch.tensor([[1, -0.1, 0.1], [-0.1, 1, 0.2]]))
        classifier.head.bias.copy_(torch.tensor([3.0, 0.0]))
    for name, model in {"extractor": extractor, "retriever": retriever, "classifier": classifier}.items():
        model.save_pretrained(folder / name)
    return folder


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    folder, words = tmp_path_factory.mktemp("encoder"), tiny.tokenizer("clip")
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(words), **tiny.TOWER)).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def save_labelled(folder):
    """A table that gives whole paths, one of them to a broken file."""
    folder.mkdir()
    for number in range(20):
        tiny.noise(seed=number).save(folder / f"{number}.png")
    (folder / "20.png").write_text("no photo")
    rows = [f"{folder / f'{number}.png'},{CLASSES[number % 2]}" for number in range(21)]
    (table := folder.parent / "tables" / "photos.csv").parent.mkdir()
    table.write_text("\n".join(["image,label", *rows]))
    return table


def modules_not_brought_by(requirements):
    waiting, seen = [Requirement(line) for line in requirements], set()
    while waiting:
        wanted = waiting.pop()
        for extra in {"", *wanted.extras}:
            if (key := (canonicalize_name(wanted.name), extra)) not in seen:
                seen.add(key)
                try:
                    needs = map(Requirement, requires(wanted.name) or [])
                except PackageNotFoundError:
                    continue
                waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    brought = {name for name, _ in seen}
    owners = packages_distributions().items()
    hidden = {module for module, names in owners if brought.isdisjoint(map(canonicalize_name, names))}
    return hidden - set(PACKAGES) - set(sys.stdlib_module_names)


@contextmanager
def serving(root, *options):
    """The exported Space, run from its own folder with nothing but its requirements."""
    space = export_space(root / "space")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("GRADIO_", "PYTHONPATH"))}
    hidden = modules_not_brought_by((space / "requirements.txt").read_text().split())
    environment.update(HIDDEN=" ".join(hidden), GRADIO_TEMP_DIR=str(root / "uploads"), HF_HUB_OFFLINE="1")
    command = [sys.executable, "-c", AS_A_SPACE, *map(str, options), "--port", str(port), "--device", "cpu"]
    with (
        (root / "log").open("w") as log,
        subprocess.Popen(command, cwd=space, env=environment, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line.startswith("The app is at"), (root / "log").read_text()
            yield SimpleNamespace(url=line.split()[-1], space=space, uploads=root / "uploads", hidden=hidden)
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def server(fit_folder, encoder, tmp_path_factory):
    root = tmp_path_factory.mktemp("server")
    examples, photos = tiny.save_coco(root / "photos", count=2), save_labelled(root / "private")
    with serving(root, "--model", fit_folder, "--examples", examples, "--encoder", encoder, "--photos", photos) as it:
        yield it


@pytest.fixture(scope="module")
def shared_page(browser, server):
    page, faults = browser.new_page(), []
    page.set_default_timeout(PATIENCE)
    expect.set_options(timeout=PATIENCE)

    def foreign(route):
        faults.append(route.request.url)
        route.abort()

    page.route(re.compile(f"^(?!{re.escape(server.url)})"), foreign)
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.goto(server.url)
    expect(page.locator("#locate .card").first).to_be_visible()
    return page, faults


@pytest.fixture
def visit(shared_page):
    """Opens a tab. Afterwards it must fit a phone, and have asked nothing of another host."""
    page, faults = shared_page

    def open_tab(name):
        page.set_viewport_size({"width": 1280, "height": 800})
        page.get_by_role("tab", name=name, exact=True).click()
        return page.get_by_role("tabpanel")

    yield open_tab
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("document.documentElement.scrollWidth <= 390")
    assert not faults
