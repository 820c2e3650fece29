import datasets
import pytest

from conceptlens import read_data
from tests.data.test_datasets import PHOTOS, ROWS
from tests.hub.conftest import hub  # noqa: F401

CARD = b"---\nconfigs:\n- config_name: default\n  data_files:\n  - split: test\n    path: rows.parquet\n---\n"


def test_a_data_set_is_read_by_its_id(hub, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", hub.url)
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
    ROWS.to_parquet(tmp_path / "rows.parquet")
    hub.add("maker/Birds-2", {"README.md": CARD, "rows.parquet": (tmp_path / "rows.parquet").read_bytes()}, "dataset")
    data = read_data("maker/Birds-2")
    assert [(sample.name, sample.split, sample.labels) for sample in data] == [
        ("test/0", "test", ["wren"]),
        ("test/1", "test", []),
    ]
    assert data[1].source() == PHOTOS[1]["bytes"]
    with pytest.raises(ValueError, match=r"Cannot open 'maker/none'.*no file or folder here either"):
        read_data("maker/none")
