import io
import re
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from conceptlens import read_data
from tests.data.common import summary, write


def encoded(values, kind):
    Image.fromarray(values).save(file := io.BytesIO(), kind)
    return {"bytes": file.getvalue(), "path": None}


PHOTOS = [encoded(np.random.default_rng(seed).integers(0, 256, (60, 80, 3), np.uint8), "JPEG") for seed in range(2)]
MASK = encoded(np.eye(60, 80, dtype=bool), "PNG")
ROWS = datasets.Dataset.from_dict(
    {"jpg": PHOTOS, "species": [1, -1], "masks": [[MASK], []], "concepts": [["beak"], []]},
    datasets.Features(
        jpg=datasets.Image(),
        species=datasets.ClassLabel(names=["owl", "wren"]),
        masks=datasets.List(datasets.Image()),
        concepts=datasets.List(datasets.Value("string")),
    ),
)


@pytest.fixture(autouse=True)
def own_datasets_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("datasets"))


def saved(folder):
    datasets.DatasetDict(train=ROWS).save_to_disk(folder, num_shards={"train": 2})
    return folder


def in_shards(folder):
    for index in range(2):
        ROWS.select([index]).to_parquet(folder / "data" / f"train-0000{index}-of-00002.parquet")
    return folder


def in_one_file(folder):
    ROWS.to_parquet(folder / "a.parquet")
    return folder / "a.parquet"


FORMS = {
    "object": lambda _: ROWS,
    "reordered": lambda _: ROWS.select([1, 0]).select([1, 0]).with_format("numpy"),
    "stream": lambda _: ROWS.to_iterable_dataset(),
    "splits": lambda _: datasets.DatasetDict(train=ROWS),
    "saved": saved,
    "shards": in_shards,
    "file": in_one_file,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_data_set_keeps_its_pictures_and_label_names(tmp_path, form):
    data = read_data(FORMS[form](tmp_path))
    assert [sample.labels for sample in data] == [["wren"], []]
    assert [sample.source() for sample in data] == [photo["bytes"] for photo in PHOTOS]
    assert data[0].mask("beak", (80, 60)).sum() == 60
    assert data[0].content_hash() == data[0].content_hash() != data[1].content_hash()


def test_a_picture_named_label_is_no_label():
    features = datasets.Features(pixel_values=datasets.Image(), label=datasets.Image())
    [sample] = read_data(datasets.Dataset.from_dict({"pixel_values": PHOTOS[:1], "label": [MASK]}, features))
    assert (sample.source(), sample.labels) == (PHOTOS[0]["bytes"], [])


def test_a_stream_without_features_and_splits_with_other_columns():
    def rows():
        yield {"image": Image.new("RGB", (3, 2), "red"), "caption": "x"}

    splits = {"train": datasets.IterableDataset.from_generator(rows), "test": ROWS.to_iterable_dataset().take(1)}
    data = read_data(datasets.IterableDatasetDict(splits))
    assert summary(data) == [("train/0", ["x"], []), ("test/0", [], ["wren"])]
    assert data[0].open().getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_a_rewritten_folder_gives_its_new_rows(tmp_path, kind):
    card = f"---\nconfigs:\n- config_name: v\n  data_files:\n  - split: test\n    path: v/rows.{kind}\n---\n"
    path = write(tmp_path, {"README.md": card, f"v/rows.{kind}": ""}) / "v" / f"rows.{kind}"
    for caption in ("old", "newer"):
        frame = pd.DataFrame({"caption": [caption]})
        frame.to_parquet(path) if kind == "parquet" else frame.to_json(path, orient="records", lines=True)
        assert summary(read_data(tmp_path, variant="v")) == [("test/0", [caption], [])]
    with pytest.raises(ValueError, match="--variant"):
        read_data(tmp_path, variant="other")


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's account of mapped memory")
def test_embedded_pictures_do_not_stay_in_memory(tmp_path):
    def mapped_megabytes():
        return int(re.search(r"RssFile:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    pd.DataFrame({"image": [index.to_bytes(2, "big") * 25_000 for index in range(2000)]}).to_parquet(
        tmp_path / "a.parquet"
    )
    data = read_data(tmp_path / "a.parquet")
    before = mapped_megabytes()
    assert len({sample.content_hash() for sample in data}) == 2000
    assert mapped_megabytes() - before < 40  # of 100
