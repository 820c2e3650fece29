"""Visual concepts, which are the reasons where there are labels alone."""

import json
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import conceptlens
from conceptlens.bottleneck.visual import blanking, pool
from conceptlens.bottleneck.visual.backdrop import flat_colours, is_backdrop
from conceptlens.cli import main
from conceptlens.encoding import Scorer
from modeling_chili import ChiliClassifier, ConceptClassificationPipeline
from tests.bottleneck.conftest import SPOTS, plate


def test_a_reason_is_a_pattern_of_its_class_and_peaks_on_what_tells_it(visual):
    pipe = ConceptClassificationPipeline(model=visual.classifier, device="cpu")
    assert visual.metrics["classifier"]["test"]["accuracy"] == 1
    assert visual.classifier.head.weight.count_nonzero(1).max() <= 5
    for kind in SPOTS:
        image, centre = plate(kind, 999, stained=True)
        answer = pipe(image)
        assert answer["label"] == kind and answer["concepts"]
        for reason in answer["concepts"]:
            assert re.fullmatch(rf"{kind} \d", reason["concept"])
            assert (reason["footing"], reason["held_out_accuracy"] > 0.8) == ("visual", True)
            assert np.abs(np.subtract(divmod(reason["heatmap"].argmax(), 64)[::-1], centre)).max() <= 10


