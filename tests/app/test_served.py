"""One server for all these tests: the exported Space. A browser drives it, and then programs do."""

import csv
import io
import json
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image
from playwright.sync_api import expect

from conceptlens.app.limits import MAX_LOCATED, MAX_REQUEST_BYTES, MAX_TAUGHT_PHOTOS, MAX_UPLOAD_MEGABYTES
from modeling_chili import ChiliModel
from tests import tiny
from tests.app.browsing import (
    MARKUP,
    PATIENCE,
    archive,
    choose,
    contrast,
    downloaded,
    sizes,
    style,
    table,
    upload,
)

pytestmark = pytest.mark.xdist_group("app")


def test_locate_in_a_browser(visit, tmp_path):
    tab = visit("Locate")
    tab.locator("#locate-photos button").nth(1).click()
    expect(tab.locator(".card h3")).to_have_text(["cat", "eye", "nose", "car"])
    expect(tab.locator(".key")).to_be_visible()
    expect(tab.locator(".bar").first).to_be_hidden()
    tab.get_by_text("four parts").first.click()
    expect(tab.locator(".bar:visible > :first-child")).to_have_text(["object", "context", "register", "remainder"])
    tab.get_by_text("Other maps").click()
    tab.get_by_label("Raw and refined").check()
    expect(tab.locator(".card").first.locator("figcaption")).to_have_text(["raw", "refined"])
    tab.get_by_label("Object and context").check()
    expect(tab.locator(".card").first.locator("figcaption")).to_have_text(["object", "context"])
    tab.get_by_label("Sharp", exact=True).check()

    tab.get_by_label("Remove Image").click()
    tab.get_by_role("button", name="Locate").click()
    expect(tab.get_by_role("alert")).to_contain_text("Upload a photo")
    tab.get_by_label("Concepts").fill(f"beak, {MARKUP}")
    tiny.noise(144, 36).save(tmp_path / "wide.png")
    tab.locator("input[type=file]").set_input_files(tmp_path / "wide.png")
    expect(tab.locator(".card h3")).to_have_text(["beak", MARKUP])
    expect(tab.locator(".card img").first).to_have_js_property("naturalHeight", 72)

    tab.get_by_label("Concepts").fill(",".join(map(str, range(MAX_LOCATED + 1))))
    tab.get_by_role("button", name="Locate").click()
    expect(tab.get_by_role("alert")).to_contain_text(f"the limit is {MAX_LOCATED}")
    tab.get_by_label("Concepts").fill("wing")
    tab.get_by_label("Concepts").press("Enter")
    expect(tab.locator(".card h3")).to_have_text(["wing"])


def test_a_visitors_own_photo_waits_for_their_words_and_its_result_can_be_taken_away(visit, tmp_path):
    tab = visit("Locate")
    tab.locator("#locate-photos button").nth(2).click()
    expect(tab.locator(".card h3").first).to_have_text("cup")
    (tmp_path / "notes.txt").write_text("no photo")
    tab.locator("input[type=file]").set_input_files(tmp_path / "notes.txt")
    expect(tab.get_by_role("status")).to_contain_text("“notes.txt” is not a photo")
    upload(tab, tmp_path / "mine.png", tiny.noise(500, 300))
    expect(tab.get_by_role("alert")).to_contain_text("Type some concepts")

    tab.get_by_label("Concepts").fill("no dog; =cat, couch and elephant")
    tab.get_by_role("button", name="Locate").click()
    expect(tab.locator(".card h3")).to_have_text(["no dog", "=cat", "couch", "elephant"])
    expect(tab.get_by_text("Read as 4 concepts")).to_be_visible()
    found = json.loads(downloaded(tab, "JSON"))["concepts"]
    assert [(row["concept"].lstrip("'"), float(row["score"])) for row in table(tab)] == [
        (each["concept"], each["score"]) for each in found
    ]
    assert table(tab)[1]["concept"] == "'=cat"
    zipped, drawn = archive(tab, "Heatmaps and masks"), sum(each["verdict"] != "absent" for each in found)
    assert sizes(zipped, "masks/") == sizes(zipped, "heatmaps/") == [(500, 300)] * drawn != []

    tab.get_by_label("Concepts").fill("dog")
    expect(tab.get_by_role("status")).to_contain_text("Out of date")
    expect(tab.locator(".downloads")).to_be_hidden()
    tab.get_by_label("Concepts").press("Enter")
    expect(tab.locator(".card h3")).to_have_text(["dog"])
    expect(tab.get_by_role("status")).to_have_count(0)


