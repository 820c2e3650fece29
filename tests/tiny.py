"""Tiny random backbones and small data sets for tests of logic."""

import json
import string

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import (
    CLIPConfig,
    CLIPModel,
    Dinov2Config,
    Dinov2Model,
    PreTrainedTokenizerFast,
    SiglipConfig,
    SiglipModel,
)

TEXT = "a an the photo of is has with and no its on red green blue square circle bird crown belly wing beak"
PATCH_MAPS = {"raw": "raw_map", "chili": "object_map", "context": "context_map", "refined": "refined_map"}
TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4}


def tokenizer(family):
    letters = string.ascii_lowercase + string.digits
    pieces = dict.fromkeys(
        ["<unk>", "<s>", ".", "</s>", *TEXT.split(), *letters, *(f"##{letter}" for letter in letters)]
    )
    core = Tokenizer(models.WordPiece({piece: index for index, piece in enumerate(pieces)}, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>" if family == "clip" else "$A </s>", special_tokens=[("<s>", 1), ("</s>", 3)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=core, unk_token="<unk>", bos_token="<s>", eos_token="</s>", pad_token="</s>"
    )


def save_backbone(folder, family, patch=16, seed=0):
    torch.manual_seed(seed)
    words = tokenizer(family)
    special = {"bos_token_id": 1, "eos_token_id": 3, "pad_token_id": 3}
    text = {**TOWER, **special, "vocab_size": len(words), "max_position_embeddings": 32}
    vision = {**TOWER, "patch_size": patch, "image_size": 4 * patch}
    if family == "clip":
        model = CLIPModel(CLIPConfig(text_config=text, vision_config=vision, projection_dim=24))
    else:
        model = SiglipModel(SiglipConfig(text_config=text, vision_config=vision))
    with torch.no_grad():
        # Fresh LayerNorms and biases are ones and zeros, which would hide mistakes in folding them.
        for name, parameter in model.named_parameters():
            if "norm" in name or "bias" in name:
                parameter += 0.3 * torch.randn_like(parameter)
        model.logit_scale.fill_(2.3)
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def save_patch_encoder(folder, seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 2, "image_size": 8}
    model = Dinov2Model(Dinov2Config(**sizes))
    with torch.no_grad():  # so that a patch's features follow from its colour, not its place
        model.embeddings.patch_embeddings.projection.weight.mul_(20)
    model.save_pretrained(folder)
    return folder


def noise(width=80, height=60, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def save_coco(root, count=4):
    """Photos with two captions, a polygon "cat" and a box-only "dog", in a train and a val split."""
    (root / "annotations").mkdir(parents=True)
    for offset, split in enumerate(("train2017", "val2017")):
        (root / split).mkdir()
        images, captions, instances = [], [], []
        for index in range(count):
            noise(seed=10 * offset + index).save(root / split / f"{index}.png")
            images.append({"id": index, "file_name": f"{index}.png", "width": 80, "height": 60})
            texts = ("A red bird with no tail.", "The beak is blue." if index else "A green wing.")
            captions += [{"image_id": index, "caption": text} for text in texts]
            instances += [
                {"image_id": index, "category_id": 1, "segmentation": [[0, 0, 40, 0, 40, 30, 0, 30]]},
                {"image_id": index, "category_id": 2, "bbox": [40, 15, 70, 30]},
            ]
        categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
        for kind, annotations in (("captions", captions), ("instances", instances)):
            document = {"images": images, "annotations": annotations, "categories": categories}
            (root / "annotations" / f"{kind}_{split}.json").write_text(json.dumps(document))
    return root
