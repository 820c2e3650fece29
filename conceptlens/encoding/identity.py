"""All that decides a model's numbers, as one hash. Every key of a cache, a journal or a stage starts from one."""

import hashlib
from weakref import WeakKeyDictionary

from transformers import PreTrainedTokenizerBase

from conceptlens.storage.keys import code_version, digest, tensors_digest, weights_sample
from modeling_common.backbone import Backbone
from modeling_common.images import ImagePreparation
from modeling_common.modeling_base import ConceptModel

_INCIDENTAL = {"_name_or_path", "architectures", "dtype", "transformers_version"}
_vocabularies = WeakKeyDictionary[PreTrainedTokenizerBase, str]()


def _vocabulary(tokenizer: PreTrainedTokenizerBase) -> str:
    """Remembered, as a large one takes a third of a second. Tokens that are added later are not part of it."""
    if tokenizer not in _vocabularies:
        backend = getattr(tokenizer, "backend_tokenizer", None)
        text = backend.model.__getstate__() if backend else repr(sorted(tokenizer.get_vocab().items())).encode()
        _vocabularies[tokenizer] = hashlib.sha256(text).hexdigest()
    return _vocabularies[tokenizer]


def _tokenizer_rules(tokenizer: PreTrainedTokenizerBase) -> list[object]:
    rules = [type(tokenizer).__name__, _vocabulary(tokenizer), sorted(tokenizer.added_tokens_decoder.items())]
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        steps = backend.normalizer, backend.pre_tokenizer, backend.post_processor
        rules += [step.__getstate__() for step in steps if step is not None]
    return [*rules, getattr(tokenizer, "do_lower_case", None), tokenizer.pad_token_id, tokenizer.all_special_ids]


def encoder_identity(backbone: Backbone, preparation: ImagePreparation) -> str:
    """The weights and their architecture, the tokenizer, the preparation, the precision and the encoding code."""
    model = backbone.model
    sampled, precision = weights_sample(model.parameters()), backbone.runtime.identity(model)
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
