import csv
import json

import numpy as np
import pytest
import torch

import conceptlens
from conceptlens.celf.training.concept_graph import ConceptGraph
from conceptlens.celf.training.thresholds import checked_thresholds
from conceptlens.celf.vocabulary import Entry, Vocabulary
from conceptlens.cli import main
from conceptlens.encoding import Encoder
from conceptlens.measures.detection import detection_figures, fit_thresholds
from conceptlens.models.fast import _candidates, running_in
from modeling_celf import CelfRetrieverConfig, ConceptExtractionPipeline, ConceptRetrievalPipeline
from modeling_celf.modeling_retriever import RetrievalHead
from modeling_common.backbone_loading import load_backbone

ROUND_TRIP = """
import json, sys
from transformers import AutoModel, pipeline

def results(task, folder, item):
    AutoModel.from_pretrained(folder, trust_remote_code=True).save_pretrained(task, self_contained=True)
    return [pipeline(task, model=source, trust_remote_code=True)(item) for source in (folder, task)]

extracted = results("concept-extraction", sys.argv[1] + "/extractor", "Its crown is red.")
print(json.dumps([extracted, results("concept-retrieval", sys.argv[1] + "/retriever", sys.argv[2])]))
"""


def test_head_equals_cross_attention_averaged_over_each_concepts_tokens():
    torch.manual_seed(0)
    config = CelfRetrieverConfig(token_counts=[1, 3], embedding_size=8, grid=2, attention_width=8, attention_heads=2)
    head = RetrievalHead(config)
    embeddings, patches = torch.randn(2, 8), torch.randn(2, 4, 8)
    for tensor in (head.concept_tokens, head.concept_embeddings, head.places.data):
        tensor.normal_()
    torch.testing.assert_close(head(embeddings, patches)[0], embeddings @ head.concept_embeddings.T)

    head.weight.data.normal_()
    keys, values = (
        part.view(2, 4, 2, 4).transpose(1, 2) for part in (head.key_value(patches) + head.places).chunk(2, -1)
    )
    queries = head.query(head.concept_tokens[1:]).view(1, 3, 2, 4).transpose(1, 2).expand(2, -1, -1, -1)
    tokens = torch.nn.functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
    expected = head.norm(tokens.mean(1)) @ head.weight[1] + embeddings @ head.concept_embeddings[1]
    torch.testing.assert_close(head(embeddings, patches)[0][:, 1], expected)


