import shutil

import pytest
import torch

from conceptlens.models.resolving import Models
from conceptlens.storage import keys
from modeling_chili import ChiliModel
from modeling_common import backbone_loading
from modeling_common.backbone_loading import fingerprint, load_backbone, save_backbone


@pytest.fixture
def hashed(monkeypatch):
    found = []
    monkeypatch.setattr(backbone_loading, "fingerprint", lambda model: found.append(fingerprint(model)) or found[-1])
    return found


def opened(folder):
    return Models(folder).load(ChiliModel).backbone.identity.fingerprint


def test_weights_are_hashed_again_only_when_their_files_change(siglip, tmp_path, monkeypatch, hashed):
    monkeypatch.setattr(keys, "_SETTLED_NS", 0)
    shutil.copytree(siglip, tmp_path, dirs_exist_ok=True)
    first = opened(tmp_path)
    assert opened(tmp_path) == first and hashed == [first]

    tuned = load_backbone(siglip)
    tuned.model.logit_scale.data = torch.ones_like(tuned.model.logit_scale)
    save_backbone(tuned, tmp_path)
    assert opened(tmp_path) == fingerprint(tuned.model) != first


def test_files_that_could_still_change_unnoticed_are_always_hashed(siglip, monkeypatch, hashed):
    monkeypatch.setattr(keys, "_SETTLED_NS", 10**18)
    assert [opened(siglip), opened(siglip)] == hashed
