import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import conceptlens
from conceptlens.localization.words import kind_of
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


def test_cells_get_visual_reasons_from_labels_and_true_words_from_answers(model, real_data, tmp_path, at_least):
    cells = conceptlens.read_data(real_data / "blood_cells" / "photos.csv")
    cells.samples, truth = cells.samples[::3], pd.read_csv(real_data / "blood_cells_truth.csv", index_col="image")
    options = {"backbone": model, "photos": False, "concepts": list(truth)}
    alone = conceptlens.fit(cells, tmp_path, **options).metrics["classifier"]
    assert list(alone["stated"]["per_photo"]) == ["visual"]
    assert not any(about["word"] for about in alone["visual_concepts"].values())

    asked = conceptlens.review(cells, tmp_path / "review", concepts=list(truth), count=30, model=model).photos
    fitted = conceptlens.fit(cells, tmp_path, answers=truth.loc[asked].reset_index(), **options)
    said = conceptlens.predict(cells.split("test"), fitted.classifier).explode("concepts")
    words = said[said.concepts.isin(truth.columns)]
    figures = {
        "accuracy_alone": alone["test"]["accuracy"],
        "accuracy": fitted.metrics["classifier"]["test"]["accuracy"],
        "true_reasons": np.mean([truth.loc[pair] for pair in zip(words.image, words.concepts, strict=True)]),
        "words_a_photo": len(words) / said.image.nunique(),
    }
    at_least(figures, accuracy_alone=0.9, accuracy=0.88, true_reasons=0.8, words_a_photo=2)


def test_a_word_for_a_visual_concept_names_no_kind_of_the_subject(model, real_data, tmp_path):
    birds = conceptlens.read_data(real_data / "cub")
    kinds = "Northern Flicker", "Brewer Blackbird", "Rhinoceros Auklet"
    birds.samples = [
        replace(s, captions=[], concepts=None) for s in birds if s.labels[0] in kinds and s.split == "train"
    ]
    found = conceptlens.fit(birds, tmp_path, backbone=model, photos=False).metrics["classifier"]["visual_concepts"]
    words = {(about["class"], about["word"]) for about in found.values() if about["word"]}
    assert words & {(kinds[0], "spots"), (kinds[0], "polka dots")}
    assert "thing" not in {kind_of(word) for _, word in words}
