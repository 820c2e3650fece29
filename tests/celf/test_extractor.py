import json
import logging
from dataclasses import replace

import pytest
import torch
from transformers import AutoModel

import conceptlens
from conceptlens.celf.labelling.refinement import word_use
from conceptlens.celf.training import extractor
from conceptlens.celf.training.gain import best_possible_gain, gain_over_labeller
from conceptlens.celf.training.tuning import tuning
from conceptlens.cli import main
from conceptlens.english import english_lexicon
from modeling_celf import CelfExtractor, ConceptExtractionPipeline
from modeling_celf.alignment import locate_all
from modeling_celf.modeling_extractor import ScoredCaption
from modeling_celf.windows import word_attention
from modeling_celf.word_graph import PhraseStatistics
from modeling_celf.words import split_words


def test_word_scores_are_transformers_own_attention_summed(backbone):
    model = CelfExtractor.from_backbone(backbone)
    [window] = model.cutter(split_words("red owl"))
    [longer] = model.cutter(split_words("the bird has a blue crown and a green wing"))
    (attention, _), embeddings = word_attention(model.backbone, [window, longer])

    reference = AutoModel.from_pretrained(backbone, attn_implementation="eager")
    ids = model.backbone.tokenize(model.backbone.tokenizer, ["a photo of red owl"], 32)
    received = torch.stack(reference.text_model(ids, output_attentions=True).attentions).sum((0, 1, 2, 3))
    red = 3 + model.backbone.causal_text  # CLIP has a start token
    torch.testing.assert_close(attention.received[3:], torch.stack([received[red], received[red + 1 : red + 4].mean()]))
    torch.testing.assert_close(embeddings[:1], model.backbone.embed_tokens(ids))


def test_saved_updates_equal_pefts_and_the_backbone_is_restored(backbone):
    model = CelfExtractor.from_backbone(backbone, lora_targets=["text.0.q_proj", "text.2.k_proj"])
    windows = model.cutter(split_words("a red crown"))

    def received():
        return word_attention(model.backbone, windows)[0][0].received.detach()

    before = received()
    with tuning(model.backbone, model.updates, full=False):
        for parameter in model.backbone.parameters():
            if parameter.requires_grad:
                parameter.data.normal_(std=0.3)
        with_peft = received()
    assert torch.equal(received(), before)
    assert not torch.allclose(with_peft, before, atol=0.1)
    with model.updates.applied_to(model.backbone):
        torch.testing.assert_close(received(), with_peft, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("caption", "low", "labels", "expected"),
    [
        ("a very long red tail and blue legs", [], [], ["very long red tail", "blue legs"]),
        ("red lovely crown", ["lovely"], [], ["red", "crown"]),
        ("red background crown", [], [], ["red", "crown"]),
        ("it does not have any white stripes", ["not"], [], ["no white stripes"]),
        ("its crown is red", [], [], ["red crown"]),
        ("a nice mood and a red crown", ["nice", "mood"], ["nice mood", "red crown", "unicorn"], ["red crown"]),
        ("a red crown, a tail", [], ["red crown"], ["red crown", "tail"]),
    ],
)
def test_grouping(siglip, caption, low, labels, expected):
    model = CelfExtractor.from_backbone(siglip)
    model.statistics = PhraseStatistics(gaps={"is": [9, 10]})
    words = split_words(caption)
    scored = ScoredCaption(words, [0.2 if word.text in low else 0.9 for word in words])
    assert [found["concept"] for found in model.concepts(scored, labels)] == expected


def test_training_teaches_the_concept_words(fitted):
    pipe = ConceptExtractionPipeline(fitted.extractor, device="cpu")
    caption = "The bird has a Green  crown."
    for labels in (None, []):
        [found] = pipe(caption, pseudo_labels=labels)
        assert (found["concept"], found["spans"]) == ("green crown", [[15, 27]])
    assert pipe(["", "the of a"]) == [[], []]
    together = pipe([caption, "A bird with a red crown and no wing."], batch_size=2)
    assert together[0][0]["score"] == pytest.approx(found["score"], abs=1e-5)
    with pytest.raises(ValueError, match="must be a list"):
        pipe(caption, pseudo_labels="green crown")


def test_the_end_of_a_long_caption_is_read(fitted):
    caption = "The bird has a red crown. " * 30 + "The bird has a blue crown."
    [scored] = fitted.extractor([caption])
    assert all(scored.scores)
    found = {item["concept"]: item["spans"] for item in fitted.extractor.concepts(scored, threshold=0.1)}
    assert found["blue crown"] == [[len(caption) - 11, len(caption) - 1]]