def test_inputs_and_the_tab_outlast_a_lost_connection(visit, tmp_path):
    tab = visit("Locate")
    upload(tab, tmp_path / "kept.png", tiny.noise(200, 100))
    expect(tab.locator(".photo img")).to_have_attribute("src", re.compile("kept.png"))
    tab.get_by_label("Concepts").fill("my own words")
    # A click would join a request that is under way, whose open stream outlasts going offline.
    expect(visit("Extract").locator(".caption").first).to_be_visible()
    tab.get_by_label("Caption").fill("It has a red crown.")
    page = tab.page
    with page.expect_event("load"):
        page.context.set_offline(True)
        try:
            tab.get_by_role("button", name="Extract").click()
            expect(page.get_by_text("Attempting reconnection").first).to_be_visible()
        finally:
            page.context.set_offline(False)
    expect(page.get_by_role("tab", name="Extract")).to_have_attribute("aria-selected", "true")
    expect(tab.locator(".caption").first).to_have_text("It has a red crown.")
    tab.get_by_role("button", name="A bird").click()
    expect(visit("Locate").locator(".card h3")).to_have_text(["my own words"])
    expect(tab.locator(".card img").first).to_have_js_property("naturalHeight", 144)


def test_on_a_phone_the_result_is_in_view_after_a_tap(visit):
    tab = visit("Locate")
    tab.page.set_viewport_size({"width": 390, "height": 640})
    tab.locator("#locate-photos button").nth(3).click()
    expect(tab.locator(".card h3").first).to_have_text("motorcycle")
    expect(tab.locator(".card img").first).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("dark", [False, True])
def test_the_selected_tab_is_legible(browser, server, dark):
    page = browser.new_page(color_scheme="dark" if dark else "light")
    page.goto(server.url)
    page.locator("#locate .card").first.wait_for(timeout=PATIENCE)
    ratio = contrast(
        style(page.locator("[role=tab][aria-selected=true]"), "color"), style(page.locator("body"), "backgroundColor")
    )
    page.close()
    assert (ratio if dark else 1 / ratio) >= 4.5


def test_teaching_by_clicks_gives_a_model_that_no_other_visitor_sees(visit, browser, server, siglip, tmp_path):
    tab, paths = visit("Teach"), [tmp_path / f"{number}.png" for number in range(3)]
    for number, path in enumerate(paths):
        tiny.noise(200, 100, seed=number).save(path)
    tab.locator("input[type=file]").first.set_input_files(paths)
    tab.get_by_label("The part that you click").fill("<b>beak")
    photos, dots = tab.locator("#marks img"), tab.locator(".dot")
    for count, number in enumerate((0, 1, 2), 1):
        box = photos.nth(number).bounding_box()
        photos.nth(number).click(position={"x": box["width"] / 4, "y": box["height"] / 2})
        expect(dots).to_have_count(count)
        if count == 1:
            tab.get_by_role("button", name="Teach").click()
            expect(tab.get_by_role("alert")).to_contain_text("at least two photos")
    dots.last.click()
    expect(dots).to_have_count(2)
    tab.get_by_role("button", name="Teach").click()
    expect(tab.locator("#teach h2")).to_have_text("<b>beak")
    expect(tab.locator("#teach h3")).to_have_text(["2.png", "0.png", "1.png"])

    (zipped := archive(tab, "The model")).extractall(tmp_path)
    clicks = list(csv.reader((tmp_path / "clicks.csv").read_text().splitlines()))[1:]
    assert [float(cell) for row in clicks for cell in row[2:]] == pytest.approx([50] * 4, abs=1.5)
    assert not any(str(siglip).encode() in zipped.read(name) or "backbone/" in name for name in zipped.namelist())
    model = ChiliModel.from_pretrained(tmp_path / "taught", backbone=siglip)
    chance = model(**model.processor(images=paths[2]), concepts=["<b>beak"]).probability.item()
    assert float(table(tab)[0]["probability"]) == pytest.approx(chance, abs=1e-4)

    with browser.new_page() as other:
        other.goto(server.url)
        other.get_by_role("tab", name="Teach").click(timeout=PATIENCE)
        expect(other.locator("#marks")).to_contain_text("Upload a few photos")


