"""Converting an OpenCLIP ViT checkpoint to transformers' CLIP format. open_clip itself is never imported."""

import gzip
import importlib.util
import json
import pickle
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, CLIPConfig, CLIPModel, CLIPTokenizer
from transformers.utils import cached_file

from conceptlens.messages import InputError, MissingFileError, ResourceError, logger
from conceptlens.models import openclip_bert
from conceptlens.storage.cache import cache_folder
from conceptlens.storage.keys import digest
from modeling_common.backbone_bert_clip import BertClipModel
from modeling_common.offline import reachable_copy
from modeling_common.ownership import file_digest
from modeling_common.staging import staged

_CONFIG = "open_clip_config.json"
_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_TOKENIZER = ("tokenizer.json", "vocab.json", "merges.txt", "tokenizer_config.json", "special_tokens_map.json")
# What open_clip knows of these releases, and their files may not say.
_QUICK_GELU = re.compile(r"quickgelu|\.openai$|patch32_clip_224\.laion400m|metaclip_|DFN\dB-CLIP-ViT-(?!.*39B)", re.I)
_CENTRED = re.compile(r"ViT-L-14-laion2B-s32B-b82K", re.I)
_SHAPE = {
    "vision_cfg": {"layers": 12, "width": 768, "head_width": 64, "mlp_ratio": 4, "patch_size": 16, "image_size": 224},
    "text_cfg": {"layers": 12, "width": 512, "heads": 8, "mlp_ratio": 4, "context_length": 77, "vocab_size": 49408},
}
_HARMLESS = ("patch_dropout", "output_tokens", "final_ln_after_pool")
_PLAIN = ("tok", "argmax", "learnable", "linear")  # OpenCLIP's defaults for pooling, positions and projection
_RENAMED = {
    r"^visual\.class_embedding": "vision_model.embeddings.class_embedding",
    r"^visual\.positional_embedding": "vision_model.embeddings.position_embedding.weight",
    r"^visual\.conv1": "vision_model.embeddings.patch_embedding",
    r"^visual\.ln_pre": "vision_model.pre_layrnorm",
    r"^visual\.ln_post": "vision_model.post_layernorm",
    r"^visual\.proj$": "visual_projection.weight",
    r"^visual\.transformer\.resblocks": "vision_model.encoder.layers",
    r"^token_embedding": "text_model.embeddings.token_embedding",
    r"^positional_embedding": "text_model.embeddings.position_embedding.weight",
    r"^ln_final": "text_model.final_layer_norm",
    r"^text_projection$": "text_projection.weight",
    r"^transformer\.resblocks": "text_model.encoder.layers",
    r"\.ln_(\d)\.": r".layer_norm\1.",
    r"\.attn\.": ".self_attn.",
    r"\.c_fc\.": ".fc1.",
    r"\.c_proj\.": ".fc2.",
}


