import pytest
import torch
import transformers
from datasets import load_dataset

from conceptlens import build_dataset, read_data
from conceptlens.cli import main
from tests.dataset_scripts.test_cub import cub  # noqa: F401


@pytest.fixture
def source(cub):  # noqa: F811
    return cub


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    torch.manual_seed(0)
    folder, words = tmp_path_factory.mktemp("detector"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "long", "tail"]
    # The model finds a phrase's ends by BERT's own token ids.
    ids = {word: at for at, word in enumerate(words)} | {"[CLS]": 101, "[SEP]": 102, ".": 1012}
    ids |= {f"unused{at}": at for at in {*range(1030)} - {*ids.values()}}
    image = transformers.SwinConfig(embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=2, out_indices=[1, 2])
    text = {"vocab_size": 1030, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    config = transformers.GroundingDinoConfig(
        backbone_config=image,
        text_config={**text, "intermediate_size": 8},
        num_queries=3,
        num_feature_levels=2,
        **sizes,
    )
    transformers.GroundingDinoForObjectDetection(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab=ids).save_pretrained(folder)
    transformers.GroundingDinoImageProcessorPil(size={"shortest_edge": 32, "longest_edge": 48}).save_pretrained(folder)
    return folder


def test_grounding_dino_boxes_the_papers_concepts(source, detector, tmp_path):
    options = ["--source", str(source), "--detector", str(detector), "--threshold", "0", "--device", "cpu"]
    out = tmp_path / "boxes"
    assert main(["dataset", "cub-boxes", "--out", str(out), *options]) == 0
    [row] = load_dataset(str(out))["train"]
    assert (row["label"], row["concepts"][0], len(row["concepts"])) == ("Blue Jay", "long tail", 10)
    assert all(0 <= box["x"] < box["x"] + box["width"] <= 40 for box in row["boxes"])
    card = (out / "README.md").read_text(encoding="utf-8")
    assert "model-labelled" in card
    assert detector.name in card
    assert str(detector.parent) not in card


def test_boxes_become_clipped_masks_and_what_is_not_found_is_absent(source, tmp_path):
    asked = []

    def detect(photo, concepts, threshold):
        asked.append((photo.size, concepts, threshold))
        return [("wing", (30, 20, 50, 50)), ("wing", (0, 0, 2, 3)), ("eye", (45, 0, 5, 5))]

    build_dataset("cub-boxes", tmp_path / "boxes", source=source, size=1, detector=detect, concepts="eye,wing,tail")
    assert asked == [((40, 30), ["eye", "wing", "tail"], 0.15)]
    [sample] = read_data(tmp_path / "boxes")
    assert (sample.labels, sample.concepts) == (["Blue Jay"], ["wing"])
    assert sample.mask("wing", (40, 30)).sum() == 10 * 10 + 2 * 3
    assert "0x" not in (tmp_path / "boxes" / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "said"), [({"threshold": 15}, "from 0 to below 1, not 15"), ({}, "as a zero-shot detector")]
)
def test_a_wrong_threshold_or_model_is_named(source, tiny_patch_encoder, tmp_path, options, said):
    with pytest.raises((ValueError, OSError), match=said):
        build_dataset("cub-boxes", tmp_path / "boxes", source=source, detector=tiny_patch_encoder, **options)
    assert not (tmp_path / "boxes" / "README.md").exists()
