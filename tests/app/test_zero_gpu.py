"""The exported Space starts under the real `spaces` package. No GPU is lent here, so no answer is asked for."""

import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from conceptlens.app.space import export_space

# A CUDA build of torch cannot fork once it has been asked for a GPU. The CPU build is made to say the same.
AS_WITH_CUDA = """
import torch
asked = []
def in_bad_fork():
    return bool(asked)
torch.version.cuda = torch.version.cuda or "13.0"
torch._C._cuda_init = getattr(torch._C, "_cuda_init", None)
torch.cuda.is_available, torch.cuda._is_in_bad_fork = lambda: bool(asked.append(True)), in_bad_fork
exec(open("app.py").read(), {"__name__": "__main__"})
"""


@pytest.fixture
def scheduler():
    """Stands in for the service that lends the GPUs, and gathers what it is told."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", paths
        server.shutdown()


def test_the_space_starts_with_its_models_on_the_promised_gpu(scheduler, fit_folder, encoder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {"SPACES_ZERO_GPU": "true", "SPACES_ZERO_DEVICE_API_URL": scheduler[0], "HF_HUB_OFFLINE": "1"}
    # The package deletes the files that it has packed, so it is pointed away from every real one.
    settings |= {
        "ZEROGPU_OFFLOAD_DIR": str(tmp_path / "packed"),
        "ZEROGPU_MMAP_AUTOPRUNE_PATTERN": str(tmp_path / "none"),
    }
    options = ["--model", fit_folder, "--encoder", encoder, "--port", port]
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(
            [sys.executable, "-c", AS_WITH_CUDA, *map(str, options)],
            cwd=export_space(tmp_path / "space"),
            env={**os.environ, **settings, "no_proxy": "127.0.0.1"},
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        started = any(line.startswith("The app is at") for line in process.stdout)
        process.terminate()
    assert started, (tmp_path / "log").read_text()[-3000:]
    assert scheduler[1] == ["/startup-report"]
    assert list((tmp_path / "packed").iterdir())  # the weights that went to "cuda"
