import io
import json
import tarfile

import pandas as pd
import pytest
from PIL import Image

from conceptlens import read_data
from tests.data.common import summary, write


def photo(width):
    Image.new("RGB", (width, 3)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def shard(files):
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member, data = tarfile.TarInfo(name), content.encode() if isinstance(content, str) else content
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return whole.getvalue()


def scraped(key, width, caption):
    fields = {"caption": caption, "url": "https://example.org/1.jpg", "key": key, "width": width, "topic": "boats"}
    return {f"{key}.jpg": photo(width), f"{key}.json": json.dumps(fields), f"{key}.txt": caption}


@pytest.mark.parametrize("packed", [True, False])
def test_img2datasets_output(tmp_path, packed):
    for number, files in {
        "00000": scraped("000000003", 4, "a canoe"),
        "00001": scraped("000010000", 5, "a café"),
    }.items():
        write(tmp_path, {f"{number}.tar": shard(files)} if packed else {f"{number}/{n}": c for n, c in files.items()})
        write(tmp_path, {f"{number}_stats.json": '{"count": 2}'})
        pd.DataFrame({"caption": ["lost"], "status": ["failed_to_download"]}).to_parquet(tmp_path / f"{number}.parquet")
    data = read_data(tmp_path)
    assert [(s.open().width, s.captions[0].text, s.labels) for s in data] == [(4, "a canoe", []), (5, "a café", [])]


def test_webdatasets_members_splits_and_columns(tmp_path):
    files = {"x/1.cls": "3\n", "x/1.jpg": photo(4), "x/1.txt": "a canoe\na boat", "x/2.txt": "no photo"}
    write(tmp_path, {"set-train-0.tar": shard(files), "test/0.tar": shard(scraped("1", 5, "a raft"))})
    data = read_data(tmp_path)
    assert summary(data) == [("set-train-0/x/1", ["a canoe", "a boat"], ["3"]), ("test/0/1", ["a raft"], [])]
    assert [sample.split for sample in data] == ["train", "test"]
    named = read_data(tmp_path / "test/0.tar", columns={"label": "topic", "image": "jpg", "caption": "txt"})
    assert summary(named) == [("0/1", ["a raft"], ["boats"])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (shard(scraped("1", 4, "a") | scraped("2", 4, "b") | {"3.jpg": bytes(20_000)})[:15_000], "not a whole"),
        (shard({"owl/1.jpg": photo(4), "owl/2.jpg": photo(4)}), "Unpack it"),
    ],
    ids=["cut short", "an archive of folders"],
)
def test_what_is_no_whole_shard_is_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_data(write(tmp_path, {"a.tar": content}) / "a.tar")


@pytest.mark.parametrize(
    ("others", "own"),
    [
        (["depth.png", "normal.jpg"], "jpg"),
        (["png"], "jpg"),
        (["depth.png", "left.png"], "rgb.png"),
        (["depth.png"], "0.png"),
    ],
)
def test_the_photo_is_told_from_its_maps_wherever_it_stands(tmp_path, others, own):
    files = {**{f"a.{ending}": photo(9) for ending in others}, f"a.{own}": photo(4), "a.txt": "a canoe"}
    [sample] = read_data(write(tmp_path, {"0.tar": shard(files)}))
    assert sample.open().width == 4


@pytest.mark.parametrize(
    ("parents", "labels"), [(["download"] * 2, [[], []]), (["cats", "dogs"], [["cats"], ["dogs"]])]
)
def test_a_lone_folder_above_shards_is_no_class(tmp_path, parents, labels):
    names = [f"{parent}/0000{at}/0000{at}0001.jpg" for at, parent in enumerate(parents)]
    assert [sample.labels for sample in read_data(write(tmp_path, names))] == labels
