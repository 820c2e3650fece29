import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from conceptlens import ChatLabeller
from conceptlens.models.chat import EndpointChat, LocalChat, load_chat

MESSAGES = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "name a bird"}]
ANSWER = (200, json.dumps({"choices": [{"message": {"content": " a wren\n"}}]}))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        self.server.agent = self.headers["User-Agent"]
        status, text = self.server.replies.pop(0)
        if status is None:  # hang up, after `text` seconds
            threading.Event().wait(text)
            return
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(text.encode())


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies, server.waits = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        monkeypatch.setattr(time, "sleep", server.waits.append)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_request_and_the_key(server, monkeypatch):
    server.replies += [ANSWER, ANSWER]
    assert load_chat("wren-1", server.url)(MESSAGES) == "a wren"
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    EndpointChat(f"{server.url}/chat/completions/", "wren-1")(MESSAGES)
    body = {"model": "wren-1", "messages": MESSAGES, "temperature": 0}
    assert server.requests == [("/v1/chat/completions", key, body) for key in (None, "Bearer test-key")]


def test_names_tell_models_and_servers_apart(server):
    chats = [EndpointChat(server.url, "a"), EndpointChat(server.url, "b"), EndpointChat(f"{server.url}/other", "a")]
    assert len({chat.name for chat in chats}) == 3


def test_passing_faults_are_retried_with_back_off(server):
    server.replies += [(503, "busy"), (None, 0), (429, "slow down"), ANSWER]
    assert EndpointChat(server.url, "m")(MESSAGES) == "a wren"
    assert 0 < server.waits[0] < server.waits[1] < server.waits[2] == 7


def said(content):
    return 200, json.dumps({"choices": [{"message": {"content": content}}]})


def refused(status, code, message="No."):
    return status, json.dumps({"error": {"message": message, "code": code}})


def test_a_reasoning_model_is_asked_without_a_temperature(server):
    server.replies += [refused(400, "unsupported_value", "'temperature' must be 1 here."), ANSWER, ANSWER]
    chat = EndpointChat(server.url, "m")
    assert [chat(MESSAGES), chat(MESSAGES)] == ["a wren", "a wren"]
    assert ["temperature" in body for _, _, body in server.requests] == [True, False, False]
    assert "urllib" not in server.agent


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (said("<think>A (crow, or, rook)?\n</think>\n\na wren"), "a wren"),
        (said("A crow?</think>a wren"), "a wren"),
        (said("<think>A crow, or"), ""),
        (said([{"type": "thinking", "thinking": "A crow?"}, *({"type": "text", "text": t} for t in "ab")]), "ab"),
        (said(None), ""),
        (refused(400, "content_filter"), ""),
    ],
)
def test_only_the_answer_is_returned(server, reply, answer):
    server.replies.append(reply)
    assert EndpointChat(server.url, "m")(MESSAGES) == answer


def test_a_filtered_caption_stops_nothing_and_is_asked_again(server):
    server.replies += [refused(400, "content_filter"), said("(object, has, wing)"), said("(object, has, beak)")]
    labeller = ChatLabeller(EndpointChat(server.url, "m"))
    assert labeller(["a beak", "a wing"]) == [[], ["wing"]]
    assert labeller.counts["empty_answers"] == 1
    assert labeller(["a beak", "a wing"]) == [["beak"], ["wing"]]


def test_a_rate_limit_is_waited_out_but_not_a_spent_quota(server):
    server.replies += [*[refused(429, "rate_limit_exceeded")] * 3, ANSWER, refused(429, "insufficient_quota")]
    chat = EndpointChat(server.url, "m", retries=0)
    assert chat(MESSAGES) == "a wren"
    with pytest.raises(OSError, match="limits and credit"):
        chat(MESSAGES)
    assert server.waits == [15, 30, 60]


def test_a_silent_server_times_out(server):
    server.replies += [(None, 3), (None, 3)]
    with pytest.raises(OSError, match=r"No answer .* 2 tries \(Request timed out"):
        EndpointChat(server.url, "m", timeout=0.1, retries=1)(MESSAGES)


@pytest.mark.parametrize(
    ("reply", "message"),
    [((401, "no"), "OPENAI_API_KEY"), ((404, "no such model"), "no such model"), ((200, "<html>"), "not a chat")],
)
def test_lasting_faults_are_not_retried(server, reply, message):
    server.replies.append(reply)
    with pytest.raises(OSError, match=message):
        EndpointChat(server.url, "m")(MESSAGES)
    assert len(server.requests) == 1


def test_a_dead_server_is_reported():
    with socket.socket() as held:  # ours, and not listening
        held.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="Check that the server is running"):
            EndpointChat(f"http://127.0.0.1:{held.getsockname()[1]}/v1", "m", timeout=1, retries=0)(MESSAGES)


def test_a_url_needs_its_scheme():
    with pytest.raises(ValueError, match="not an endpoint's URL"):
        EndpointChat("my-server/v1", "m")


def tiny_model(folder, template):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    words = ["?", "be", "brief", "name", "a", "bird", "wren", "answer"]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template).save_pretrained(folder)
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=None, eos_token_id=None)
    model = GPT2LMHeadModel(config)
    model.generation_config.do_sample = True
    model.save_pretrained(folder)
    return str(folder)


def test_a_local_model_is_greedy_and_returns_only_its_answer(tmp_path):
    template = "{% for m in messages %}SYSTEM_CHECK{{ m.content }} {% endfor %}answer"
    refusal = "{% if m.role == 'system' %}{{ raise_exception('no system turn') }}{% endif %}"
    answers = []
    for name, check in (("plain", ""), ("no-system", refusal)):
        chat = LocalChat(tiny_model(tmp_path / name, template.replace("SYSTEM_CHECK", check)), "cpu", max_new_tokens=9)
        answers += [chat(MESSAGES), chat(MESSAGES)]
    assert len(set(answers)) == 1
    assert len(answers[0].split()) == 9


def test_a_model_without_a_chat_template_is_refused(tmp_path):
    with pytest.raises(OSError, match="no chat template"):
        load_chat(tiny_model(tmp_path, None))
