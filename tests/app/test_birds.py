"""The exported Space with the default backbone, and a classifier of three bird species."""

import csv
import os
from contextlib import ExitStack
from unittest.mock import patch

import pytest
from playwright.sync_api import expect

import conceptlens
from tests.app.browsing import archive, illegible, upload
from tests.app.conftest import serving

pytestmark = pytest.mark.pretrained
SPECIES = ("Black footed Albatross", "Cardinal", "Red winged Blackbird")


@pytest.fixture(scope="module")
def birds(real_data):
    found = {}
    for sample in conceptlens.read_data(real_data / "cub"):
        found.setdefault(sample.labels[0], []).append(sample.source)
    return found


def save_table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("image", "label", "split"), *rows])
    return path


@pytest.fixture(scope="module")
def server(birds, encoder, tmp_path_factory):
    """Among the photos to audit, those that are labelled as blackbirds show albatrosses, so that class fails."""
    root, named = tmp_path_factory.mktemp("birds"), {name: name.replace(" ", "_") for name in SPECIES}
    training = [(photo, named[name], "train") for name in SPECIES for photo in birds[name][:12]]
    shown = dict(
        zip(SPECIES, (birds[SPECIES[0]][12:20], birds[SPECIES[1]][12:20], birds[SPECIES[0]][20:28]), strict=True)
    )
    test = [(photo, named[name], "test") for name, photos in shown.items() for photo in photos]
    with ExitStack() as stack:
        with patch.dict(os.environ):
            del os.environ["CONCEPTLENS_GUIDE"]
            conceptlens.fit(save_table(root / "train.csv", training), root / "fit")
            options = "--model", root / "fit", "--photos", save_table(root / "photos.csv", training + test)
            space = stack.enter_context(serving(root, *options, "--encoder", encoder))
        space.fitted = root / "fit"
        yield space


def on_a_phone(locator):
    locator.page.set_viewport_size({"width": 390, "height": 800})
    return illegible(locator)


def test_a_known_bird_gets_its_reasons_by_example(visit):
    tab = visit("Classify")
    expect(tab.locator(".predicted")).to_be_visible()
    expect(tab.get_by_text("This region looks like these").first).to_be_visible()
    assert not tab.get_by_role("heading", name="Missing for").count()
    assert not on_a_phone(tab.locator("#classify"))


def test_a_species_that_it_never_saw_and_finds_unfamiliar_gets_no_prediction(visit, server, birds, tmp_path):
    answers = conceptlens.predict(others := birds["Spotted Catbird"][:6], server.fitted)  # not every such photo is told
    tab = visit("Classify")
    upload(tab, tmp_path / "other.png", conceptlens.read_data(others)[answers.unfamiliar.tolist().index(True)].open())
    expect(tab.locator("#classify h2").first).to_have_text("No reliable prediction")
    expect(tab.locator(".predicted")).to_have_count(0)


def test_an_audit_finds_the_failing_class_and_holds_nobody_up(visit):
    (auditing := visit("Audit")).get_by_label("Concepts that you suspect").fill("water, branch")
    auditing.get_by_role("button", name="Audit").click()
    tab = visit("Extract")
    tab.get_by_label("Caption").fill("A mossy stone.")
    tab.get_by_role("button", name="Extract").click()
    expect(tab.locator(".caption").first).to_have_text("A mossy stone.")
    assert not tab.page.locator("#audit iframe").count()

    report = visit("Audit").frame_locator("iframe")
    expect(report.get_by_text("photos judged")).to_be_visible()
    expect(report.locator("h3").first).to_contain_text("Red_winged_Blackbird")
    expect(report.get_by_role("heading", name="What its training data hides")).to_be_visible()
    assert archive(auditing, "The report").read("findings.csv").count(b"Red_winged_Blackbird")
    assert not on_a_phone(report.locator("body"))


def test_fits_report_is_legible_on_a_phone(browser, server):
    with browser.new_page() as page:
        page.goto((server.fitted / "report.html").as_uri())
        assert page.locator(".sum").count() and not on_a_phone(page.locator("body"))
