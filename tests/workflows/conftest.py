import shutil

import pandas as pd
import pytest

import conceptlens
from tests.celf.conftest import save_shapes, shorten_presets

CONCEPTS = ["red crown", "green crown", "blue crown", "beak"]


@pytest.fixture(scope="package", autouse=True)
def short_presets():
    with pytest.MonkeyPatch.context() as patch:
        shorten_presets(patch)
        yield


@pytest.fixture(scope="package")
def shapes(tmp_path_factory):
    return save_shapes(tmp_path_factory.mktemp("shapes"), 48)


@pytest.fixture(scope="package")
def fitted(shapes, siglip, short_presets, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONCEPTLENS_CACHE", str(tmp_path_factory.mktemp("cache")))  # other batches round otherwise
        return conceptlens.fit(shapes, tmp_path_factory.mktemp("fitted"), backbone=siglip, device="cpu")


@pytest.fixture
def out(fitted, tmp_path):
    """A folder of `fit` that a test may change."""
    return shutil.copytree(fitted.folder, tmp_path / "out")


@pytest.fixture
def table(shapes):
    return pd.read_csv(shapes / "metadata.csv").assign(image=lambda rows: f"{shapes}/" + rows.image)
