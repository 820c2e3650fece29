"""Models with random weights, for timing."""

import torch
from transformers import CLIPConfig, CLIPModel, SiglipConfig, SiglipModel

from conceptlens.celf.training.dense_form import new_retriever
from modeling_celf import CelfRetriever
from modeling_common.backbone import Backbone, BackboneIdentity
from modeling_common.backbone_loading import ADAPTERS, fingerprint


def untrained_retriever(backbone: Backbone, concepts: list[str]) -> CelfRetriever:
    model = new_retriever(backbone, {"entries": [{"name": name} for name in concepts]})
    model.head.share.fill_(0.5)  # so that its attention runs
    return model


def random_b16(family: str, dtype: torch.dtype = torch.float32) -> Backbone:
    """A ViT-B/16 at 224 pixels, without a tokenizer."""
    torch.manual_seed(0)
    vision = {"patch_size": 16}
    model = CLIPModel(CLIPConfig(vision_config=vision)) if family == "clip" else SiglipModel(SiglipConfig())
    adapter = ADAPTERS[family]
    settings = {"size": 224, "mean": adapter.pixel_mean, "std": adapter.pixel_std, "resample": 3}
    identity = BackboneIdentity(f"random {family}", None, fingerprint(model))
    return adapter(model.to(dtype), None, settings, identity).requires_grad_(False).eval()
