"""Each artefact goes up through the real client, and comes back in a process without our packages."""

import io
import json
from contextlib import redirect_stdout
from pkgutil import resolve_name

import pytest
from PIL import Image
from transformers import BertConfig, BertForSequenceClassification

import conceptlens
from conceptlens.cli import main
from evaluate_metrics.scs.scs import MODEL, NLI_MODEL
from modeling_common.model_kinds import KINDS
from tests import tiny
from tests.dataset_scripts.test_cub import FILES
from tests.dataset_scripts.test_region_builders import annotate, monument, photograph
from tests.hub.conftest import new_model
from tests.hub.stand_in import WRITER

STRANGER = """
import contextlib, io, json, os, re
from urllib.parse import urlsplit
sys.modules["evaluate_metrics"] = None
stand_in = urlsplit(os.environ["HF_ENDPOINT"])

def only_the_stand_in(event, details):
    if event == "socket.getaddrinfo" and details[:2] != (stand_in.hostname, stand_in.port):
        raise SystemExit(f"a client asked for {details[:2]}")

sys.addaudithook(only_the_stand_in)
import datasets
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoModelForImageClassification
datasets.config.USE_PARQUET_EXPORT = False

@contextlib.contextmanager
def inside(folder):
    before = os.getcwd()
    os.chdir(folder)
    yield
    os.chdir(before)

def usage(name, kind="model"):
    card = open(hf_hub_download(name, "README.md", repo_type=kind) if kind else name + "/README.md").read()
    names = {}
    with contextlib.redirect_stdout(io.StringIO()) as printed, inside("." if kind else name):
        exec(re.search(r"```python\\n(.*?)```", card, re.S)[1], names)
    assert names["source"] == name or not kind
    return names, printed.getvalue()

models, data_sets = json.loads(sys.argv[1])
seen = {}
for name in models:
    seen[name] = [AutoModel.from_pretrained(name, trust_remote_code=True).config.model_type, usage(name)[1]]
AutoModelForImageClassification.from_pretrained("tester/chili-classifier-slim", trust_remote_code=True)

names, seen["folder"] = usage("chili-whole", None)
names["pipe"].push_to_hub("again-pipe")
model = AutoModel.from_pretrained("tester/celf-extractor-slim", trust_remote_code=True)
model.push_to_hub("tester/again-model", self_contained=True)
model.save_pretrained("again-saved", push_to_hub=True)
seen["again"] = [usage(f"tester/again-{how}")[1] for how in ("pipe", "model", "saved")]

for name in data_sets:
    splits = usage(f"tester/{name}", "dataset")[0]["rows"]
    seen[name] = {split: list(rows["concepts"]) for split, rows in splits.items()}
    assert seen[name] == {split: list(rows["concepts"]) for split, rows in usage(name, None)[0]["rows"].items()}
seen["streamed"] = next(iter(datasets.load_dataset("tester/c-mnist", "simple", streaming=True)["test"]))["image"].size

for name in ("tester/scs", "tester/concept-f1"):
    scs = usage(name, "space")[0]["scs"]
    seen[name] = scs.compute(predictions=[["red"], []], references=[["red"], ["wing"]], strict=True)
print(json.dumps(seen))
"""


def printed_by_the_usage(model):
    """What the card's code prints with the model that never left this process."""
    kind = KINDS[model.config.model_type]
    module, name = model.config.pipelines[kind.task].split(".")
    pipeline = resolve_name(f"{type(model).__module__.split('.')[0]}.{module}:{name}")
    with redirect_stdout(io.StringIO()) as printed:
        exec(kind.call, {"Image": Image, "pipe": pipeline(model, device="cpu")})
    return printed.getvalue()


