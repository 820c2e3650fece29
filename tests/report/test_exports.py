import csv

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

import conceptlens
from conceptlens.cli import main
from conceptlens.measures.regions import LabelMap, instances
from modeling_chili import ChiliModel, ConceptLocalizationPipeline
from modeling_localizer import judging
from tests import tiny

NAMES = ["beak", "Beak", "../=wing", "con", "no bird"]


@pytest.fixture(scope="module")
def sure(siglip, tmp_path_factory):
    """A model that finds everything."""
    model, folder = conceptlens.load_chili(siglip), tmp_path_factory.mktemp("sure")
    model.config.refinement["verdict_weights"] = {"best_patches": 0.1, "bias": 5}
    model.save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def no_doubts(monkeypatch):
    monkeypatch.setattr(judging, "_ramp", lambda values, _: torch.zeros_like(values))
    monkeypatch.setattr(judging, "_LEAST_LOGIT", 9)
    monkeypatch.setattr(judging, "_LEAST_IF_OUTSHONE", 9)


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    tiny.noise().save(folder / "a.png")
    (sideways := Image.Exif())[0x0112] = 6
    tiny.noise(90, 50, seed=1).save(folder / "a.jpg", exif=sideways)
    (folder / "broken.jpg").touch()
    return folder


@pytest.mark.parametrize("method", ["sharp", "refined", "chili"])
def test_the_exports_hold_the_pipelines_masks(photos, sure, tmp_path, method):
    out, pipe = tmp_path / "out", ConceptLocalizationPipeline(ChiliModel.from_pretrained(sure))
    options = ["--concepts", ",".join(NAMES), "--model", str(sure), "--method", method, "--export", "coco, PNG"]
    assert main(["explain", str(photos), "--out", str(out), *options]) == 0
    coco, rows = COCO(out / "coco.json"), list(csv.DictReader((out / "png" / "index.csv").read_text().splitlines()))
    assert [(image["width"], image["height"]) for image in coco.imgs.values()] == [(50, 90), (80, 60)]
    assert len({row["mask"].lower() for row in rows}) == len(rows) == 8
    for image in coco.imgs.values():
        for number, found in enumerate(pipe(photos / image["file_name"], NAMES, method=method), 1):
            pieces = coco.loadAnns(coco.getAnnIds(image["id"], number))
            assert bool(pieces) == found["present"] == (found["concept"] != "no bird")
            if not pieces:
                continue
            exported = sum(map(coco.annToMask, pieces)) == 1
            assert (exported != found["mask"]).sum() <= 4  # the cache keeps features in fp16
            assert all(not piece["iscrowd"] and isinstance(piece["segmentation"][0], list) for piece in pieces)
            left, top, right, bottom = Image.fromarray(coco.annToMask(pieces[0])).getbbox()
            assert pieces[0]["bbox"] == [left, top, right - left, bottom - top]
            [row] = [row for row in rows if (row["image"], row["label"]) == (image["file_name"], str(number))]
            mask, heat, labels = (np.array(Image.open(out / "png" / row[k])) for k in ("mask", "heatmap", "labels"))
            assert (mask == 255 * exported).all()
            assert np.corrcoef(heat.ravel(), found["heatmap"].ravel())[0, 1] > 0.99
            assert labels[exported & (heat > 100)].all()
    assert len(conceptlens.read_data(out.parent).where(lambda sample: "png/" in sample.name)) == 0


def test_an_export_replaces_only_an_export(photos, sure, tmp_path):
    for _ in range(2):
        conceptlens.explain(photos, tmp_path / "out", concepts="beak", model=sure, export=["coco", "png"])
    for name, export in (("png/mine.txt", "png"), ("coco.json", "coco")):
        (path := tmp_path / export / name).parent.mkdir(parents=True)
        path.write_text("mine")
        with pytest.raises(conceptlens.InputError, match="not an earlier export"):
            conceptlens.explain(photos, tmp_path / export, concepts="beak", model=sure, export=export)
        assert path.read_text() == "mine"
    with pytest.raises(conceptlens.InputError, match="no export format 'yolo'"):
        conceptlens.explain(photos, concepts="beak", model="nowhere", export="coco,yolo")


