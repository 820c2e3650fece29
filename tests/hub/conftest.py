import socket
import time

import datasets
import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.utils import _http

from modeling_celf import CelfExtractor, CelfRetriever
from modeling_chili import ChiliClassifier, ChiliModel
from modeling_common.backbone_loading import load_backbone
from tests.hub.stand_in import WRITER, StandIn

BASE = "maker/tiny-siglip"


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """Points the clients of this process and of its children at a new stand-in, and at no other host."""
    with StandIn() as server:
        home = tmp_path / "home"
        settings = {"HF_ENDPOINT": server.url, "HF_TOKEN": WRITER, "HF_HOME": home, "HF_HUB_CACHE": home / "hub"}
        settings |= {"HF_HUB_DISABLE_XET": 1, "HF_UPDATE_DOWNLOAD_COUNTS": 0, "HF_HUB_DISABLE_TELEMETRY": 1}
        for name, value in {**settings, "HF_HUB_OFFLINE": 0, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, str(value))
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", home / "datasets")
        monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        look_up = socket.getaddrinfo

        def only_the_stand_in(host, port, *more, **options):
            if (host, port) != server.server_address:
                pytest.fail(f"a client asked for {host}:{port}")
            return look_up(host, port, *more, **options)

        monkeypatch.setattr(socket, "getaddrinfo", only_the_stand_in)
        yield server
        server.shutdown()


@pytest.fixture
def no_waiting(monkeypatch):
    """The client's own retries, without their pauses."""
    monkeypatch.setattr(_http, "time", type("Clock", (), {"sleep": lambda seconds: None, "time": time.time}))


def new_model(kind, backbone, **settings):
    """A model whose weights are all random, so that one that comes back without them answers differently."""
    torch.manual_seed(0)
    if kind == "chili":
        model = ChiliModel.from_backbone(backbone, **settings)
        record = {"data": "coco", "images": 2, "pairs": 3, "alpha": 10.0}
        model.localizer.set_head_weights(
            torch.rand_like(model.localizer.head_weights),
            {**record, "backbone_fingerprint": model.config.backbone_fingerprint},
        )
    elif kind == "celf-extractor":
        model = CelfExtractor.from_backbone(backbone, lora_targets=["text.0.q_proj"], label_threshold=0.0, **settings)
        model.lexicon = {"bird": "NN", "red": "JJ", "crown": "NN", "stripes": "NNS"}
    elif kind == "celf-retriever":
        settings = {"vocabulary": {"entries": [{"name": "red crown"}, {"name": "beak"}]}, **settings}
        model = CelfRetriever.from_backbone(backbone, token_counts=[2, 1], attention_width=8, **settings)
    else:
        model = ChiliClassifier.from_backbone(
            backbone, concepts=["beak", "wing"], id2label={0: "a", 1: "b"}, **settings
        )
        model.concept_embeddings.normal_()
    for name, parameter in model.named_parameters():
        if not name.startswith("backbone."):
            parameter.data.normal_(std=0.3)
    return model


@pytest.fixture(scope="package")
def loaded(siglip):
    return load_backbone(siglip)


@pytest.fixture
def make(hub, siglip, loaded):
    """Makes a model whose backbone is a repository of the stand-in."""
    revision = hub.add_folder(BASE, siglip).branches["main"]

    def making(kind="chili", **settings):
        model = new_model(kind, loaded, **settings)
        model.config.backbone_id, model.config.backbone_revision = BASE, revision
        return model

    return making


@pytest.fixture
def saved(make, tmp_path):
    make().save_pretrained(tmp_path / "model")
    return tmp_path / "model"
