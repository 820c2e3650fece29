"""Downloaded models, with the Hub switched off, out of reach or refusing."""

import socket

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http

from conceptlens.celf.vocabulary.meaning import opposite_judge, sentence_encoder
from conceptlens.cli import main
from conceptlens.models.chat import LocalChat
from conceptlens.workflows import downloading
from modeling_common import offline
from modeling_common.backbone_loading import load_backbone
from tests.hub import conftest
from tests.hub.conftest import BASE

hub = conftest.hub


@pytest.fixture(params=["offline mode", "no connection", "no answer"])
def cut_off(request, monkeypatch, tmp_path):
    """Call it to lose the Hub. From then on, a pause before a retry fails the test."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "models"))
    monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)  # it remembers an earlier endpoint

    def cut():
        monkeypatch.setattr(_http, "time", type("Clock", (), {"sleep": lambda seconds: pytest.fail("a retry")}))
        if request.param == "offline mode":
            return monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        if request.param == "no answer":
            silent.listen()
        address = silent.getsockname()
        monkeypatch.setattr(
            socket, "getaddrinfo", lambda *_, **__: [(socket.AF_INET, socket.SOCK_STREAM, 6, "", address)]
        )
        monkeypatch.setattr(offline, "_PATIENCE", 0.05)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
        return _http.close_session()

    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        yield cut


def test_what_was_downloaded_loads_without_the_hub(hub, cut_off, siglip, monkeypatch, capsys):
    revision = hub.add_folder(BASE, siglip).branches["main"]
    monkeypatch.setattr(downloading, "_LOADERS", {"maker/missing": load_backbone, BASE: load_backbone})
    assert main(["download"]) == 1
    assert "Could not download maker/missing. " in capsys.readouterr().err
    cut_off()
    identity = load_backbone(BASE).identity
    assert (identity.id, identity.revision) == (BASE, revision)
    assert load_backbone(BASE, revision=revision).identity == identity


def test_a_missing_model_is_named_with_the_way_to_get_it(cut_off):
    cut_off()
    for load in (load_backbone, LocalChat, sentence_encoder, opposite_judge):
        with pytest.raises(OSError, match=r"'maker/missing'.*`conceptlens download`.*`hf download maker/missing`"):
            load("maker/missing", None)