def test_separate_things_are_instances_and_specks_join_them():
    mask = np.zeros((20, 40), bool)
    mask[:10, :10] = mask[10:, 30:] = mask[18, 26] = True
    pieces = instances(mask)
    assert (pieces[0, 0], pieces[15, 35], pieces[18, 26]) == (1, 2, 2)
    assert ((pieces > 0) == mask).all()
    assert not instances(np.zeros((2, 2), bool)).any()


def test_the_likelier_concept_wins_a_shared_pixel():
    labels = LabelMap(3, 1)
    labels.add(1, np.array([[0.9, 0.9, 0]]), np.array([[True, True, False]]), 0.9)
    labels.add(2, np.array([[0.5, 0.7, 0.2]]), np.array([[True, True, True]]), 1)
    assert labels.labels.tolist() == [[1, 2, 0]]


def test_the_result_draws_any_photo_and_concept_and_keeps_the_tables_columns(photos, sure):
    rows = ["image,label,id,score,age,caption", "a.png,cat,007,0.5,3,One", "a.png,cat,007,0.5,3,Two", "a.jpg,dog,8,1,,"]
    (photos / "table.csv").write_text("\n".join(rows))
    result = conceptlens.explain(photos / "table.csv", concepts="beak,wing", model=sure)
    first, last = result.scores.iloc[0], result.scores.iloc[-1]
    assert first[["label", "id", "data_score", "age", "caption"]].tolist() == ["cat", "007", 0.5, 3, ["One", "Two"]]
    assert (len(result.scores), last.label, np.isnan(last.age)) == (4, "dog", True)
    pipe = ConceptLocalizationPipeline(ChiliModel.from_pretrained(sure))
    [expected] = pipe(photos / "a.jpg", "crown", method="sharp")
    np.testing.assert_allclose(result.heatmap("a.jpg", "crown"), expected["heatmap"], atol=1e-5)
    assert (result.mask(1, "crown") == expected["mask"]).all()
    figure = result.plot("a.png", ["$wing^$", "no bird"])
    assert [axes.get_title().split(",")[0] for axes in figure.axes] == ["a.png", "$wing^$: present", "no bird: absent"]
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert len(result.plot().axes) == 3
    with pytest.raises(conceptlens.InputError, match=r"no image 'b\.png'"):
        result.mask("b.png", "beak")


def test_a_data_sets_other_columns_are_kept(sure):
    rows = datasets.Dataset.from_dict({"image": [tiny.noise()], "label": ["cat"], "age": [3]}).class_encode_column(
        "label"
    )
    scores = conceptlens.explain(rows, concepts="beak", model=sure, method="raw").scores
    assert scores.iloc[0].tolist()[-2:] == ["cat", 3]


class Pairs(torch.utils.data.Dataset):
    classes = ("cat", "dog")

    def __init__(self, pixels):
        self.pixels = pixels

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        return self.pixels[index] / 255, torch.tensor(index)


def test_tensors_and_torch_data_sets_are_photos(sure):
    images = [tiny.noise(seed=seed) for seed in range(2)]
    pixels = torch.tensor(np.stack(images)).permute(0, 3, 1, 2)

    def scores(data):
        return conceptlens.explain(data, concepts="beak", model=sure, method="raw").scores

    expected = scores(images).score.tolist()
    dictionaries = torch.utils.data.StackDataset(image=pixels, site=["north", "south"])
    for data in (pixels, pixels / 255, list(pixels.permute(0, 2, 3, 1)), Pairs(pixels), dictionaries):
        assert scores(data).score.tolist() == expected
    assert scores(pixels[1]).score.item() == pytest.approx(expected[1], abs=1e-5)
    assert scores(Pairs(pixels)).label.tolist() == ["cat", "dog"]
    assert scores(dictionaries).site.tolist() == ["north", "south"]
    with pytest.raises(conceptlens.InputError, match="Leave out its normalisation"):
        scores(pixels / 127 - 1)
