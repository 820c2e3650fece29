import csv

import numpy as np
import pytest
import torch

import conceptlens
from conceptlens.cli import main
from conceptlens.localization import explaining as scoring
from conceptlens.workflows import explaining
from conceptlens.workflows.demo import demo_photos
from modeling_chili import ConceptLocalizationPipeline
from modeling_localizer.map_methods import MAP_METHODS
from tests import tiny


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for index in range(3):
        tiny.noise(seed=index).save(folder / f"{index}.jpg")
    return folder


def run(data, out, backbone, *options):
    return main(["explain", str(data), "--out", str(out), "--model", str(backbone), *options])


def test_concepts_come_from_captions(coco, backbone, tmp_path, capsys):
    assert run(coco, tmp_path / "out", backbone) == 0
    rows = list(csv.DictReader((tmp_path / "out" / "scores.csv").read_text().splitlines()))
    assert ",".join(rows[0]).startswith("image,concept,score,object,context,register,remainder,probability,present")
    assert [row["concept"] for row in rows] == ["red bird", "blue beak", "green wing"] * 8
    assert "only the median filter" not in capsys.readouterr().err
    assert "calibrated on collages" in (tmp_path / "out" / "report.html").read_text()


def test_the_last_line_counts_in_plain_english(photos, siglip, tmp_path, capsys):
    assert run(photos / "0.jpg", tmp_path / "out", siglip, "--concepts", "beak,wing") == 0
    assert "Explained 1 image with 2 concepts; skipped 0." in capsys.readouterr().err


def test_broken_images_are_skipped_and_rows_stay_aligned(photos, siglip, tmp_path, capsys):
    expected = conceptlens.explain(photos, concepts="beak", model=siglip).scores
    (photos / "0-empty.jpg").touch()
    (photos / "1-cut.jpg").write_bytes((photos / "1.jpg").read_bytes()[:700])
    (photos / "._0.jpg").write_bytes(b"clutter")
    result = conceptlens.explain(photos, tmp_path / "out", concepts="beak", model=siglip, batch_size=2)
    assert set(result.skipped) == {"0-empty.jpg", "1-cut.jpg"}
    assert list(result.scores.image) == list(expected.image)
    np.testing.assert_allclose(result.scores.object, expected.object, atol=1e-6)
    assert "1-cut.jpg" in result._repr_html_()
    assert run(photos, tmp_path / "out", siglip, "--concepts", "beak", "--strict") == 1
    assert "0-empty.jpg' is empty or not an image" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("missing.jpg", ["--concepts", "beak"], "does not exist"),
        (".", ["--concepts", " , "], "concept list is empty"),
        (".", ["--concepts", ""], "concept list is empty"),
        (".", ["--concepts", "list.txt"], "'list.txt' does not exist"),
        (".", ["--max-concepts", "0"], "1 or more"),
        (".", ["--concepts", "beak", "--device", "abacus"], "Use cpu, cuda or mps"),
        (".", ["--concepts", "beak", "--batch-size", "0"], "1 or more"),
    ],
)
def test_mistakes_get_a_message_and_no_output(photos, siglip, tmp_path, capsys, data, options, message):
    assert run(photos / data, tmp_path / "out", siglip, *options) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_failed_run_leaves_the_earlier_output_whole(photos, siglip, tmp_path, monkeypatch):
    out = tmp_path / "out"
    run(photos, out, siglip, "--concepts", "beak")
    (out / "notes.txt").write_text("mine")
    before = {file.name: file.read_bytes() for file in out.iterdir()}

    def disk_full(*args, **values):
        raise OSError("No space left on device")

    monkeypatch.setattr(explaining, "render", disk_full)
    assert run(photos, out, siglip, "--concepts", "wing") == 1
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before


def test_users_text_stays_text(photos, siglip, tmp_path):
    (photos / "0.jpg").rename(photos / "=<i>.jpg")
    concepts = ["<b>x</b>", "=1+1", "'=2", "007", "NA", 'a "big", 5%s dog']
    (tmp_path / "list.txt").write_text("\r\n".join(concepts), encoding="utf-16")
    result = conceptlens.explain(photos, concepts=tmp_path / "list.txt", model=siglip)
    page = (result.folder / "report.html").read_text()
    assert "<b>x" not in page
    assert "=<i>" not in page
    assert "&lt;b&gt;x" in page
    assert "'=<i>.jpg,'=1+1," in (result.folder / "scores.csv").read_text()
    assert list(result.scores.concept[:6]) == concepts