def test_extract_keeps_the_tables_order_and_opens_no_image(fitted, tmp_path):
    table = tmp_path / "captions.csv"
    table.write_text("image,text\na.jpg,a red crown\nb.jpg,\na.jpg,a blue crown\nb.jpg,a red crown\n")
    for model in ([], ["--model", str(fitted.folder)]):
        assert main(["extract", str(table), "--out", str(tmp_path), *model]) == 0
        rows = [json.loads(line) for line in (tmp_path / "concepts.jsonl").read_text().splitlines()]
        assert [row["concepts"] for row in rows] == [["red crown"], [], ["blue crown"], ["red crown"]]
        assert conceptlens.Vocabulary.load(tmp_path / "vocabulary.json").names == ["red crown"]


def test_extract_with_other_labellers(shapes):
    given = conceptlens.extract(shapes, labeller="given")
    assert sorted(given.vocabulary.names) == ["blue crown", "green crown", "red crown"]
    assert conceptlens.extract(shapes, labeller=lambda texts: [["bird"]] * len(texts)).vocabulary.names == ["bird"]
    with pytest.raises(ValueError, match="Unknown labeller"):
        conceptlens.extract(shapes, labeller="defualt")
    with pytest.raises(ValueError, match="one list of phrases for each"):
        conceptlens.extract(shapes, labeller=lambda texts: texts)


def test_words_that_training_never_put_in_a_phrase_stay_out(siglip):
    rows = [(image, split_words("it displays a red hue")) for image in "abcd"]
    model = CelfExtractor.from_backbone(siglip)
    model.lexicon = english_lexicon()
    model.word_use = word_use([(i, words, locate_all(["red"], words)) for i, words in rows], [], 2)
    words = split_words("it gives blue hue")
    assert [found["concept"] for found in model.concepts(ScoredCaption(words, [0.9] * 4), [])] == ["blue"]


@pytest.mark.parametrize(
    ("low", "references", "helps"),
    [
        ("mood", ["red crown"], True),
        ("red", ["red"], False),
        ("", ["red crown"], False),
        ("", None, False),
        ("mood", None, True),
    ],
)
def test_a_gain_over_the_labeller(siglip, low, references, helps):
    model, words = CelfExtractor.from_backbone(siglip), split_words("a red crown, a mood, red")
    model.lexicon = english_lexicon()
    scored = ScoredCaption(words, [0.2 if word.text == low else 0.7 for word in words])
    assert gain_over_labeller(model, [scored], [["red crown", "mood", "red"]], [references])["helps"] is helps


@pytest.mark.parametrize(
    ("ungrounded", "proposed", "references", "helps"),
    [
        ([], ["red crown", "mood"], None, False),
        ([], ["red crown", "mood"], ["red crown"], False),  # nothing would teach it to drop "mood"
        (["mood"], ["red crown", "mood"], ["red crown"], True),
        ([], ["mood"], None, True),  # another labeller has left words
    ],
)
def test_the_best_possible_gain_is_known_before_training(siglip, ungrounded, proposed, references, helps):
    model = CelfExtractor.from_backbone(siglip, ungrounded_phrases=ungrounded)
    model.lexicon = english_lexicon()
    assert best_possible_gain(model, [split_words("a red crown, a mood")], [proposed], [references])["helps"] is helps


@pytest.mark.parametrize(
    ("is_possible", "checks", "said", "shown"),
    [(True, 1, "gains nothing", "gained nothing"), (False, 0, "is not trained", "was not trained")],
)
def test_without_a_gain_fit_says_so_stops_early_and_reads_by_the_labeller(
    shapes, siglip, tmp_path, monkeypatch, caplog, is_possible, checks, said, shown
):
    monkeypatch.setattr(extractor, "best_possible_gain", lambda *_: {"helps": is_possible})
    monkeypatch.setattr(extractor, "gain_over_labeller", lambda *_: {"helps": False})
    monkeypatch.setattr(CelfExtractor, "extract", None)
    quick = extractor.PRESETS["quick"]
    monkeypatch.setitem(
        extractor.PRESETS, "quick", replace(quick, schedule=replace(quick.schedule, stops_if_futile=True))
    )
    with caplog.at_level(logging.INFO, "conceptlens"):
        result = conceptlens.fit(shapes, tmp_path, backbone=siglip, stage="vocabulary")
    assert caplog.text.count("  validation: loss ") == checks and said in caplog.text
    assert shown in (tmp_path / "report.html").read_text()
    assert {"red crown", "beak"} <= set(result.vocabulary.names)
    assert result.extractor.config.training_skipped is not is_possible


def test_an_extractor_that_was_not_trained_never_goes_by_its_scores_alone(siglip):
    model, words = CelfExtractor.from_backbone(siglip, label_threshold=0.0), split_words("Its crown is red.")
    model.lexicon, scored = english_lexicon(), ScoredCaption(words, [0.1] * len(words))
    assert model.concepts(scored, []) == []
    model.config.training_skipped = True
    assert [found["concept"] for found in model.concepts(scored, [])] == ["red crown"]