def test_search_and_audit_show_the_named_photos_and_no_path(visit, server, siglip):
    tab = visit("Search")
    expect(tab.get_by_role("alert")).to_contain_text("Type what to look for")  # or it may come after the next answer
    tab.get_by_label("Query").fill("water AND (boat")
    tab.get_by_role("button", name="Search").click()
    expect(tab.get_by_role("alert")).to_contain_text("a bracket is not closed")
    tab.get_by_label("Query").fill("water and not boat")
    tab.get_by_label("Query").press("Enter")
    expect(tab.locator(".summary")).to_contain_text(re.compile(r"water AND NOT boat is likely in \d+ of 20 photos"))
    assert {row["image"] for row in table(tab)} == {f"{number}.png" for number in range(20)}

    tab = visit("Audit")
    tab.get_by_label("Concepts that you suspect").fill("water, boat")
    tab.get_by_role("button", name="Audit").click()
    expect((report := tab.frame_locator("iframe")).get_by_text("20 photos judged · 2 concepts")).to_be_visible()
    report.get_by_role("link", name="how to read this").click()
    expect(report.get_by_role("heading", name="How to read")).to_be_in_viewport()
    page = archive(tab, "The report").read("report.html").decode()
    assert "right on <b>50%" in page and str(server.space.parent) not in page and str(siglip) not in page


def test_why_in_a_browser(visit):
    tab = visit("Why")
    tab.get_by_label("Class to explain").fill("<i>jay</i>")
    tab.locator("#why-photos button").first.click()
    expect(tab.locator(".summary")).to_contain_text("<i>jay</i>", timeout=60_000)
    expect(tab.get_by_alt_text("What speaks for and against <i>jay</i>")).to_be_visible()
    tab.get_by_label("Class to explain").fill("wren")
    tab.get_by_role("button", name="Explain").click()
    expect(tab.get_by_text("The classifier has no class 'wren'")).to_be_visible()


def test_review_gives_a_table_of_answers(visit, tmp_path):
    tab = visit("Review")
    tab.get_by_label("Concepts to ask of").fill("rust, <b>dent</b>")
    tab.get_by_role("button", name="Pick photos").click()
    sheet = tab.frame_locator("iframe")
    expect(sheet.get_by_role("button", name="<b>dent</b>")).to_be_visible()
    sheet.get_by_alt_text("Photo 2", exact=True).click()
    with tab.page.expect_download() as download:
        sheet.get_by_role("button", name="Download").click()
    rows = list(csv.DictReader(io.StringIO(download.value.path().read_text())))
    assert [row["rust"] for row in rows[:3]] == ["0", "1", "0"] and {row["<b>dent</b>"] for row in rows} == {""}
    assert {row["image"] for row in rows} < {f"{number}.png" for number in range(20)}


def test_extract_in_a_browser(visit):
    tab = visit("Extract")
    expect(tab.locator(".caption").first).to_contain_text("This small bird")
    tab.get_by_label("Caption").fill(caption := f"It has a blue wing. {MARKUP}")
    tab.get_by_role("button", name="Extract").click()
    expect(tab.locator(".caption")).to_have_text([caption, caption])
    expect(tab.locator("mark").first).to_have_text("blue wing")
    expect(tab.locator(".chip").first).to_contain_text("blue wing")
    assert table(tab)[0]["concept"] == "blue wing"


