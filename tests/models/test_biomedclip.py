"""A ViT with BERT, from OpenCLIP's files to a fitted model."""

import json

import pytest
import torch
from torch import nn
from transformers import BertConfig, BertModel, BertTokenizer

import conceptlens
from conceptlens.celf.lists import listed_vocabulary
from conceptlens.celf.training.concept_graph import ConceptGraph
from tests import tiny
from tests.celf.conftest import save_shapes

PROMPTS = ["a photo of a red bird with no crown", "wing"]
CLOSE = {"atol": 1e-5, "rtol": 0}


@pytest.fixture
def settings(tmp_path):
    words = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *tiny.TEXT.split()])
    BertTokenizer(vocab={word: at for at, word in enumerate(words)}).save_pretrained(tmp_path / "bert")
    BertConfig(vocab_size=len(words) + 3, **tiny.TOWER).save_pretrained(tmp_path / "bert")
    text = {"hf_proj_type": "mlp", "hf_pooler_type": "cls_last_hidden_state_pooler", "context_length": 32}
    return {
        "embed_dim": 24,
        "vision_cfg": {"timm_model_name": "vit_tiny_patch16_224", "timm_pool": "", "timm_proj": "linear"},
        "text_cfg": {"hf_model_name": str(tmp_path / "bert"), "hf_model_pretrained": False, **text},
    }


def converted(folder, settings, state):
    folder.mkdir()
    torch.save(state, folder / "open_clip_pytorch_model.bin")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": settings}))
    return conceptlens.load_chili(folder, dtype="float32")


def shaken(model):
    torch.manual_seed(0)
    for parameter in model.eval().requires_grad_(False).parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return model


def test_parity_with_open_clip(tmp_path, settings):
    open_clip = pytest.importorskip("open_clip", reason="open_clip needs torchvision")
    theirs = shaken(open_clip.CustomTextCLIP(**settings))
    ours = converted(tmp_path / "model", settings, theirs.state_dict())
    tokens = open_clip.tokenizer.HFTokenizer(settings["text_cfg"]["hf_model_name"], 32)(PROMPTS)
    pixels = ours.config.preparation.pixels(tiny.noise())[None]
    torch.testing.assert_close(
        ours.localizer.embed_prompts(PROMPTS), theirs.encode_text(tokens, normalize=True), **CLOSE
    )
    torch.testing.assert_close(ours.backbone.trace(pixels).embedding, theirs.encode_image(pixels, True), **CLOSE)


@pytest.fixture
def bert_and_ours(tmp_path, settings):
    """The text encoder is transformers' own, and the image encoder has random weights under timm's names."""
    settings["vision_cfg"]["timm_model_name"] = "vit_tiny_patch16_64"
    bert = BertModel(BertConfig.from_pretrained(tmp_path / "bert"), add_pooling_layer=False)
    head = nn.Sequential(nn.Linear(32, 28, False), nn.GELU(), nn.Linear(28, 24, False))
    text = shaken(nn.ModuleDict({"transformer": bert, "proj": head}))
    parts = {"norm1": (192,), "norm2": (192,), "attn.qkv": (576, 192), "attn.proj": (192, 192)}
    parts |= {"mlp.fc1": (768, 192), "mlp.fc2": (192, 768)}
    parts = {f"blocks.{layer}.{name}": shape for layer in range(12) for name, shape in parts.items()}
    parts |= {"patch_embed.proj": (192, 3, 16, 16), "norm": (192,)}
    shapes = {f"trunk.{n}.{kind}": s[:cut] for n, s in parts.items() for kind, cut in (("weight", None), ("bias", 1))}
    shapes |= {"trunk.cls_token": (1, 1, 192), "trunk.pos_embed": (1, 17, 192), "head.proj.weight": (24, 192)}
    state = {f"visual.{name}": 0.05 * torch.randn(shape) + ("norm" in name) for name, shape in shapes.items()}
    state |= {f"text.{name}": tensor for name, tensor in text.state_dict().items()}
    return text, converted(tmp_path / "model", settings, state | {"logit_scale": torch.tensor(2.0)})


def test_text_is_read_as_bert_reads_it(bert_and_ours):
    text, ours = bert_and_ours
    backbone = ours.backbone
    inputs = backbone.tokenizer(PROMPTS, padding=True, return_tensors="pt")
    expected = nn.functional.normalize(text["proj"](text["transformer"](**inputs).last_hidden_state[:, 0]))
    torch.testing.assert_close(ours.localizer.embed_prompts(PROMPTS), expected, **CLOSE)
    ids = backbone.tokenizer(PROMPTS, add_special_tokens=False)["input_ids"]
    padded, alone = (backbone.text_attention(*backbone.frame(texts))[0][-1] for texts in (ids, ids[1:]))
    torch.testing.assert_close(padded.sum((0, 1))[:3], alone.sum((0, 1)))
    first, second = ConceptGraph(backbone, listed_vocabulary(["red crown", "wing"]), [[0], [1]]).embed([[0], [1]])
    assert not torch.allclose(first, second)


def test_a_model_fitted_on_it_runs_without_our_packages(bert_and_ours, tmp_path, stranger):
    photos = save_shapes(tmp_path / "photos", 24)
    fitted = conceptlens.fit(photos, tmp_path / "out", backbone=bert_and_ours[1], preset="trial", stage="retriever")
    script = f"""
import json
from transformers import pipeline
pipe = pipeline("concept-extraction", model={str(fitted.folder / "extractor")!r}, trust_remote_code=True)
print(json.dumps([found["score"] for found in pipe("A red crown.")]))
"""
    [ours] = fitted.extractor.extract(["A red crown."])
    assert ours and json.loads(stranger(script)) == pytest.approx([found["score"] for found in ours], abs=1e-4)
