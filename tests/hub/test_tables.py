import datasets

import conceptlens
from tests import tiny


def test_an_exported_table_comes_back_with_its_photos(siglip, tmp_path, monkeypatch, hub):
    for name, value in {"HF_ENDPOINT": hub.url, "USE_PARQUET_EXPORT": False}.items():
        monkeypatch.setattr(datasets.config, name, value)
    conceptlens.explain([tiny.noise()], tmp_path / "out", concepts="beak", model=siglip, method="raw", export="parquet")
    conceptlens.push_to_hub(tmp_path / "out" / "photos.parquet", "tester/photos")
    [row] = datasets.load_dataset("tester/photos")["train"]
    assert (row["name"], row["image"].size) == ("image 0", (80, 60))
    assert 0 < row["p_beak"] < 1
