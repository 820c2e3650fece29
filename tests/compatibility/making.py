"""Makes an archive of stored work and records its answers: `python -m tests.compatibility.making NAME`.

Run it on the commit that releases a format. It overwrites neither an archive nor its answers.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd
import pytest

import conceptlens
from tests import tiny
from tests.celf.conftest import save_shapes
from tests.compatibility import answers

HERE = Path(__file__).resolve().parent
_BARE = ("visual",)  # of a fit without captions, nothing but the model is read again


def store_everything(work):
    """What the newest format adds, into the working folder. What is only needed on the way goes into `work`."""
    patch = pytest.MonkeyPatch()
    patch.setattr(tiny, "TOWER", {**tiny.TOWER, "hidden_size": 16, "intermediate_size": 16})
    coco, shapes = tiny.save_coco(work / "coco"), save_shapes(work / "shapes", 48)
    os.environ["CONCEPTLENS_GUIDE"] = str(tiny.save_patch_encoder(work / "guide"))
    table = pd.read_csv(shapes / "metadata.csv").assign(image=lambda rows: f"{shapes}/" + rows.image)
    backbone = tiny.save_backbone(work / "tiny", "siglip", patch=4)
    conceptlens.calibrate(coco, "siglip", backbone=backbone, self_contained=True)
    said = pd.DataFrame({"image": table.image, "red crown": table.label == "Cardinal"})[:20]
    said["green crown"] = table.caption.str.contains("green")
    conceptlens.teach(table[["image"]], "taught", answers=said, model="siglip")
    labels = table[["image", "label"]]
    conceptlens.fit(labels, "visual", backbone="siglip", photos=False)
    named = said.assign(**{"blue crown": None, "beak": None, "Jay 1 = blue patch": None})
    with patch.context() as unusual:
        unusual.setattr("conceptlens.bottleneck.inputs.are_unusual", lambda *_: True)
        conceptlens.fit(labels, "visual", backbone="siglip", answers=named, photos=False)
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