def test_what_is_typed_while_a_tab_opens_stays(browser, server):
    held_back = """() => {
      const restored = lens.restored;
      lens.restored = (name, values) => {
        const result = restored(name, values);
        return name === "extract" ? new Promise((resolve) => { window.release = () => resolve(result); }) : result;
      };
    }"""
    with browser.new_page() as page:
        page.set_default_timeout(PATIENCE)
        page.goto(server.url)
        page.locator("#locate .card").first.wait_for()
        page.evaluate(held_back)
        page.get_by_role("tab", name="Extract").click()
        page.wait_for_function("'release' in window")
        (tab := page.get_by_role("tabpanel")).get_by_label("Caption").fill("It has a blue wing.")
        page.evaluate("release()")
        assert tab.locator(".caption").first.inner_text() == "It has a blue wing."
        assert tab.get_by_label("Caption").input_value() == "It has a blue wing."


def test_classify_and_intervene_in_a_browser(visit):
    tab = visit("Classify")
    expect(tab.locator(".expected")).to_contain_text("such as the examples below. It answers with finch, <i>jay</i>.")
    expect(tab.locator("#classify-photos button")).to_have_count(4)
    predicted = tab.locator(".predicted")
    expect(predicted).to_have_text("finch")
    expect(tab.locator(".found .bar")).to_have_count(3)
    expect(tab.locator(".found")).to_contain_text("<b>beak</b>")
    present = tab.get_by_role("group", name="Treat blue wing as").get_by_role("button", name="present")
    present.scroll_into_view_if_needed()
    place = present.bounding_box()
    present.click()
    expect(predicted).to_have_text("<i>jay</i>")
    expect(present).to_have_attribute("aria-pressed", "true")
    expect(present).to_be_focused()
    assert present.bounding_box() == pytest.approx(place, abs=1)
    expect(tab.get_by_role("heading", name="Why not finch?")).to_be_visible()
    tab.page.keyboard.press("Enter")
    expect(predicted).to_have_text("finch")
    for setting, shown in (("ignored", "ignored"), ("absent", "marked absent")):
        tab.get_by_role("group", name="Treat red crown as").get_by_role("button", name=setting).click()
        expect(tab.locator(".card.faded .verdict").first).to_have_text(shown)
    tab.get_by_role("button", name="Undo all").click()
    expect(tab.locator(".card.faded")).to_have_count(0)
    *terms, total = (float(text) for text in tab.locator(".sum .bar > :last-child").all_inner_texts())
    assert len(terms) == 5 and sum(terms) == pytest.approx(total, abs=0.03)
    tab.get_by_role("button", name="<i>jay</i>").click()
    expect(tab.get_by_role("heading", name="Why not <i>jay</i>?")).to_be_visible()
    tab.get_by_role("button", name="finch").click()
    expect(tab.get_by_role("heading", name="Reasons for finch")).to_be_visible()
    assert {row["concept"] for row in table(tab)} == {"red crown", "blue wing", "<b>beak</b>"}

    tab.get_by_text("Intervene on any concept").click()
    choose(tab, "Class to explain", "<i>jay</i>")
    expect(tab.get_by_role("heading", name="Reasons for <i>jay</i>")).to_be_visible()
    choose(tab, "Treat as absent", "red crown")
    expect(predicted).to_have_text("<i>jay</i>")
    tab.page.keyboard.press("Escape")
    tab.locator("#classify-photos button").nth(2).click()  # another photo starts afresh
    expect(predicted).to_have_text("finch")
    expect(tab.get_by_role("heading", name="Reasons for finch")).to_be_visible()


def test_cmnist_in_a_browser(visit):
    tab = visit("C-MNIST")
    expect(tab.locator(".chip").first).to_have_text("red")
    tab.get_by_role("button", name="Wooden arrow").click()
    expect(tab.locator(".caption")).to_contain_text("arrow")
    choose(tab, "Colour", "green")
    expect(tab.locator(".chip").first).to_have_text("green")
    picture = tab.get_by_alt_text("The generated image")
    before = picture.get_attribute("src")
    tab.get_by_role("button", name="Draw another").click()
    expect(picture).not_to_have_attribute("src", before)
    tab.get_by_label("Seed").fill("1000000")
    tab.get_by_role("button", name="Draw another").click()
    expect(picture).to_have_attribute("src", before)
    assert Image.open(io.BytesIO(downloaded(tab, "mask.png"))).size == (256, 256)