def test_an_empty_backdrop_is_one_flat_colour_that_most_photos_share():
    rgb = torch.rand(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    rgb[:3, :, :4] = 0
    rgb[0, :, 4:, :4] = 0.8  # a flat part of the subject
    expected = [[True, True, False, False]] * 3 + [[False] * 4]
    assert is_backdrop(flat_colours(rgb, 2)).tolist() == expected
    assert not is_backdrop(flat_colours(rgb[[0, 3, 3]], 2)).any()  # a white sky in a few photos
    assert not is_backdrop(flat_colours(rgb[[3, 3]], 2)).any()


def test_no_example_of_a_pattern_lies_on_an_empty_backdrop(siglip, tmp_path):
    draw, rows = np.random.default_rng(0), []
    for at in range(48):
        pixels, (x, y) = np.zeros((64, 64, 3), np.uint8), draw.integers(4, 44, 2)
        pixels[y : y + 16, x : x + 16, at % 2] = draw.integers(128, 256, (16, 16))
        rows.append({"image": Image.fromarray(pixels), "label": ("red", "green")[at % 2]})
    crops = list((conceptlens.fit(rows, tmp_path, backbone=siglip).folder / "concept-examples").glob("*.png"))
    for strip in (np.asarray(Image.open(path).convert("RGB")).astype(int) for path in crops):
        tiles = [tile for row in np.array_split(strip, 2) for tile in np.array_split(row, 3, 1)]
        assert all(np.ptp(tile, axis=2).max() > 100 for tile in tiles)
    assert crops


def test_test_photos_shape_no_pattern(visual, plates, siglip, tmp_path):
    table = pd.read_csv(plates[0]).assign(image=lambda rows: f"{plates[0].parent}/" + rows.image)
    table.loc[table.split == "test", "label"] = "moss"
    again = conceptlens.fit(table, tmp_path, backbone=siglip, device="cpu").classifier
    torch.testing.assert_close(again.patterns.state_dict(), visual.classifier.patterns.state_dict())


def test_a_pattern_that_shows_the_wrong_place_is_dropped(visual, plates, monkeypatch):
    scorer, patterns = Scorer(conceptlens.load_chili(visual.classifier)), visual.classifier.patterns
    photos = [sample for sample in conceptlens.read_data(plates[0]) if sample.labels == ["moss"]]
    arguments = scorer, patterns, [0], torch.full_like(patterns.thresholds, 0.5), photos
    assert blanking.rest_on_their_place(*arguments) == [0]
    heat = blanking.match_heat
    monkeypatch.setattr(blanking, "match_heat", lambda *given: heat(*given).roll(128, -1))
    assert blanking.rest_on_their_place(*arguments) == []


def test_dropped_patterns_are_no_reasons(plates, siglip, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "rest_on_their_place", lambda _scorer, _patterns, columns, *_: columns[:1])
    result = conceptlens.fit(plates[0], tmp_path, backbone=siglip, photos=False)
    assert result.classifier.config.concepts == ["moss 1", "paint 1", "rust 1"]
    assert result.metrics["classifier"]["visual_concepts_dropped"] >= 6
    assert not list(tmp_path.rglob("*.png"))
    assert "data:image" not in (tmp_path / "report.html").read_text()


def test_it_runs_without_our_packages_and_crops_go_up_only_on_request(visual, stranger, tmp_path):
    folder = visual.folder / "classifier"
    plate("rust", 999)[0].save(tmp_path / "new.png")
    script = """
import json
from transformers import pipeline
reason = pipeline("concept-classification", model=sys.argv[1], trust_remote_code=True)("new.png")["concepts"][0]
print(json.dumps([reason["concept"], reason["probability"], int(reason["heatmap"].argmax())]))
"""
    ours = ConceptClassificationPipeline(model=visual.classifier, device="cpu")(tmp_path / "new.png")["concepts"][0]
    expected = [ours["concept"], pytest.approx(ours["probability"], abs=1e-4), ours["heatmap"].argmax()]
    assert json.loads(stranger(script, folder)) == expected
    assert "rust 1 (visual)" in (folder / "README.md").read_text()
    plain, asked = (conceptlens.push_to_hub(folder, "me/plates", dry_run=True, examples=e) for e in (False, True))
    assert not [name for name in plain.files if name.endswith(".png")]
    assert len(asked.files) - len(plain.files) == len(visual.classifier.config.concepts)
    assert set(asked.user_data) - set(plain.user_data) == {"crops of your training photos"}
    with pytest.raises(conceptlens.InputError, match="No crops"):
        conceptlens.push_to_hub(shutil.copytree(folder, tmp_path / "copy"), "me/plates", dry_run=True, examples=True)


def test_untrusted_words_are_no_reasons_and_the_reports_command_runs(visual, plates, siglip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(plates[0].parent, "my plates")
    words = ["loose chromatin", "pitted surface"]
    result = conceptlens.fit("my plates/photos.csv", "out", backbone=siglip, concepts=words)
    assert result.metrics["classifier"]["left_out"]["untrusted"] == words
    torch.testing.assert_close(
        result.classifier.head.weight[:, 2:], visual.classifier.head.weight, atol=0.05, rtol=0.05
    )
    assert not result.classifier.head.weight[:, :2].any()
    [command] = re.findall(r'What next\?.*?"command">(.*?)<', (tmp_path / "out/report.html").read_text(), re.S)
    assert main(shlex.split(command.replace("&#39;", "'"))[1:]) == 0
    assert list(pd.read_csv("out/review/answers.csv").columns[:3]) == ["image", *words]


def test_the_report_shows_crops_and_no_whole_path(visual, plates):
    page = (visual.folder / "report.html").read_text()
    assert "This region looks like these" in page
    assert str(plates[0].parent) not in page and str(visual.folder) not in page


def test_several_labels_each_get_their_patterns(siglip, tmp_path):
    rows = [
        {
            "image": plate("rust" if n % 3 else "moss", n, n % 2)[0],
            "labels": ["rust"] * bool(n % 3) + ["stain"] * (n % 2),
        }
        for n in range(60)
    ]
    result = conceptlens.fit(rows, tmp_path, backbone=siglip)
    pipe = ConceptClassificationPipeline(model=ChiliClassifier.from_pretrained(tmp_path / "classifier"), device="cpu")
    assert result.classifier.config.multi_label
    assert [pipe(plate(*each)[0])["labels"] for each in (("rust", 98, 1), ("moss", 99, 1))] == [
        ["rust", "stain"],
        ["stain"],
    ]


def test_the_papers_scores_need_words(plates, siglip, tmp_path):
    with pytest.raises(conceptlens.InputError, match=r"reads words.*--concepts"):
        conceptlens.fit(plates[0], tmp_path, backbone=siglip, scores="object")


def test_a_visual_concept_can_be_dropped_by_its_label_again_and_again(visual, plates, siglip, tmp_path):
    out = shutil.copytree(visual.folder, tmp_path / "out")
    for size in (8, 4):
        model = conceptlens.fit(plates[0], out, backbone=siglip, drop="rust 1", batch_size=size).classifier
        assert "rust 1" not in model.config.concepts and "rust 2" in model.config.concepts
