import pytest
import torch

from conceptlens import default_labeller, read_data
from conceptlens.celf.lists import listed_vocabulary
from conceptlens.celf.training import extractor, retriever
from conceptlens.celf.training.examples import examples_of
from modeling_celf import CelfRetriever, ConceptRetrievalPipeline
from modeling_common.backbone_loading import load_backbone

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_both_models_train_on_cuda(backbone, shapes, dtype, tmp_path):
    encoder, data = load_backbone(backbone, dtype).to("cuda"), read_data(shapes)
    pairs = [(sample, caption.text) for sample, caption in data.captions()]
    captions = extractor.labelled_captions(pairs, default_labeller(["bird"])([text for _, text in pairs]), ["bird"])
    model, _ = extractor.train_extractor(encoder, captions[:72], captions[72:], ["bird"], extractor.PRESETS["quick"])
    assert [found["concept"] for found in model.extract(["The bird has a red crown."], [[]])[0]] == ["red crown"]

    vocabulary = listed_vocabulary(["red crown", "green crown", "blue crown"])
    examples = examples_of(data, [dict.fromkeys(sample.concepts, 1) for sample in data], vocabulary)
    splits = examples.pick(range(72)), examples.pick(range(72, 96))
    for recipe in (retriever.PRESETS["quick"], retriever.PRESETS["quick"].in_papers_form()):
        model, _ = retriever.train_retriever(encoder, vocabulary, *splits, recipe)
        model.save_pretrained(tmp_path)
        for device, loaded in (("cuda", model), ("cpu", CelfRetriever.from_pretrained(tmp_path))):
            assert ConceptRetrievalPipeline(loaded, device=device)(shapes / "1.png")[0]["concept"] == "green crown"