def test_scs_in_a_browser(visit):
    tab = visit("SCS")
    expect(tab.locator(".figures")).to_be_visible()
    tab.get_by_label("Predicted concepts").fill(f"{MARKUP}, red")
    tab.get_by_label("Reference concepts").fill(f"{MARKUP}, blue, wing, beak")
    tab.get_by_role("spinbutton").fill("1")
    tab.get_by_role("button", name="Score").click()
    expect(tab.locator(".figures strong")).to_have_text(["0.50", "0.25", "0.33"])
    expect(tab.locator("#scs td")).to_have_text([MARKUP, MARKUP, "1.000"])
    tab.get_by_label("Predicted concepts").fill("red, red, red, blue")
    tab.get_by_label("Reference concepts").fill("blue, green")
    tab.get_by_role("button", name="Score").click()
    expect(tab.locator(".figures strong")).to_have_text(["0.25", "0.50", "0.33"])
    assert json.loads(downloaded(tab, "JSON"))["precision"] == 0.25


def teach_with(tab, paths):
    if (clear := tab.get_by_role("button", name="Start again")).count():
        clear.click()
    if (remove := tab.get_by_role("button", name="Clear")).count():
        remove.click()
    tab.locator("input[type=file]").first.set_input_files(paths)
    return tab.locator("#marks img"), tab.locator(".dot")


def saved(folder, count):
    paths = [folder / f"{number}.png" for number in range(count)]
    for number, path in enumerate(paths):
        tiny.noise(200, 100, seed=50 + number).save(path)
    return paths


def test_parts_outlast_a_reload_and_can_be_renamed_removed_and_cleared(visit, tmp_path):
    photos, dots = teach_with(tab := visit("Teach"), saved(tmp_path, 3))
    (part := tab.get_by_label("The part that you click")).fill("crest")
    photos.nth(0).dblclick(position={"x": 30, "y": 30})
    expect(dots).to_have_count(1)
    tab.page.reload()
    expect(part).to_have_value("crest")
    for number in (1, 2):
        photos.nth(number).click()
        expect(dots).to_have_count(number + 1)
    dots.first.dblclick()
    expect(dots).to_have_count(2)
    tab.get_by_label("Rename crest").fill("red crest")
    tab.page.keyboard.press("Enter")
    for number, dot in enumerate(dots.all(), 1):
        expect(dot).to_have_accessible_name(f"Remove the mark of red crest in {number}.png")
    expect(part).to_have_value("red crest")
    expect(dots).to_have_count(2)
    tab.get_by_role("button", name="Start again").click()
    expect(dots).to_have_count(0)
    expect(photos).to_have_count(3)


def test_teaching_by_keyboard_goes_on_beside_a_broken_and_an_expired_photo(visit, server, tmp_path):
    (broken := tmp_path / "broken.png").write_text("no photo")
    photos, dots = teach_with(tab := visit("Teach"), [*saved(tmp_path, 2), broken])
    expect(tab.get_by_role("alert").first).to_contain_text("broken.png is left out. This file is not a whole photo")
    tiny.noise(seed=99).save(gone := tmp_path / "gone.png")
    teach_with(tab, [*saved(tmp_path, 2), gone])
    expect(photos).to_have_count(3)
    next(server.uploads.glob("*/gone.png")).unlink()
    tab.get_by_label("The part that you click").fill("it's; rm")
    for number in range(2):
        tab.get_by_role("button", name=f"Mark a part in {number}.png").focus()
        for key in ("Shift+ArrowLeft", "ArrowDown", "Enter"):
            tab.page.keyboard.press(key)
        expect(dots).to_have_count(number + 1)
    expect(dots.last).to_have_attribute("style", "left:40.0%;top:52.0%")
    expect(tab.locator("#marks").get_by_role("alert")).to_contain_text("gone.png is left out. This photo is no longer")
    tab.get_by_role("button", name="Teach").press("Enter")
    expect(tab.locator("#teach h3")).to_have_text(["0.png", "1.png"])
    command = shlex.split(tab.locator("#teach code").first.inner_text())
    assert command[-4:] == ["--concepts", "it's; rm", "--out", "report"]