def _file(source: str | Path, name: str) -> Path | None:
    """A file of a folder or Hub repository, or one beside a checkpoint."""
    place = Path(source).parent if Path(source).is_file() else source
    found = cached_file(str(place), name, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def _weights_file(source: str | Path) -> Path:
    if Path(source).is_file():
        return Path(source)
    if not (path := next(filter(None, (_file(source, name) for name in _WEIGHTS)), None)):
        raise MissingFileError(f"'{source}' has neither {' nor '.join(_WEIGHTS)}. Name the checkpoint's file.")
    return path


def _config_file(source: str | Path) -> Path:
    if not (path := _file(source, _CONFIG)):
        raise MissingFileError(
            f"There is no {_CONFIG} with '{source}', and weights do not tell their heads or activation. Copy the "
            "architecture's file, such as open_clip/model_configs/ViT-B-16.json, there under that name."
        )
    return path


def _tower(source: str | Path, settings: dict[str, Any], name: str) -> dict[str, Any]:
    given = settings[name]
    odd = [key for key, value in given.items() if key not in (*_SHAPE[name], *_HARMLESS) and value]
    odd = [key for key in odd if given[key] not in _PLAIN]
    odd += [key for key in _SHAPE[name] if not isinstance(given.get(key, 0), int | float)]  # a ResNet lists its layers
    if odd:
        raise InputError(
            f"'{source}' is not a plain ViT CLIP: its {name} has {odd[0]} = {given[odd[0]]}. ResNet, ConvNeXt, CoCa "
            "and most timm towers cannot be converted. For a SigLIP, use Google's checkpoint in transformers' format."
        )
    return {**_SHAPE[name], **given}


def _clip_config(source: str | Path, settings: dict[str, Any]) -> CLIPConfig:
    vision, text = (_tower(source, settings, name) for name in _SHAPE)

    def stack(tower: dict[str, Any], heads: int) -> dict[str, Any]:
        return {
            "hidden_size": tower["width"],
            "intermediate_size": int(tower["width"] * tower["mlp_ratio"]),
            "num_hidden_layers": tower["layers"],
            "num_attention_heads": heads,
            "hidden_act": "quick_gelu" if settings.get("quick_gelu") else "gelu",
            "projection_dim": settings["embed_dim"],
        }

    image = {key: vision[key] for key in ("image_size", "patch_size")}
    words = {"vocab_size": text["vocab_size"], "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    return CLIPConfig(
        vision_config={**stack(vision, vision["width"] // vision["head_width"]), **image},
        text_config={**stack(text, text["heads"]), **words, "max_position_embeddings": text["context_length"]},
        projection_dim=settings["embed_dim"],
    )


def _renamed_weights(path: Path, renamed_as: dict[str, str]) -> dict[str, torch.Tensor]:
    try:
        state: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        tensors = {name: tensor.float() for name, tensor in state.get("state_dict", state).items()}
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, LookupError) as error:
        raise ResourceError(
            f"'{path}' is damaged, or holds more than weights and is not safe to open. Save its state dict alone."
        ) from error
    renamed = {}
    for name, tensor in tensors.items():
        name = re.sub(r"^(module\.|_orig_mod\.|text\.)+", "", name)
        for pattern, replacement in renamed_as.items():
            name = re.sub(pattern, replacement, name)
        if "in_proj_" in name:
            for letter, part in zip("qkv", tensor.chunk(3), strict=True):
                renamed[name.replace("in_proj_", f"{letter}_proj.")] = part.clone()
        else:
            is_turned = renamed_as is _RENAMED and name.endswith("_projection.weight")
            renamed[name] = (tensor.T if is_turned else tensor).contiguous()
    return renamed


def _tokenizer(source: str | Path, text: dict[str, Any]) -> Any:
    files = {name: _file(source, name) for name in _TOKENIZER}
    if vocabulary_file := files["tokenizer.json"] or files["vocab.json"]:
        kind = AutoTokenizer if files["tokenizer_config.json"] else CLIPTokenizer
        return kind.from_pretrained(vocabulary_file.parent, trust_remote_code=False)
    if name := text.get("hf_tokenizer_name") or text.get("hf_model_name"):
        return AutoTokenizer.from_pretrained(reachable_copy(name), trust_remote_code=False)
    package = importlib.util.find_spec("open_clip")
    if not (package and package.origin):
        raise MissingFileError(
            f"There is no tokenizer with '{source}'. Copy any CLIP's tokenizer.json there, or install open_clip_torch."
        )
    lines = gzip.decompress(Path(package.origin).with_name("bpe_simple_vocab_16e6.txt.gz").read_bytes()).splitlines()
    # GPT-2's alphabet: the printable bytes stand for themselves, and the 68 others follow from 256.
    alphabet = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]
    pieces, ends = [*alphabet, *(f"{letter}</w>" for letter in alphabet)], ["<|startoftext|>", "<|endoftext|>"]
    count = int(_SHAPE["text_cfg"]["vocab_size"]) - len(pieces) - len(ends)
    merges = [tuple(line.decode().split()) for line in lines[1 : 1 + count]]
    vocabulary = {piece: index for index, piece in enumerate([*pieces, *map("".join, merges), *ends])}
    return CLIPTokenizer(vocab=vocabulary, merges=merges)


def _known(source: str | Path) -> dict[str, Any]:
    """What its name tells: a Hub id, or a file or folder that was named after one, as in the Hub's cache."""
    parts = reversed(Path(source).absolute().parts)
    name = next(part for part in parts if part not in _WEIGHTS and not re.fullmatch(r"snapshots|[\da-f]{40}", part))
    centred = {"mean": [0.5] * 3, "std": [0.5] * 3} if _CENTRED.search(name) else {}
    return {"model_cfg": {"quick_gelu": True} if _QUICK_GELU.search(name) else {}, "preprocess_cfg": centred}


def _settings(source: str | Path, document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's and the photos'. An architecture's file says nothing of how its weights were trained."""
    known = _known(source)
    settings = known["model_cfg"] | document.get("model_cfg", document)
    preparation = known["preprocess_cfg"] | document.get("preprocess_cfg", {})
    if "model_cfg" not in document and "quick_gelu" not in settings:
        logger.warning(
            "'%s' is taken to use GELU. Weights from OpenAI, MetaCLIP or DFN need \"quick_gelu\": true in %s.",
            source,
            _CONFIG,
        )
    if "mean" not in preparation:
        logger.warning("'%s' is given CLIP's usual pixel mean. Name another in its preprocess_cfg.", source)
    return settings, preparation


def convert_openclip(source: str | Path, out: str | Path) -> Path:
    """Write an OpenCLIP ViT to `out` as a transformers checkpoint, and return `out`.

    Args:
        source: A Hub id or folder with `open_clip_config.json`, or a checkpoint's file with that beside it.
        out: A new folder, which then serves as any backbone.

    >>> conceptlens.convert_openclip("checkpoints/epoch_32.pt", "my-clip")
    """
    path = _config_file(source)
    try:
        settings, preparation = _settings(source, json.loads(path.read_bytes()))
        has_bert = bool(settings["text_cfg"].get("hf_model_name"))
        config = (openclip_bert.bert_clip_config if has_bert else _clip_config)(source, settings)
    except (json.JSONDecodeError, KeyError, AttributeError) as error:
        raise InputError(f"'{path}' needs JSON with embed_dim, vision_cfg and text_cfg. Copy it again.") from error
    if Path(out, "config.json").exists():
        raise InputError(f"'{out}' holds a model already. Name a new folder for the converted checkpoint.")
    tokenizer = _tokenizer(source, settings["text_cfg"])
    weights = _renamed_weights(_weights_file(source), openclip_bert.RENAMED if has_bert else _RENAMED)
    with suppress(KeyError):  # the check below names what is missing
        weights = openclip_bert.folded(weights, config) if has_bert else weights
    with torch.device("meta"):
        model = (BertClipModel if has_bert else CLIPModel)(config)
    expected = {name: tensor.shape for name, tensor in model.state_dict().items()}
    if wrong := sorted({*expected.items()} ^ {(name, tensor.shape) for name, tensor in weights.items()}):
        raise InputError(f"The weights of '{source}' do not fit its {_CONFIG}, first at {wrong[0][0]}. Use its own.")
    if (spare := config.text_config.vocab_size - len(tokenizer)) < 0 or (spare and not has_bert):
        raise InputError(f"The tokenizer's {len(tokenizer)} tokens do not fit the weights of '{source}'. Use its own.")
    config.text_config.update({f"{kind}_token_id": getattr(tokenizer, f"{kind}_token_id") for kind in ("bos", "eos")})
    images = {
        "image_mean": preparation.get("mean"),
        "image_std": preparation.get("std"),
        "resample": 2 if preparation.get("interpolation") == "bilinear" else 3,
        "size": {"shortest_edge": config.vision_config.image_size},
        "crop_size": config.vision_config.image_size,
    }
    with staged(out, "backbone", last="config.json") as folder:
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        tokenizer.save_pretrained(folder)
        config.save_pretrained(folder)
        text = json.dumps({key: value for key, value in images.items() if value}, indent=1)
        (folder / "preprocessor_config.json").write_text(text, encoding="utf-8")
    return Path(out)


def is_openclip(source: str) -> bool:
    if Path(source).is_file():
        return Path(source).suffix in (".safetensors", ".bin", ".pt", ".pth")
    try:
        return bool(_file(source, _CONFIG))
    except (OSError, ValueError):  # not a repository at all
        return False


def converted(source: str) -> Path:
    """The folder of an OpenCLIP checkpoint's conversion, made once in the cache."""
    files = map(file_digest, (_config_file(source), _weights_file(source)))
    folder = cache_folder() / "openclip" / digest(*files, *filter(None, _known(source).values()))
    if not (folder / "config.json").exists():
        logger.info("Converting the OpenCLIP checkpoint '%s' into %s.", source, folder)
        convert_openclip(source, folder)
    return folder
