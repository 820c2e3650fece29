"""Driving the served app in a browser."""

import csv
import io
import re
import zipfile

from PIL import Image

MARKUP = "<img src=x onerror=alert(1)> ${1+1} {{value}}"
PATIENCE = 120_000


def choose(tab, label, option):
    tab.get_by_label(label, exact=True).click()
    tab.page.get_by_role("option", name=option, exact=True).click()


def downloaded(tab, name):
    with tab.page.expect_download() as download:
        tab.locator(".downloads").get_by_text(name, exact=True).click()
    return download.value.path().read_bytes()


def table(tab):
    return list(csv.DictReader(io.StringIO(downloaded(tab, "CSV").decode())))


def archive(tab, name):
    return zipfile.ZipFile(io.BytesIO(downloaded(tab, name)))


def sizes(zipped, folder):
    return [Image.open(zipped.open(name)).size for name in zipped.namelist() if folder in name and ".png" in name]


def upload(tab, path, image):
    image.save(path)
    with tab.page.expect_file_chooser() as chooser:
        tab.get_by_label("Upload file").click()
    chooser.value.set_files(path)


def contrast(first, second):
    """WCAG's, of two computed colours."""
    lights = []
    for colour in (first, second):
        linear = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour)[:3]]
        lights.append(0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05)
    return lights[0] / lights[1]


def style(locator, name):
    return locator.evaluate("(element, name) => getComputedStyle(element)[name]", name)


_FAULTS = """(root) => {
  const faults = [], walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range();
  for (let text; (text = walker.nextNode());) {
    const parent = text.parentElement;
    if (!text.data.trim() || !parent.checkVisibility()) continue;
    if (parseFloat(getComputedStyle(parent).fontSize) < 12) faults.push(`small: ${text.data}`);
    if (getComputedStyle(parent).textOverflow === "ellipsis") faults.push(`cut: ${text.data}`);
    for (const word of text.data.matchAll(/[A-Za-z]{2,16}/g)) {
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) faults.push(`broken: ${word[0]}`);
    }
  }
  return faults;
}"""


def illegible(locator):
    """Its texts that are under 12 pixels, cut short, or broken within a word."""
    return locator.evaluate(_FAULTS)