def test_a_late_answer_is_marked_as_out_of_date_and_the_archive_holds_what_is_shown(visit):
    tab = visit("Locate")
    tab.locator("#locate-photos button").nth(1).click()
    expect(tab.locator(".card h3").first).to_have_text("cat")
    tab.get_by_label("Concepts").fill("no dog, hat")
    tab.get_by_label("Concepts").press("Enter")
    expect(tab.locator(".card h3")).to_have_text(["no dog", "hat"])
    # As when the visitor has asked about another photo, and the earlier answer arrives only now.
    newer = [{"path": "/uploads/0123/newer.png"}, "no dog, hat", "Sharp"]
    tab.page.evaluate("(values) => { lens.asked('locate', values); lens.answered('locate', values); }", newer)
    expect(tab.get_by_role("status")).to_contain_text("Out of date")

    if not tab.get_by_label("Raw and refined").is_visible():
        tab.get_by_text("Other maps").click()
    tab.get_by_label("Raw and refined").check()
    expect(tab.locator(".card").first.locator("figcaption")).to_have_text(["raw", "refined"])
    zipped = archive(tab, "Heatmaps and masks")
    assert {name.split("/")[0] for name in zipped.namelist()} == {"raw", "refined", "verdicts.csv"}
    verdicts = list(csv.DictReader(io.StringIO(zipped.read("verdicts.csv").decode())))
    assert verdicts == table(tab) and [row["concept"] for row in verdicts] == ["no dog", "hat"]


def test_search_goes_on_page_by_page_and_enlarges_a_photo(visit):
    tab = visit("Search")
    tab.get_by_label("Query").fill("water AND NOT water")
    tab.get_by_label("Query").press("Enter")
    expect(tab.locator(".summary")).to_contain_text("water AND NOT water")
    expect(tab.locator(".pages")).to_contain_text("Photos 1 to 4 of 20")
    ranked = [row["image"] for row in table(tab)]
    tab.get_by_role("button", name="Next").press("Enter")
    expect(tab.locator(".card > p")).to_have_text(ranked[4:])
    (thumbnail := tab.get_by_role("button", name=f"Enlarge {ranked[4]}", exact=True)).press("Enter")
    assert tab.page.get_by_role("dialog").locator("img").bounding_box()["width"] > 3 * thumbnail.bounding_box()["width"]
    tab.page.keyboard.press("Escape")
    expect(thumbnail).to_be_focused()
    tab.get_by_label("Query").fill("boat AND NOT boat")
    tab.get_by_label("Query").press("Enter")
    expect(tab.locator(".pages")).to_contain_text("Photos 1 to 4 of 20")


@pytest.mark.parametrize(("theme", "system"), [("dark", "light"), ("light", "dark")])
def test_the_audits_report_follows_the_apps_theme(browser, server, theme, system):
    with browser.new_page(color_scheme=system) as page:
        page.set_default_timeout(PATIENCE)
        page.goto(f"{server.url}?__theme={theme}")
        page.get_by_role("tab", name="Audit").click()
        page.get_by_label("Concepts that you suspect").fill("water, boat")
        page.get_by_role("button", name="Audit").click()
        (report := page.frame_locator("#audit iframe")).get_by_text("20 photos judged").wait_for()
        picture = Image.open(io.BytesIO(report.locator("h1").screenshot())).convert("L")
    darkest, lightest = picture.getextrema()
    assert lightest - darkest > 150


def test_every_button_has_a_name(visit):
    for name in ("Locate", "Teach", "Classify", "Why", "Search", "Audit", "Review", "Extract", "C-MNIST", "SCS"):
        page = visit(name).page
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            expect(page.get_by_role("button", name=re.compile(r"^\W*$"))).to_have_count(0, timeout=5000)


