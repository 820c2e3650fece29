import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import jensenshannon
from sklearn.metrics import roc_auc_score
from transformers import ResNetConfig, ResNetModel

from benchmarks.cmnist_tables import tables
from benchmarks.resnet import CutResNet, Tuning, WithConcepts
from benchmarks.significance import f1, lead, match_counts
from benchmarks.xcb import CaptionReader, CrossModalBottleneck, caption_ids, jensen_shannon
from conceptlens.celf.training.examples import Examples
from conceptlens.data import Data, Sample
from conceptlens.data.samples import Caption


@pytest.fixture(scope="module")
def small_resnet(tmp_path_factory):
    torch.manual_seed(0)
    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 64], depths=[1, 1, 1], layer_type="basic")
    ResNetModel(config).save_pretrained(folder := tmp_path_factory.mktemp("resnet"))
    return str(folder)


def colours(count, seed):
    """Images that are red or not and blue or not, with captions that say so."""
    rng = np.random.default_rng(seed)
    truth, samples = rng.random((count, 2)) < 0.5, []
    for at, (red, blue) in enumerate(truth):
        pixels = rng.integers(0, 50, (32, 32, 3)) + np.array([200 * red, 0, 200 * blue])
        caption = Caption("a patch" + " red" * int(red) + " blue" * int(blue))
        samples.append(Sample(f"{seed} {at}", Image.fromarray(pixels.astype(np.uint8)), captions=[caption]))
    return Examples(samples, [[]] * count, 0), truth


def test_the_cut_changes_no_feature(small_resnet):
    images, whole = colours(3, 0)[0], ResNetModel.from_pretrained(small_resnet).eval()
    for frozen in (0, 1, 3):
        resnet = CutResNet(small_resnet, 32, frozen)
        pixels = torch.stack([resnet.preparation.pixels(sample.open()) for sample in images.samples])
        np.testing.assert_allclose(resnet.features(images), whole(pixels).pooler_output.flatten(1).detach(), atol=1e-5)


@pytest.mark.parametrize("xcb", [False, True])
def test_both_rivals_learn_and_read_neither_test_captions_nor_test_labels(small_resnet, xcb):
    (splits, truth), resnet = zip(*map(colours, (96, 24, 24), range(3)), strict=True), CutResNet(small_resnet, 32, 1)
    beside = [caption_ids(splits)[0], torch.zeros(24, 0), torch.zeros(24, 0)]
    if not xcb:
        beside[0] = torch.zeros(96, 0)
    tuning = Tuning(resnet, splits, truth[:2], batch_size=8, epochs=25)
    _, scores, _ = tuning.run(
        lambda: CrossModalBottleneck(resnet, beside[0], 2) if xcb else WithConcepts(resnet, 0, 2), beside
    )
    assert roc_auc_score(truth[2], scores) > 0.9


def test_the_tie_is_the_jensen_shannon_divergence():
    first, second = torch.tensor([0.2]), torch.tensor([0.9])
    expected = jensenshannon([0.2, 0.8], [0.9, 0.1], math.e) ** 2
    assert jensen_shannon(first.logit(), second.logit()) == pytest.approx(expected, abs=1e-6)


def test_xcb_predicts_from_both_sides_and_cools_to_a_floor(small_resnet):
    (images, truth), resnet = colours(4, 0), CutResNet(small_resnet, 32, 1)
    model = CrossModalBottleneck(resnet, ids := caption_ids([images])[0], 2).train()
    model.loss(resnet.activations(images), ids, torch.from_numpy(truth).float()).backward()
    assert all(part.weight.grad.any() for part in (model.reader.words, model.looker[1], model.text_predictor[-1]))
    assert 0.5 < model.temperature < 1
    model.steps = 10**4
    assert model.temperature == 0.5


def test_the_reader_heeds_the_words_order_and_not_the_padding():
    reader = CaptionReader(ids := torch.tensor([[2, 3, 4, 0, 0], [2, 4, 3, 0, 0]]))
    torch.testing.assert_close(reader(ids), reader(ids[:, :3]))
    assert not torch.allclose(*reader(ids))


def test_a_lead_is_paired_by_caption():
    assert match_counts([{"prediction": "a", "reference": r} for r in "xy"], ["a", "b", "b"], "xyz") == [1, 3, 2, 3]
    assert f1(np.array([1, 2, 2, 3])) == pytest.approx(4 / 7)
    uneven = [[0, 4, 0, 4], [3, 4, 3, 4]] * 20
    assert lead(uneven, uneven) == [0, 0]
    assert lead([[a + 1, b, c + 1, d] for a, b, c, d in uneven], uneven) == [25, 25]


def test_frequencies_are_counted_by_split():
    rows = [("train", ["red", "small"]), ("train", ["red"]), ("validation", ["small"]), ("test", ["red"])]
    data = Data("digits", [Sample("", None, [Caption("x")], split=s, concepts=c, labels=["rgb"]) for s, c in rows])
    assert tables(data)["concepts"]["red"] == {"train": 2, "validation": 0, "test": 1}
    assert tables(data)["labels"] == {"rgb": {"train": 2, "validation": 1, "test": 1}}
