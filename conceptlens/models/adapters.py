"""An image classifier that peft saved as an adapter, on the model that it was tuned from."""

import json
from pathlib import Path

from transformers import AutoConfig, AutoModelForImageClassification, PreTrainedModel
from transformers.utils import find_adapter_config_file

from conceptlens.messages import ResourceError
from modeling_common.configuration_base import saved_config
from modeling_common.offline import NO_HUB_KERNELS, reachable_copy


def is_adapter(source: str) -> bool:
    try:
        return find_adapter_config_file(reachable_copy(source)) is not None
    except (OSError, ValueError):  # the loader will say what it is not
        return False


def open_adapter(place: str) -> PreTrainedModel | None:
    """None if neither the adapter nor its base has a trained head."""
    from peft import PeftModel, load_peft_weights

    settings = Path(find_adapter_config_file(place))
    base = json.loads(settings.read_bytes()).get("base_model_name_or_path") or ""
    try:
        base = reachable_copy(base)
        config = AutoConfig.from_pretrained(base)
    except (OSError, ValueError) as error:
        raise ResourceError(
            f"The adapter '{place}' was tuned from '{base}', which cannot be opened. Correct base_model_name_or_path "
            "in its adapter_config.json."
        ) from error
    weights = load_peft_weights(place, device="cpu")
    tuned = {name.removeprefix("base_model.model."): weight for name, weight in weights.items()}
    heads = [weight for name, weight in tuned.items() if "classifier" in name and "lora_" not in name]
    if heads and len(heads[-1]) != config.num_labels:  # the base's head was for other classes
        config.num_labels = len(heads[-1])
    beside = saved_config(settings.parent)
    config.problem_type = beside.get("problem_type") or config.problem_type
    if len(beside.get("id2label") or ()) == config.num_labels:
        config.id2label = {int(number): name for number, name in beside["id2label"].items()}
    model, report = AutoModelForImageClassification.from_pretrained(
        base, config=config, ignore_mismatched_sizes=True, output_loading_info=True, **NO_HUB_KERNELS
    )
    untrained = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])} - tuned.keys()
    return None if untrained else PeftModel.from_pretrained(model, place, torch_device="cpu")
