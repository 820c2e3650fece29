"""All that decides a model's numbers, as one hash. Every key of a cache, a journal or a stage starts from one."""

import hashlib
from collections.abc import Iterable

import torch
from transformers import PreTrainedTokenizerBase

from conceptlens.storage.keys import code_version, digest
from modeling_common.backbone import Backbone
from modeling_common.images import ImagePreparation
from modeling_common.modeling_base import ConceptModel
from modeling_common.precision import largest_weight, precision_of

_INCIDENTAL = {"_name_or_path", "architectures", "dtype", "transformers_version"}


def tensors_digest(tensors: Iterable[torch.Tensor]) -> str:
    contents = (tensor.detach().cpu().double().numpy().tobytes() for tensor in tensors)
    return digest([hashlib.sha256(content).hexdigest() for content in contents])


def _tokenizer_rules(tokenizer: PreTrainedTokenizerBase) -> list[object]:
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        # Parsing a large vocabulary takes seconds. What comes first is truncation and padding, which each call sets.
        text = backend.to_str()
        rules = hashlib.sha256(text[text.index('"added_tokens"') :].encode()).hexdigest()
    else:
        rules = digest(sorted(tokenizer.get_vocab().items()), getattr(tokenizer, "do_lower_case", None))
    return [type(tokenizer).__name__, rules, tokenizer.pad_token_id, tokenizer.all_special_ids]


def encoder_identity(backbone: Backbone, preparation: ImagePreparation) -> str:
    """The weights and their architecture, the tokenizer, the preparation, the precision and the encoding code."""
    model = backbone.model
    # The fingerprint dates from loading. A sample of each weight shows whether they were rounded or tuned since.
    sampled = tensors_digest(weight.flatten()[:: weight.numel() // 61 + 1] for weight in model.parameters())
    precision = largest_weight() if (dtype := precision_of(model)) == torch.int8 else dtype
    towers = [model.config.vision_config.to_dict(), model.config.text_config.to_dict()]
    return digest(
        [backbone.identity.fingerprint, sampled, precision, model.device.type, preparation],
        [sorted((name, value) for name, value in tower.items() if name not in _INCIDENTAL) for tower in towers],
        _tokenizer_rules(backbone.tokenizer),
        code_version("modeling_common", "modeling_localizer", "conceptlens/encoding/encoder.py"),
    )


def model_identity(model: ConceptModel, encoder: str | None = None) -> str:
    """Its encoder's identity, which takes up to seconds if it is not given, its settings and all that it learnt."""
    learnt = tensors_digest(tensor for name, tensor in model.state_dict().items() if not name.startswith("backbone."))
    extras = [hashlib.sha256(content).hexdigest() for content in model.extra_files().values()]
    encoder = encoder or encoder_identity(model.backbone, model.config.preparation)
    return digest(encoder, model.config.to_json_string(), learnt, extras, code_version())