def test_a_concept_sees_only_its_neighbours_in_the_graph(backbone):
    encoder = load_backbone(backbone)
    vocabulary = Vocabulary([Entry("red", parent="red"), Entry("blue", parent="red"), Entry("wing"), Entry("beak")])
    graph = ConceptGraph(encoder, vocabulary, [[0]] * 9)

    def last_concepts_token(concepts):
        ids, lengths = encoder.frame([[graph.tokens[concept][0] for concept in concepts]])
        tokens, _ = encoder.read_text(ids, lengths, graph.seeing_mask(concepts, ids.shape[1])[None])
        return tokens[0, len(encoder.special_tokens[0]) + 1]

    torch.testing.assert_close(last_concepts_token([2, 1]), last_concepts_token([3, 1]))
    assert not torch.allclose(last_concepts_token([0, 1]), last_concepts_token([3, 1]), atol=1e-3)
    assert not torch.allclose(*graph.embed([[2, 1], [3, 1]]), atol=1e-4)
    assert ConceptGraph(encoder, vocabulary, [[2, 3]] * 4 + [[0]] * 4).linked(3, 2)

    many = ConceptGraph(encoder, Vocabulary(Entry(f"c{index}") for index in range(40)), [])
    assert (
        encoder.text_capacity - 3
        < sum(len(many.tokens[c]) for c in many.fitting(range(40), "a"))
        <= encoder.text_capacity
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
@torch.no_grad()
def test_the_retrievers_prompts_are_not_encoded_again(backbone, dtype, monkeypatch):
    if dtype not in (torch.float32, *_candidates(torch.device("cpu"))):
        pytest.skip("needs OpenVINO")
    loaded, names = running_in(load_backbone(backbone), dtype), ["red", "long wing"]
    encoder, prompts = Encoder(loaded), [f"a photo of a {name}" for name in names]
    expected = loaded.embed_tokens(loaded.tokenize(loaded.tokenizer, prompts, loaded.window))
    ConceptGraph(loaded, Vocabulary(map(Entry, names)), []).prompts([0, 1], "a photo of a {}", encoder.read_text)
    monkeypatch.setattr(loaded, "embed_tokens", None)
    torch.testing.assert_close(torch.cat([encoder.texts([prompt]) for prompt in prompts]), expected)


def test_thresholds_and_figures_survive_concepts_without_positives():
    scores = np.tile(np.arange(20.0)[:, None], 3)
    truth = np.stack([scores[:, 0] >= 12, scores[:, 0] == 3, scores[:, 0] < 0], 1)
    thresholds = fit_thresholds(truth, scores, np.array([0.4, 0.5, 0]))
    assert thresholds.tolist() == [11.5, 9.5, 0]
    figures = detection_figures("abc", truth, scores, scores >= thresholds, matched=[True, False, True])
    assert (figures["auc"], figures["f1"], figures["not_judged"]) == (0.75, (1 + 0.05) / 2, ["c"])


def test_a_common_concept_that_the_scores_cannot_tell_is_never_present():
    draw, rows = np.random.default_rng(0), np.arange(400)
    there, held_out = rows % 5 < 2, rows >= 200
    truth = np.stack([there, there & (rows % 3 > 0), there, rows < 3, rows < 0], 1)
    strengths = np.array([0, 20, 0.6, 20, 0])
    scores = draw.normal(size=truth.shape) + strengths * np.where([1, 1, 1, 0, 0], there[:, None], truth)
    blind, often_unsaid, dim, rare, _ = (scores >= checked_thresholds(truth, scores, held_out)).T
    assert (scores >= fit_thresholds(truth, scores, truth.mean(0)))[:, 0].mean() > 0.9
    assert not blind.any()
    assert often_unsaid[there].mean() > 0.95
    assert not often_unsaid[~there].any()
    assert 0 < dim.mean() < 0.8
    assert rare.tolist() == truth[:, 3].tolist()


def test_the_retriever_learns_what_a_random_backbone_cannot_name(fitted, shapes):
    figures = conceptlens.evaluate(shapes, fitted.folder)
    assert figures["retriever"]["auc"] > 0.95
    assert figures["extractor"]["scs"]["recall"] == 1
    assert fitted.metrics["retriever"]["test"]["auc"] > fitted.metrics["retriever"]["zero_shot_auc"]
    assert "wing" in fitted.metrics["retriever"]["concepts_without_examples"]
    json.dumps(fitted.metrics, allow_nan=False)


def test_pipeline_and_predict_agree(fitted, shapes, tmp_path):
    results = ConceptRetrievalPipeline(fitted.retriever, device="cpu")(shapes / "1.png", heatmaps=True)
    assert sorted(result["concept"] for result in results) == sorted(fitted.vocabulary.names)
    assert [r["score"] for r in results] == sorted((r["score"] for r in results), reverse=True)
    assert [r["concept"] for r in results if r["present"] and "crown" in r["concept"]] == ["green crown"]
    assert results[0]["heatmap"].shape == (64, 64)

    out = tmp_path / "answers.csv"
    assert main(["predict", str(shapes), "--model", str(fitted.folder / "retriever"), "--out", str(out)]) == 0
    row = list(csv.DictReader(out.read_text().splitlines()))[1]
    assert (row["image"], row["label"]) == ("1.png", results[0]["concept"])
    assert float(row["score"]) == pytest.approx(results[0]["score"], abs=1e-3)
    with pytest.raises(ValueError, match="Name the classifier/ or retriever/ folder"):
        conceptlens.predict(shapes, fitted.folder / "extractor")


def test_both_models_open_without_our_packages(fitted, shapes, stranger):
    extracted, retrieved = json.loads(stranger(ROUND_TRIP, fitted.folder, shapes / "0.png"))
    ours = ConceptExtractionPipeline(fitted.extractor, device="cpu")("Its crown is red.")
    assert ours[0]["concept"] == "red crown"
    for theirs in extracted:
        assert theirs == [{**item, "score": pytest.approx(item["score"], abs=1e-3)} for item in ours]
    ours = ConceptRetrievalPipeline(fitted.retriever, device="cpu")(shapes / "0.png")
    for theirs in retrieved:
        assert theirs == [{**item, "score": pytest.approx(item["score"], abs=1e-3)} for item in ours]
