import gc
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests import tiny

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
QUIET_CHROMIUM = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip
WITHOUT_OUR_PACKAGES = """
import sys
for package in "conceptlens modeling_common modeling_localizer modeling_chili modeling_celf dataset_scripts".split():
    sys.modules[package] = None
"""


def pytest_configure():
    os.environ.setdefault("NUMBA_DISABLE_JIT", "1")  # UMAP would compile for over a minute


def pytest_collection_finish():
    """Each training and each loaded tokenizer starts the garbage collector, which would walk all that was imported."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000)


def new_cache(tmp_path_factory):
    """Empty but for the calibrations, which all tests share, as each takes seconds."""
    folder, shared = tmp_path_factory.mktemp("cache"), tmp_path_factory.getbasetemp() / "calibrations"
    shared.mkdir(exist_ok=True)
    (folder / "calibrations").symlink_to(shared)
    return str(folder)


@pytest.fixture(scope="session", autouse=True)
def not_the_users_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONCEPTLENS_CACHE", new_cache(tmp_path_factory))
        yield


@pytest.fixture(scope="session", autouse=True)
def collages_made_once():
    from conceptlens.localization import loading

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "collages", cache(loading.collages))
        yield


@pytest.fixture(scope="session", autouse=True)
def tiny_patch_encoder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONCEPTLENS_GUIDE", str(folder := tiny.save_patch_encoder(tmp_path_factory.mktemp("guide"))))
        yield folder


@pytest.fixture(autouse=True)
def real_patch_encoder_when_pretrained(request, monkeypatch):
    if request.node.get_closest_marker("pretrained"):
        monkeypatch.delenv("CONCEPTLENS_GUIDE")


@pytest.fixture(autouse=True)
def empty_cache(request, tmp_path_factory, monkeypatch):
    """Pretrained models keep the session's, so that each is converted and tried once."""
    if not request.node.get_closest_marker("pretrained"):
        monkeypatch.setenv("CONCEPTLENS_CACHE", new_cache(tmp_path_factory))


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    return tiny.save_backbone(tmp_path_factory.mktemp("siglip"), "siglip")


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return tiny.save_backbone(tmp_path_factory.mktemp("clip"), "clip")


@pytest.fixture(scope="session", params=["siglip", "clip"])
def backbone(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def encoded(monkeypatch):
    """The sizes of the batches that enter a backbone's image encoder, but for the blank one that `fit` times."""
    from modeling_common.backbone_clip import ClipBackbone
    from modeling_common.backbone_siglip import SiglipBackbone

    sizes = []

    def counted(stem):
        return lambda self, pixels: sizes.extend([len(pixels)] * bool((pixels != 1).any())) or stem(self, pixels)

    for kind in (ClipBackbone, SiglipBackbone):
        monkeypatch.setattr(kind, "_stem", counted(kind._stem))
    return sizes


@pytest.fixture
def coco(tmp_path):
    return tiny.save_coco(tmp_path / "coco")


@pytest.fixture(scope="session")
def real_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the slices of real data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def stranger(tmp_path):
    """Runs a script in a fresh process that cannot import our packages."""

    def run(script, *arguments):
        result = subprocess.run(
            [sys.executable, "-c", WITHOUT_OUR_PACKAGES + script, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "HF_MODULES_CACHE": str(tmp_path / "modules")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()[-1]

    return run


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI_REQUIRES_BROWSER") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)
