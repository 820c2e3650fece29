import csv
from dataclasses import replace
from pathlib import Path

import pytest

import conceptlens
from dataset_scripts.cub import attribute_names, attribute_phrase

pytestmark = pytest.mark.pretrained
PARTS = ("crown", "wing", "belly", "throat", "back")


def test_birds_are_classified_for_reasons_that_people_confirm(model, real_data, tmp_path, at_least):
    """`fit` sees the attributes' names and the captions, and never the attribute labels that judge it."""
    names = {number: attribute_phrase(name) for number, name in attribute_names(real_data / "cub").items()}
    concepts = [name for name in names.values() if name.endswith(PARTS)]
    birds = conceptlens.read_data(real_data / "cub").where(lambda sample: sample.captions)
    species = sorted({sample.labels[0] for sample in birds})[::2]
    birds.samples = [sample for sample in birds if sample.labels[0] in species][::2]
    fitted = conceptlens.fit(birds, tmp_path, backbone=model, stage="classifier", concepts=concepts, photos=False)

    with (real_data / "cub" / "image_attributes.csv").open() as file:
        marked = {Path(row["image"]).name: row["attribute_ids"].split() for row in csv.DictReader(file)}
    test = birds.split("test")
    test.samples = [
        replace(sample, regions={}, concepts=[names[int(number)] for number in marked[Path(sample.name).name]])
        for sample in test.samples[::3]
    ]
    judged = conceptlens.evaluate(test, fitted.classifier, split="all")["classifier"]
    figures = {
        "accuracy": fitted.metrics["classifier"]["test"]["accuracy"],
        "true_reasons": judged["reasons"]["true"],
        "reasons_a_photo": judged["reasons"]["per_photo"],
    }
    at_least(figures, accuracy=0.68, true_reasons=0.65, reasons_a_photo=1.7)
