"""Makes an archive of stored work and records its answers: `python -m tests.compatibility.making NAME`.

Run it on the commit that releases a format. It overwrites neither an archive nor its answers.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

import conceptlens
from conceptlens.celf.training import dense_form
from conceptlens.celf.training.examples import SureGain
from tests import tiny
from tests.celf.conftest import save_shapes
from tests.compatibility import answers

HERE = Path(__file__).resolve().parent
_BARE = ("dense",)  # of a fit without captions, nothing but the model is read again


def store_everything(work):
    """What the newest format adds, into the working folder. What is only needed on the way goes into `work`."""
    patch = pytest.MonkeyPatch()
    patch.setattr(tiny, "TOWER", {**tiny.TOWER, "hidden_size": 16, "intermediate_size": 16})
    patch.setattr(dense_form, "_ATTENTION_WIDTH", 8)
    patch.setattr(SureGain, "__call__", lambda self, logits: 1.0)  # so that every part has a say
    shapes = save_shapes(work / "shapes", 48)
    os.environ["CONCEPTLENS_GUIDE"] = str(tiny.save_patch_encoder(work / "guide"))
    backbone = tiny.save_backbone(work / "tiny", "siglip", patch=16)
    options = {"stage": "retriever", "known_concepts": True, "self_contained": True, "photos": False}
    retriever = conceptlens.fit(shapes, "dense", backbone=backbone, **options).retriever
    for weight in retriever.head.parameters():  # so brief a training leaves some too near 0 for their loss to show
        weight.normal_(0, 0.6 if weight.dim() == 1 else 0.2)
    retriever.save_pretrained("dense/retriever")
    (shapes / "0.png").rename("photo.png")
    for path in [path for path in Path().rglob("*") if path.is_file()]:
        if path.name in ("report.html", "metrics.json") or (len(path.parts) == 2 and path.parts[0] in _BARE):
            path.unlink()
        elif path.suffix in (".json", ".md"):
            text = path.read_bytes().replace(f"{Path.cwd()}/".encode(), b"")
            path.write_bytes(text.replace(f"{work}/".encode(), b""))


def _anonymous(member):
    mode = 0o755 if member.isdir() else 0o644
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", mode=mode, deep=False)


if __name__ == "__main__":
    archive, record = HERE / f"{sys.argv[1]}.tar.xz", HERE / f"{sys.argv[1]}.answers.json"
    if record.exists():
        sys.exit(f"{record.name} exists, and must stay as it was released.")
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as stored:
        os.environ["CONCEPTLENS_CACHE"] = work
        os.chdir(stored)
        if archive.exists():
            with tarfile.open(archive) as file:
                file.extractall(filter="data")
        else:
            store_everything(Path(work).resolve())
            with tarfile.open(archive, "w:xz", preset=9) as file:
                for path in sorted(Path().iterdir()):
                    file.add(path, filter=_anonymous)
        lines = [f"{json.dumps(name)}: {json.dumps(ask(name))}" for name, ask in answers.questions().items()]
        record.write_text("{\n" + ",\n".join(lines) + "\n}\n")