def test_the_report_counts_filters_and_says_where_it_cuts(siglip, browser):
    concepts = ["cat", *(f"no {thing}" for thing in ("dog", "hat", "cup", "car", "<b>ox", "bus"))]
    result = conceptlens.explain([tiny.noise(seed=seed) for seed in range(16)], concepts=concepts, model=siglip)
    holding = result.scores.groupby("concept").present.sum()
    assert holding["no dog"] == 16 > holding["cat"]
    with browser.new_page(viewport={"width": 390, "height": 800}) as page:
        page.goto((result.folder / "report.html").as_uri())
        assert set(page.locator(".index a").all_inner_texts()) == {f"{name} {count}" for name, count in holding.items()}
        assert page.get_by_text("The names of all 16").count() == 6
        assert page.get_by_text("and 2 more present: no").count() == 12
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.get_by_role("searchbox").fill("BUS")
        assert page.locator("[id^=concept-] h3:visible").all_inner_texts() == ["no bus"]
        assert page.locator("[id^=concept-] img:visible").count() == 0
        page.locator(".index a:visible").click()
        ranked = result.scores.query("concept == 'no bus'").sort_values("probability", ascending=False, kind="stable")
        names = ranked.image.tolist()
        assert page.locator("[id^=concept-] strong:visible").all_inner_texts() == names[:2] + names[-2:]

        undrawn = set(names) - set(page.locator("details:not([id]) > summary h3").all_text_contents())
        page.get_by_role("searchbox").fill(name := max(undrawn, key=lambda name: (len(name), name)))
        assert {each.get_attribute("data-photo") for each in page.locator(".holders li:visible").all()} == {name}
        page.get_by_role("searchbox").fill("zebra")
        assert "Nothing on this page matches" in page.get_by_role("status").inner_text()


def test_the_report_is_bounded_and_leads_with_the_top_photo(siglip):
    images = [tiny.noise(seed=seed) for seed in range(50)]
    result = conceptlens.explain(images, concepts=[f"c{index}" for index in range(40)], model=siglip)
    page = (result.folder / "report.html").read_text()
    assert len(result.scores) == 2000
    assert 24 + 12 * 5 <= page.count("<img") <= 24 * 4 + 12 * 5
    concept = page.split("<h3>")[1].split("<")[0]
    best = result.scores[result.scores.concept == concept].nlargest(1, "probability").image.item()
    assert page.split('alt="')[1].startswith(f'Heatmap of {concept} in {best}"')


@pytest.mark.parametrize("method", tiny.PATCH_MAPS)
def test_the_table_and_the_report_show_what_the_model_says(photos, siglip, method, monkeypatch):
    monkeypatch.setattr(scoring, "_CONCEPT_BLOCK", 2)
    model, concepts, drawn = conceptlens.load_chili(siglip), ["beak", "wing", "crown"], []
    output = model(**model.processor(images=sorted(photos.iterdir()), concepts=concepts))
    draw = MAP_METHODS[method].draw
    monkeypatch.setattr(
        MAP_METHODS[method], "draw", lambda self, maps, onto: drawn.extend(maps) or draw(self, maps, onto)
    )
    scores = conceptlens.explain(photos, concepts=concepts, model=model, method=method, batch_size=2).scores
    for column in ("object", "probability", "present"):
        np.testing.assert_allclose(scores[column].astype(float), output[column].flatten().float(), 2e-3, 1e-4)
    torch.testing.assert_close(torch.stack(drawn), output[tiny.PATCH_MAPS[method]].flatten(0, 1), atol=1e-4, rtol=1e-3)


@pytest.mark.pretrained
def test_pretrained_default_is_calibrated_and_finds_things():
    model = conceptlens.load_chili()
    assert model.config.calibration["data"] == "coco, train split"
    astronaut = demo_photos()[0].open()
    helmet, flag, pizza = ConceptLocalizationPipeline(model)(astronaut, concepts=["helmet", "flag", "pizza"])
    assert helmet["object"] > pizza["object"]
    helmet_place, flag_place = np.s_[350:, 280:], np.s_[:250, :90]
    assert helmet["heatmap"][helmet_place].mean() > helmet["heatmap"][flag_place].mean()
    assert flag["heatmap"][flag_place].mean() > flag["heatmap"][helmet_place].mean()