def build_every_data_set(folder):
    sources = folder / "sources"
    for name, text in FILES.items():
        (sources / "cub" / name).parent.mkdir(parents=True, exist_ok=True)
        (sources / "cub" / name).write_bytes(text.encode())
    photograph(sources / "cub" / "CUB_200_2011" / "images" / "001.Blue_Jay" / "a.jpg")
    monument(sources / "monumai", "a", (80, 40), [("arco-apuntado", 2, 2, 30, 30)])
    annotate(sources / "coco-parts" / "train.json", ["a.jpg"], "wing")
    photograph(sources / "coco-parts" / "a.jpg")
    (genome := sources / "visual-genome").mkdir()
    regions = [{"region_id": 0, "phrase": "a red car", "objects": [{"object_id": 0}]}]
    objects = [{"object_id": 0, "names": ["car"], "attributes": ["red"]}]
    (genome / "region_graphs.json").write_text(json.dumps([{"image_id": 1, "regions": regions}]))
    (genome / "attributes.json").write_text(json.dumps([{"image_id": 1, "attributes": objects}]))

    conceptlens.build_dataset("c-mnist", folder / "c-mnist", "simple", size=3, config={"align": False})
    conceptlens.build_dataset("visual-genome", folder / genome.name, source=genome, encoder=lambda texts: [[1.0]])
    for name in ("cub", "monumai", "coco-parts"):
        conceptlens.build_dataset(name, folder / name, source=sources / name)
    return ["c-mnist", "visual-genome", "cub", "monumai", "coco-parts"]


def add_the_metrics_models(hub, folder):
    words = tiny.tokenizer("clip")
    config = BertConfig(**tiny.TOWER, vocab_size=len(words), id2label={0: "contradiction", 1: "entailment"})
    BertForSequenceClassification(config).save_pretrained(folder)
    words.save_pretrained(folder)
    for name in (MODEL, NLI_MODEL):
        hub.add_folder(name, folder)


def test_every_artefact_comes_back_and_its_card_runs(hub, make, loaded, stranger, tmp_path, capsys):
    expected = {}
    for kind in KINDS:
        model = make(kind)
        printed = printed_by_the_usage(model)
        assert printed
        for form in ("slim", "whole"):
            folder = tmp_path / f"{kind}-{form}"
            model.save_pretrained(folder, self_contained=form == "whole")
            assert main(["push", str(folder), f"tester/{folder.name}"]) == 0
            written = {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file()}
            pushed = hub.repos["model", f"tester/{folder.name}"].files()
            assert set(pushed) == written | {".gitattributes", ".conceptlens.json"}
            expected[f"tester/{folder.name}"] = [kind, printed]
    new_model("chili", loaded).save_pretrained(tmp_path / "on-a-folder")
    conceptlens.push_to_hub(tmp_path / "on-a-folder", "tester/on-a-folder")
    expected["tester/on-a-folder"] = expected["tester/chili-slim"]

    warned = set()
    for name in (data_sets := build_every_data_set(tmp_path)):
        capsys.readouterr()
        assert main(["push", str(tmp_path / name), f"tester/{name}"]) == 0
        warning, card = capsys.readouterr().err, hub.repos["dataset", f"tester/{name}"].card()
        assert ("third-party photos" in warning) == ("third-party photos" in card)
        warned |= {name} if "third-party photos" in warning else set()
    assert warned == {"cub", "monumai", "coco-parts"}  # this Visual Genome has no photos
    add_the_metrics_models(hub, tmp_path / "bert")
    for name in ("tester/scs", "tester/concept-f1"):
        assert main(["push", "scs", name]) == 0

    seen = json.loads(stranger(STRANGER, json.dumps([list(expected), data_sets])))
    assert {name: seen[name] for name in expected} == expected
    chili, extractor = expected["tester/chili-slim"][1], expected["tester/celf-extractor-slim"][1]
    assert [seen["folder"], *seen["again"]] == [chili, chili, extractor, extractor]
    assert [len(rows) for rows in seen["c-mnist"].values()] == [1, 1, 1]
    assert seen["cub"] == {"train": [["definitely blue wing", "probably dagger bill"]]}
    assert [list(seen[name].values()) for name in ("visual-genome", "coco-parts")] == [[[["red"]]], [[["wing"]]]]
    assert seen["streamed"] == [256, 256]
    scores = pytest.approx({"precision": 1, "recall": 1 / 2, "f1": 2 / 3})
    assert seen["tester/scs"] == scores == seen["tester/concept-f1"]

    ours = [repo for (_, name), repo in hub.repos.items() if name.startswith("tester/")]
    assert len(ours) == len(expected) + len(data_sets) + 5
    assert all(repo.private for repo in ours)
    everything = b"".join(content for repo in ours for content in repo.files().values())
    assert str(tmp_path.parent).encode() not in everything
    assert WRITER.encode() not in everything
