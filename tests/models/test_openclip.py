import json
import re

import pytest
import torch
from safetensors.torch import save_file
from transformers import CLIPModel

from conceptlens import evaluate, load_chili
from conceptlens.models.openclip import convert_openclip
from tests import tiny

TOWER = {"width": 32, "layers": 3, "mlp_ratio": 1.5}
VISION = {**TOWER, "head_width": 8, "patch_size": 16, "image_size": 64}


def in_openclip_names(model):
    vision, text = model.vision_model, model.text_model
    state = {
        "logit_scale": model.logit_scale,
        "visual.class_embedding": vision.embeddings.class_embedding,
        "visual.positional_embedding": vision.embeddings.position_embedding.weight,
        "visual.conv1.weight": vision.embeddings.patch_embedding.weight,
        "visual.proj": model.visual_projection.weight.T,
        "token_embedding.weight": text.embeddings.token_embedding.weight,
        "positional_embedding": text.embeddings.position_embedding.weight,
        "text_projection": model.text_projection.weight.T,
    }
    modules = {"visual.ln_pre": vision.pre_layrnorm, "visual.ln_post": vision.post_layernorm}
    modules["ln_final"] = text.final_layer_norm
    for prefix, tower in (("visual.", vision), ("", text)):
        for index, layer in enumerate(tower.encoder.layers):
            block, attention = f"{prefix}transformer.resblocks.{index}", layer.self_attn
            parts = layer.layer_norm1, layer.layer_norm2, attention.out_proj, layer.mlp.fc1, layer.mlp.fc2
            for name, part in zip(("ln_1", "ln_2", "attn.out_proj", "mlp.c_fc", "mlp.c_proj"), parts, strict=True):
                modules[f"{block}.{name}"] = part
            for kind in ("weight", "bias"):
                joined = [getattr(part, kind) for part in (attention.q_proj, attention.k_proj, attention.v_proj)]
                state[f"{block}.attn.in_proj_{kind}"] = torch.cat(joined)
    state |= {f"{name}.{kind}": value for name, part in modules.items() for kind, value in part.named_parameters()}
    return {name: value.detach().contiguous() for name, value in state.items()}


@pytest.fixture
def checkpoint(clip, tmp_path):
    """The tiny CLIP as an OpenCLIP repository."""
    folder, words = tmp_path / "openclip", tiny.tokenizer("clip")
    words.save_pretrained(folder)
    save_file(in_openclip_names(CLIPModel.from_pretrained(clip)), folder / "open_clip_model.safetensors")
    text = {**TOWER, "heads": 4, "context_length": 32, "vocab_size": len(words)}
    settings = {"embed_dim": 24, "quick_gelu": True, "vision_cfg": VISION, "text_cfg": text}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": settings}))
    return folder


def test_a_repository_and_a_training_checkpoint_give_the_original_scores(checkpoint, clip, coco):
    state = {f"module.{name}": value for name, value in in_openclip_names(CLIPModel.from_pretrained(clip)).items()}
    torch.save({"epoch": 3, "state_dict": state}, checkpoint / "epoch_3.pt")
    original = load_chili(clip)
    inputs = original.processor(images=tiny.noise(), concepts=["red bird", "wing"])
    for source in (checkpoint, checkpoint / "epoch_3.pt"):
        converted = load_chili(source)
        assert converted.config.preparation == original.config.preparation
        torch.testing.assert_close(converted(**inputs).object_map, original(**inputs).object_map)
    assert evaluate(coco, checkpoint)["chili"]["segmentation"]["pairs"] == 8


def test_a_repository_of_timm_is_converted_and_its_name_tells_its_activation(checkpoint, clip, caplog):
    settings = json.loads((checkpoint / "open_clip_config.json").read_text())["model_cfg"]
    del settings["quick_gelu"]
    (checkpoint / "open_clip_config.json").write_text(json.dumps(settings))
    (checkpoint / "config.json").write_text('{"architecture": "vit_base_patch16_clip_224", "num_classes": 512}')
    assert load_chili(checkpoint).backbone.model.config.vision_config.hidden_act == "gelu"
    assert "quick_gelu" in caplog.text and "usual pixel mean" in caplog.text
    known = checkpoint.rename(checkpoint.with_name("vit_base_patch16_clip_224.openai"))
    torch.testing.assert_close(
        load_chili(known).localizer.embed_prompts(["a wing"]), load_chili(clip).localizer.embed_prompts(["a wing"])
    )
    centred = known.rename(checkpoint.with_name("CLIP-ViT-L-14-laion2B-s32B-b82K"))
    assert load_chili(centred).config.preparation.mean == (0.5, 0.5, 0.5)
    (snapshots := checkpoint.with_name(f"models--laion--{centred.name}") / "snapshots").mkdir(parents=True)
    file = centred.rename(snapshots / ("3f" * 20)) / "open_clip_model.safetensors"
    assert load_chili(file).config.preparation.mean == (0.5, 0.5, 0.5)


class Payload:
    pass


def test_what_cannot_be_converted_is_refused(checkpoint, tmp_path):
    torch.save({"state_dict": Payload()}, checkpoint / "code.pt")
    with pytest.raises(OSError, match="not safe to open"):
        convert_openclip(checkpoint / "code.pt", tmp_path / "out")
    path = checkpoint / "open_clip_config.json"
    settings = json.loads(path.read_text())["model_cfg"]
    for change, message in (
        ({"layers": [3, 4, 6, 3]}, "not a plain ViT"),
        ({"pool_type": "avg"}, "pool_type = avg"),
        ({"layers": 2}, "do not fit"),
    ):
        path.write_text(json.dumps({**settings, "vision_cfg": {**VISION, **change}}))
        with pytest.raises(ValueError, match=re.escape(message)):
            convert_openclip(checkpoint, tmp_path / "out")
    path.unlink()
    with pytest.raises(FileNotFoundError, match="There is no open_clip_config"):
        load_chili(checkpoint / "open_clip_model.safetensors")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("quick_gelu", [False, True])
def test_parity_with_open_clip(tmp_path, quick_gelu):
    open_clip = pytest.importorskip("open_clip", reason="open_clip needs torchvision")
    settings = {"embed_dim": 32, "quick_gelu": quick_gelu, "vision_cfg": VISION, "text_cfg": {**TOWER, "heads": 2}}
    torch.manual_seed(0)
    theirs = open_clip.CLIP(**settings).eval().requires_grad_(False)
    for parameter in theirs.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    torch.save(theirs.state_dict(), tmp_path / "open_clip_pytorch_model.bin")
    (tmp_path / "open_clip_config.json").write_text(json.dumps(settings))
    ours = load_chili(convert_openclip(tmp_path, tmp_path / "out"))

    prompts = ["a photo of a Yellow-breasted chat.", "The bird's 2 wings, in a café!"]
    image, tokens = tiny.noise(64, 64), open_clip.SimpleTokenizer()(prompts)
    pixels = open_clip.image_transform(64, is_train=False)(image)[None]
    torch.testing.assert_close(ours.config.preparation.pixels(image)[None], pixels)
    close = {"atol": 1e-5, "rtol": 0}
    torch.testing.assert_close(
        ours.localizer.embed_prompts(prompts), theirs.encode_text(tokens, normalize=True), **close
    )
    torch.testing.assert_close(ours.backbone.trace(pixels).embedding, theirs.encode_image(pixels, True), **close)