def test_twenty_visitors_at_once_each_get_their_own_answer(server, siglip, tmp_path):
    model, together = ChiliModel.from_backbone(siglip), threading.Barrier(20, timeout=300)

    def visitor(number):
        (photo := tmp_path / str(number) / "photo.png").parent.mkdir()  # one name, twenty contents
        tiny.noise(seed=number).save(photo)
        client = Client(server.url, verbose=False, analytics_enabled=False)
        together.wait()
        concepts = ["beak", f"wing {number}"]
        _, result = client.predict(handle_file(photo), ", ".join(concepts), api_name="/locate")
        client.close()
        return photo, concepts, result["concepts"]

    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(visitor, range(20)))
    for photo, concepts, found in answers:
        expected = model(**model.processor(images=photo, concepts=concepts))
        assert [concept["concept"] for concept in found] == concepts
        assert [concept["score"] for concept in found] == pytest.approx(expected.score[0].tolist(), abs=1e-5)
    assert len({found[0]["score"] for _, _, found in answers}) == 20


def ask(server, route, body=None, **headers):
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    try:
        with urlopen(Request(server.url + route, data, {"Content-Type": "application/json", **headers})) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as refusal:
        return refusal.code, refusal.read().decode()


@pytest.fixture
def other_site():
    """A server of our own, which counts its visits."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.visits += 1
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as site:
        site.visits, site.url = 0, f"http://127.0.0.1:{site.server_port}/photo.png"
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield site
        site.shutdown()


def test_no_input_makes_the_server_read_its_files_or_fetch_a_url(server, other_site):
    tiny.noise().save(photo := server.space / "private.png")
    (notes := server.space / "notes.txt").write_text("confidential")
    endpoints = json.loads(ask(server, "gradio_api/info")[1])["named_endpoints"]
    assert set(endpoints) == {
        "/locate",
        "/teach",
        "/classify",
        "/why",
        "/search",
        "/audit",
        "/review",
        "/extract",
        "/cmnist",
        "/scs",
    }
    for path in (str(photo), photo.name, f"{server.uploads}/../space/{photo.name}", other_site.url):
        for value in ({"path": path}, {"path": path, "meta": {"_type": "gradio.FileData"}}):
            for name, endpoint in endpoints.items():
                for place in range(count := len(endpoint["parameters"])):
                    data = [value if index == place else None for index in range(count)]
                    status, reply = ask(server, f"gradio_api/call{name}", {"data": data})
                    assert (status, "was not uploaded" in reply) == (400, True)
    for route in ("file=", "file/", "proxy="):
        assert "fetches no URL" in ask(server, f"gradio_api/{route}{other_site.url}")[1]
    assert ask(server, f"gradio_api/file={notes}")[0] == 403

    client = Client(server.url, verbose=False, analytics_enabled=False)
    for name in (str(photo), other_site.url):
        with pytest.raises(AppError):
            client.predict(name, "beak", api_name="/locate")
    assert "Upload a photo" in client.predict({"url": other_site.url}, "beak", api_name="/locate")[1]["error"]
    for text in (str(notes), other_site.url):
        _, result = client.predict(handle_file(photo), text, api_name="/locate")
        assert [concept["concept"] for concept in result["concepts"]] == [text]
    client.close()
    assert other_site.visits == 0


def test_the_server_is_local_quiet_and_limited(server):
    config = json.loads(ask(server, "config")[1])
    assert server.url.startswith("http://127.0.0.1:")
    assert (config["analytics_enabled"], config["enable_queue"]) == (False, True)
    assert config["max_file_size"] == MAX_UPLOAD_MEGABYTES * 2**20
    too_large = {"Content-Length": str((MAX_TAUGHT_PHOTOS + 1) * config["max_file_size"])}
    assert f"{MAX_UPLOAD_MEGABYTES} MB" in ask(server, "gradio_api/upload", b"", **too_large)[1]
    assert "more than" in ask(server, "gradio_api/call/extract", {"data": ["a" * MAX_REQUEST_BYTES]})[1]
    assert "join the queue" in ask(server, "gradio_api/run/extract", {"data": ["A bird."]})[1]
    assert "does not use that route" in ask(server, "gradio_api/process_recording", {})[1]
    assert {"pytest", "playwright", "umap"} <= server.hidden
