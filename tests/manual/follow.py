"""Runs the manual's commands and code, page by page, in the working folder. The tutorial gets its own.

The Hub is the one at HF_ENDPOINT."""

import os
import re
import shlex
import socket
import sys
from pathlib import Path

import datasets
import pytest

import conceptlens
from conceptlens.cli import _parser, main
from conceptlens.workflows import demo
from modeling_common.backbone_loading import DEFAULT_BACKBONE
from tests.celf.conftest import shorten_presets
from tests.hub.stand_in import USER

ROOT = Path(__file__).resolve().parents[2]
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need a server of their own, a chat model or a download, so they are only parsed.
NOT_RUN = re.compile(r"^accelerate|^conceptlens (download|app(?!.*--export)|dataset coco-parts)|--llm|\.mat\b")


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    texts = [text for language, text in found if language in languages]
    return [re.sub(r"\b(me|my-name)/", f"{USER}/", text).replace("ID_OR_DIR", DEFAULT_BACKBONE) for text in texts]


def commands(page):
    lines = "".join(blocks(page, "sh", "bash")).replace("\\\n", " ").splitlines()
    words = [shlex.split(line, comments=True) for line in lines if re.match(r"(accelerate .*-m )?conceptlens ", line)]
    return [(" ".join(line), line[line.index("conceptlens") + 1 :]) for line in words]


def only_the_stand_in(host, port, *more, look_up=socket.getaddrinfo, **options):
    if os.environ["HF_ENDPOINT"] != f"http://{host}:{port}":
        raise SystemExit(f"a client asked for {host}:{port}")
    return look_up(host, port, *more, **options)


def follow(page, skipped=None):
    ran = 0
    for line, arguments in commands(page):
        _parser().parse_args(arguments)
        if not NOT_RUN.search(line) and line != skipped:
            assert main([{"900": "9"}.get(word, word) for word in arguments]) == 0, f"{page.name}: {line}"
            ran += 1
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code, f"<{page.name}>", "exec"), names)
        ran += 1
    return ran


if __name__ == "__main__":
    assert conceptlens.__file__.startswith(sys.argv[1])
    socket.getaddrinfo, datasets.config.USE_PARQUET_EXPORT, demo._DIGITS = only_the_stand_in, False, 189
    demo._ASKED_WHY = 1
    shorten_presets(pytest.MonkeyPatch())
    conceptlens.push_to_hub("scs", f"{USER}/scs")
    conceptlens.push_to_hub(conceptlens.build_dataset("c-mnist", "pushed", "complex", size=9), f"{USER}/c-mnist")
    ran = sum(follow(page, skipped="conceptlens demo") for page in PAGES if page != TUTORIAL)
    os.chdir("newcomer")
    Path("clicks.csv").write_text(*blocks(TUTORIAL, "csv"))
    print(ran + follow(TUTORIAL))
