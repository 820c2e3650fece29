"""Chat models as plain callables: a list of `{"role", "content"}` messages in, the answer's text out."""

import hashlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import torch
from jinja2 import TemplateError
from transformers import pipeline
from transformers.utils import cached_file

from conceptlens.messages import InputError, ResourceError, as_our_errors, logger
from conceptlens.storage.processes import pick_device
from dataset_scripts.extras import from_extra
from modeling_common.offline import NO_HUB_KERNELS, one_download, reachable_copy

Chat = Callable[[list[dict[str, str]]], str]
# Some templates open the thoughts in the prompt, and a token limit may cut them off.
_THOUGHTS = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*", re.DOTALL)
_RATE_PAUSES = (15, 30, 60, 120)  # seconds; limits count by the minute, and the client gives up sooner


def without_thoughts(answer: str) -> str:
    return _THOUGHTS.sub("", answer).strip()


class LocalChat:
    """A transformers chat model, decoded greedily so that the same messages get the same answer."""

    @one_download()
    def __init__(self, model_id: str, device: str | None = None, max_new_tokens: int = 256) -> None:
        source, target = reachable_copy(model_id), pick_device(device)
        dtype = torch.float32 if target.type == "cpu" else "auto"  # half precision is slow on most CPUs
        self._decoding = {"max_new_tokens": max_new_tokens, "do_sample": False, "num_beams": 1}
        try:
            self._pipe = pipeline(
                "text-generation",
                source,
                device=target,
                dtype=dtype,
                trust_remote_code=False,
                model_kwargs={**NO_HUB_KERNELS},
            )
            if not self._pipe.tokenizer.chat_template:
                raise InputError("its tokenizer has no chat template")
        except (OSError, ValueError) as error:
            raise ResourceError(
                f"Cannot load the chat model '{model_id}': {error}. Name an instruction-tuned model by its Hub id or "
                "folder, or give the URL of an endpoint that serves it."
            ) from error
        # Answers are cached under the name, so it changes with the files: a Hub folder is named after its commit.
        folder = Path(cached_file(source, "config.json", local_files_only=True)).parent
        files = sorted((path.name, path.stat().st_mtime_ns) for path in folder.iterdir() if path.is_file())
        version = hashlib.sha256(repr(files).encode()).hexdigest() if Path(model_id).is_dir() else folder.name
        self.name = f"{model_id}@{version[:12]}"

    def __call__(self, messages: list[dict[str, str]]) -> str:
        try:
            return without_thoughts(self._pipe(messages, return_full_text=False, **self._decoding)[0]["generated_text"])
        except TemplateError:
            if len(messages) < 2 or messages[0]["role"] != "system":
                raise
        # Some templates refuse a system turn, so its text opens the first user turn.
        opening = {"role": "user", "content": f"{messages[0]['content']}\n\n{messages[1]['content']}"}
        return self([opening, *messages[2:]])


class EndpointChat:
    """A model behind an OpenAI-compatible endpoint, such as `http://localhost:8000/v1`, at temperature 0 if it can.

    The key, if one is needed, comes from `OPENAI_API_KEY`. A time-out, a lost connection or a busy server is tried
    again `retries` times, and a rate limit is waited out for some minutes. What a content filter stops gets "".
    """

    def __init__(self, url: str, model: str, timeout: float = 120.0, retries: int = 5) -> None:
        with as_our_errors():
            openai = from_extra("openai", "endpoint", "Asking an endpoint")
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError(f"'{url}' is not an endpoint's URL. Give one such as http://localhost:8000/v1.")
        place = parts.netloc + parts.path.rstrip("/").removesuffix("/chat/completions")
        self.model, self.name = model, f"{model} at {place}"
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._headers = {} if key else {"Authorization": openai.omit}
        self._settings: dict[str, Any] = {"temperature": 0}
        self._client = openai.OpenAI(
            base_url=f"{parts.scheme}://{place}",
            api_key=key or "none",
            default_query=dict(parse_qsl(parts.query)),
            timeout=timeout,
            max_retries=retries,
        )

    def _content(self, messages: list[dict[str, str]]) -> Any:
        import openai

        request: dict[str, Any] = {"model": self.model, "messages": messages, "extra_headers": self._headers}
        pauses = iter(_RATE_PAUSES)
        while True:
            try:
                return self._client.chat.completions.create(**request, **self._settings).choices[0].message.content
            except openai.RateLimitError as error:
                if error.code == "insufficient_quota" or not (pause := next(pauses, 0)):
                    raise
                logger.info("The endpoint limits our rate. Waiting %d s.", pause)
                time.sleep(pause)
            except openai.BadRequestError as error:
                if error.code in ("content_filter", "content_policy_violation", "invalid_prompt"):
                    return None
                if not self._settings or "temperature" not in error.message:
                    raise
                logger.info("%s refuses temperature 0, so its answers may vary.", self.model)
                self._settings = {}

    def __call__(self, messages: list[dict[str, str]]) -> str:
        import openai

        try:
            content = self._content(messages) or ""
            if isinstance(content, list):
                content = "".join(part["text"] for part in content if part["type"] == "text")
            return without_thoughts(content)
        except openai.RateLimitError as error:
            raise ResourceError(
                f"The endpoint of {self.name} takes no more requests ({error.message[:300]}). Check your plan's "
                "limits and credit, and run the command again."
            ) from error
        except (openai.APIConnectionError, openai.InternalServerError) as error:
            raise ResourceError(
                f"No answer from {self.name} in {self._client.max_retries + 1} tries ({error.message[:300]}). "
                "Check that the server is running and the URL is right."
            ) from error
        except openai.APIStatusError as error:
            remedy = "OPENAI_API_KEY" if error.status_code in (401, 403) else "the URL and the model's name"
            cause = f"HTTP {error.status_code} {error.response.text[:300]}"
            raise ResourceError(f"The endpoint of {self.name} refused ({cause}). Check {remedy}.") from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ResourceError(
                f"The reply of {self.name} is not a chat completion. "
                "Check that the URL is that of an OpenAI-compatible API; it usually ends in /v1."
            ) from error


def load_chat(model: str, url: str | None = None, device: str | None = None) -> LocalChat | EndpointChat:
    """The model served at `url` if there is one, else the transformers model of that id or folder."""
    return EndpointChat(url, model) if url else LocalChat(model, device)
