"""What others get to see holds no caption's statement and no whole path."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import snapshot_download

import conceptlens
from conceptlens.cli import main
from conceptlens.data import Sample
from conceptlens.data.short_names import shorten_names
from modeling_celf import CelfExtractor
from modeling_common.cards import CARD
from tests.celf.conftest import save_shapes, shorten_presets
from tests.hub.conftest import new_model

pytestmark = pytest.mark.filterwarnings("ignore:There are no head weights")
STATEMENT = " Patient Zofia Brandywine has advanced sarcoidosis."


@pytest.fixture
def table(tmp_path):
    shapes = save_shapes(tmp_path / "ann-at-clinic", 30)
    (shapes / "3.png").write_text("no photo")
    return pd.read_csv(shapes / "metadata.csv").assign(image=lambda rows: f"{shapes}/" + rows.image)


def pushed(folder, tmp_path):
    conceptlens.push_to_hub(folder, f"tester/{folder.name}")
    snapshot_download(f"tester/{folder.name}", local_dir=(copy := tmp_path / "pushed" / folder.name))
    return copy


def test_a_statement_in_the_captions_stays_out_of_a_pushed_extractor(table, siglip, tmp_path, monkeypatch):
    shorten_presets(monkeypatch)
    table.loc[::4, "caption"] += STATEMENT
    model = conceptlens.fit(table, tmp_path / "out", backbone=siglip, stage="extractor").extractor
    model.config.ungrounded_phrases, model.config.region_words = ["dr brandywine"], ["photo", "zofia", "bird"]
    model.save_pretrained(tmp_path / "extractor")
    copy = pushed(tmp_path / "extractor", tmp_path)
    language = json.loads((copy / "language.json").read_text())
    assert language.pop("lexicon") == model.lexicon
    for text in (json.dumps(language), (copy / "config.json").read_text(), (copy / CARD).read_text()):
        assert not any(word in text.lower() for word in ("zofia", "brandywine", "sarcoidosis", "advanced"))
    assert "**Ignored words (1):** bird." in (copy / CARD).read_text()
    [found] = CelfExtractor.from_pretrained(copy).extract(["The bird has a red crown."])
    assert [each["concept"] for each in found] == ["red crown"]


def test_a_pushed_retriever_holds_only_the_concepts_on_its_card(siglip, tmp_path):
    entries = [{"name": "red crown", "members": {"zofia's red crown": 4}, "parent": "brandywine"}, {"name": "beak"}]
    new_model("celf-retriever", siglip, vocabulary={"entries": entries}).save_pretrained(tmp_path / "retriever")
    config = (pushed(tmp_path / "retriever", tmp_path) / "config.json").read_text()
    assert "zofia" not in config and "brandywine" not in config
    assert conceptlens.Vocabulary.from_dict(json.loads(config)["vocabulary"]).names == ["red crown", "beak"]


def test_no_report_or_parquet_holds_a_whole_path(table, siglip, tmp_path, monkeypatch):
    shorten_presets(monkeypatch)
    options = {"concepts": "beak", "model": siglip, "export": "parquet"}
    result = conceptlens.explain(table, tmp_path / "explain", method="raw", **options)
    conceptlens.audit(table.assign(prediction="Jay"), tmp_path / "audit", **options)
    conceptlens.fit(table, tmp_path / "fit", backbone=siglip)
    for name in ("explain", "audit", "fit"):
        page = (tmp_path / name / "report.html").read_text()
        assert "ann-at-clinic" not in page
        assert "<strong>3.png</strong>: &#39;3.png&#39; is empty" in page
    for name in ("explain", "audit"):
        assert list(pd.read_parquet(tmp_path / name / "photos.parquet").name[:4]) == [
            "0.png",
            "1.png",
            "2.png",
            "4.png",
        ]
    assert result.scores.image[0] == table.image[0]  # so that the scores still join the user's table


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        (["/home/ann/a/1.png", "/home/ann/a/2.png", "b/3.png"], ["1.png", "2.png", "b/3.png"]),
        (["/home/ann/cat/1.png", "/home/ann/dog/1.png"], ["cat/1.png", "dog/1.png"]),
        (["C:\\Users\\ann\\1.png", "../../ann/2.png", "~/ann/3.png"], ["1.png", "2.png", "3.png"]),
        (["/ann/set/1.png", "1.png"], ["set/1.png", "1.png"]),
        (["/ann/1.png", "/bob/1.png"], ["1/1.png", "2/1.png"]),
        (["https://host/a/1.png?token=secret"], ["1.png"]),
    ],
)
def test_a_whole_path_is_shown_by_as_little_as_tells_it_apart(names, shown):
    shorten_names(samples := list(map(Sample, names)))
    assert [sample.shown_name for sample in samples] == shown


def test_a_dry_run_names_the_kinds_of_user_data(table, siglip, tmp_path, capsys):
    out, options = tmp_path / "out", {"concepts": "beak", "model": siglip, "method": "raw", "export": "parquet"}
    conceptlens.explain(table[:2], out, **options)
    assert main(["push", str(out), "tester/photos", "--dry-run"]) == 0
    assert "hold: 2 photos; their embeddings and concepts; file names; labels; captions." in capsys.readouterr().err
    conceptlens.explain(table[:1][["image"]], out, **options)
    assert conceptlens.push_to_hub(out, "tester/photos", dry_run=True).user_data[2:] == ["file names"]
    new_model("chili-classifier", siglip).save_pretrained(tmp_path / "model")
    listed = conceptlens.push_to_hub(tmp_path / "model", "tester/model", dry_run=True).user_data
    assert listed[1:] == ["classes (a, b)", "concepts (beak, wing)"]

    rows = pq.read_table(out / "photos.parquet")
    pq.write_table(rows.set_column(1, "name", pa.array(["/home/ann/0.png"])), tmp_path / "earlier.parquet")
    with pytest.raises(conceptlens.InputError, match="whole paths"):
        conceptlens.push_to_hub(tmp_path / "earlier.parquet", "tester/photos")
