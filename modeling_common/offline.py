"""Using downloaded models when the Hub is out of reach, without the client's minutes of retries."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from modeling_common.errors import ResourceError

# By default transformers would fetch code from the Hub whenever a model on a GPU starts or stops training.
NO_HUB_KERNELS = {"use_kernels": False}
_PATIENCE = 3.0  # seconds for the Hub to answer about a model that is here already


def how_to_get(model: str) -> str:
    return (
        f"With a connection, run `conceptlens download` for the default models, or `hf download {model}` for this "
        "one. A model's folder works too."
    )


def _downloaded(model: str, hub: dict[str, Any]) -> Path | None:
    config = Path(hub.get("subfolder") or "", "config.json")
    found = try_to_load_from_cache(model, config.as_posix(), hub.get("cache_dir"), hub.get("revision"))
    return Path(found).parents[len(config.parts) - 1] if isinstance(found, str) else None


def _has_weights(copy: Path, hub: dict[str, Any]) -> bool:
    """A config alone may have come just now, when we looked up the model's kind."""
    return any(path.suffix in (".safetensors", ".bin") for path in (copy / (hub.get("subfolder") or "")).iterdir())


def _hub_failure(model: str, timeout: float | None, hub: dict[str, Any]) -> Exception | None:
    """What goes wrong in one request for the model's config, if anything."""
    url = hf_hub_url(model, "config.json", subfolder=hub.get("subfolder") or None, revision=hub.get("revision"))
    try:
        get_hf_file_metadata(url, token=hub.get("token"), timeout=timeout or constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:  # the client's HTTP library differs between its versions
        return error
    return None


def reachable_copy(model: str, **hub: Any) -> str:
    """The id or folder to load: `model` itself, or its downloaded copy if the Hub does not answer."""
    if Path(model).is_dir() or hub.get("proxies"):
        return model
    try:
        copy = _downloaded(model, hub)
        offline = hub.get("local_files_only") or constants.is_offline_mode()
        failure = None if offline else _hub_failure(model, _PATIENCE if copy and _has_weights(copy, hub) else None, hub)
    except HFValidationError:  # no Hub id, which the loader will say
        return model
    if copy and (offline or failure):
        return str(copy)
    if offline or (failure and not isinstance(failure, HfHubHTTPError)):
        cause = "offline mode is on" if offline else "the Hub cannot be reached"
        raise ResourceError(f"The model '{model}' is neither a folder nor downloaded, and {cause}. {how_to_get(model)}")
    return model


@contextmanager
def one_download() -> Iterator[None]:
    """After loading `.bin` weights, transformers would have the Hub convert them, and fetch them again."""
    name = "DISABLE_SAFETENSORS_CONVERSION"
    is_ours = name not in os.environ
    os.environ.setdefault(name, "1")
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(name, None)
