import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance
from torch.nn.functional import normalize

import conceptlens
from conceptlens.cleaning.duplicates import originals
from conceptlens.cleaning.suspects import find_suspects
from conceptlens.data import Sample


def scene(seed, tint=(0, 0, 0)):
    blots = np.random.default_rng(seed).integers(0, 130, (14, 14, 3)) + tint
    return Image.fromarray(blots.astype(np.uint8)).resize((96, 96), Image.Resampling.BICUBIC)


def frame(image, number):
    moved = ImageEnhance.Brightness(image.crop((number, 2 * number, 90 + number, 88 + 2 * number))).enhance(1.1)
    moved.save(content := io.BytesIO(), "JPEG", quality=80)
    return Image.open(content).convert("RGB")


def clusters(count=200, classes=4):
    torch.manual_seed(0)
    labels, common = torch.arange(count) % classes, 3 * torch.randn(48)
    return normalize(common + torch.randn(classes, 48)[labels] + torch.randn(count, 48), dim=1), labels.tolist()


def suspects_of(embeddings, labels, repeats=None):
    samples = [Sample(str(row)) for row in range(len(labels))]
    repeats = np.arange(len(labels)) if repeats is None else repeats
    return [each.row()[:3] for each in find_suspects(samples, [[str(n)] for n in labels], embeddings, repeats)]


def test_changed_labels_come_first_with_the_right_suggestion():
    embeddings, truth = clusters()
    assert suspects_of(embeddings, truth) == []
    labels = [(label + 1) % 4 if row % 11 == 0 else label for row, label in enumerate(truth)]
    assert set(suspects_of(embeddings, labels)) == {(str(row), "label", str(truth[row])) for row in range(0, 200, 11)}


def test_copies_of_a_wrong_photo_do_not_vouch_for_it():
    embeddings, labels = clusters()
    embeddings[:12], labels[:12] = embeddings[0], [1] * 12
    found = suspects_of(embeddings, labels, np.r_[[0] * 12, 12:200])
    assert {name for name, kind, _ in found if kind == "label"} == set(map(str, range(12)))
    assert {(name, first) for name, kind, first in found if kind == "duplicate"} == {
        (str(n), "0") for n in range(1, 12)
    }


def test_strays_are_outliers_even_if_they_are_alike():
    embeddings, labels = clusters()
    embeddings[:3] = normalize(torch.randn(48) + 0.1 * torch.randn(3, 48), dim=1)
    assert sorted(suspects_of(embeddings, labels)) == [(str(row), "outlier", "") for row in range(3)]


def test_labels_that_the_photos_cannot_tell_are_not_doubted():
    assert suspects_of(clusters()[0], np.random.default_rng(0).integers(0, 4, 200)) == []


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_few_photos_have_no_suspects(count):
    assert suspects_of(*clusters(count)) == []


def test_frames_and_mirror_images_are_found_by_their_pixels_and_like_shapes_are_not():
    def square(colour, left):
        image = Image.new("RGB", (96, 96))
        ImageDraw.Draw(image).rectangle((left, 30, left + 30, 60), colour)
        return image

    images = [*map(scene, range(40)), frame(scene(3), 1), frame(scene(3), 3), scene(7).transpose(0), scene(9)]
    images += [square("red", 30), square("blue", 30), square("red", 50), square("red", 30).resize((200, 200))]
    torch.manual_seed(0)
    embeddings = normalize(torch.randn(len(images), 32), dim=1)
    embeddings[[40, 41, 42]], embeddings[44:] = embeddings[[3, 3, 7]], embeddings[44]
    found = originals([Sample("", image) for image in images], embeddings)
    assert found.tolist() == [*range(40), 3, 3, 7, 9, 44, 45, 46, 44]


def test_what_a_fixed_camera_always_shows_is_no_duplicate():
    images = [frame(scene(0), number % 4).point(lambda value, n=number: value + n) for number in range(24)]
    assert originals([Sample("", image) for image in images], torch.ones(24, 4)).tolist() == list(range(24))


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Four frames each of 30 clips, in two tints."""
    folder, rows = tmp_path_factory.mktemp("clips"), []
    for clip, number in np.ndindex(30, 4):
        frame(scene(clip, (120 * (clip % 2), 0, 120 - 120 * (clip % 2))), number).save(folder / f"{clip}-{number}.png")
        rows.append({"image": str(folder / f"{clip}-{number}.png"), "label": ("blue", "red")[clip % 2], "clip": clip})
    return pd.DataFrame(rows)


def test_an_audit_of_labels_alone_lists_suspects(clips, siglip, tmp_path):
    table = clips.assign(label=clips.label.where(clips["clip"] != 4, "red"))
    result = conceptlens.audit(table, tmp_path, model=siglip)
    listed = pd.read_csv(tmp_path / "suspects.csv")
    assert list(listed.columns[:3]) == ["image", "kind", "suggestion"] and list(listed.image) == list(
        result.suspects.image
    )
    wrong = listed[listed.kind == "label"].head(4)
    assert (set(wrong.image), set(wrong.suggestion)) == (set(clips[clips["clip"] == 4].image), {"blue"})
    assert (listed.kind == "duplicate").sum() == 90 and result.findings.empty
    page = (tmp_path / "report.html").read_text()
    assert "red, but looks like blue" in page and clips.image[0] not in page
    with pytest.raises(conceptlens.InputError, match="Only the labels were checked"):
        result.plot()


def test_a_clip_counts_once_in_an_audit_whether_it_is_found_or_named(clips, siglip):
    """Four of 15 clips against none is no evidence, though 16 of 60 photos against none would be."""
    table = clips.assign(
        prediction=clips.label.where(~clips["clip"].isin([0, 2, 4, 6]), "red"), pair=clips["clip"] // 2
    )
    found = conceptlens.audit(table, model=siglip, concepts="sea", export="parquet")
    assert list(pd.read_parquet(found.folder / "photos.parquet").prediction) == list(table.prediction)
    assert found.findings.empty and found.predictions.counted.sum() == 30 and len(found.predictions) == 120
    named = conceptlens.audit(conceptlens.read_data(table, columns={"group": "pair"}), model=siglip, concepts="sea")
    assert named.predictions.counted.sum() == 15 and "120 count as 15" in named.notes[0]


def test_fit_keeps_a_clip_in_one_split_and_review_asks_of_no_test_photo(clips, siglip, tmp_path):
    asked = conceptlens.review(clips, tmp_path / "review", concepts="spot", count=100, model=siglip)
    conceptlens.fit(clips, tmp_path, backbone=siglip, scores="plain", concepts="sky,fire")
    splits = pd.read_csv(tmp_path / "splits.csv").merge(clips)
    assert splits.split.nunique() == 3 and set(splits.groupby("clip").split.nunique()) == {1}
    assert set(asked.photos).isdisjoint(splits[splits.split == "test"].image)
    assert (pd.read_csv(tmp_path / "suspects.csv").kind == "duplicate").sum() == 90
    assert "Photos to check" in (tmp_path / "report.html").read_text()
