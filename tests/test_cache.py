import os
from dataclasses import replace

import pytest
import torch

from conceptlens.cache import ActivationCache, DiskCache
from conceptlens.data import Sample
from conceptlens.data.batches import ImageStream
from modeling_chili import ChiliModel
from tests import tiny


@pytest.fixture
def sample(tmp_path):
    tiny.noise().save(tmp_path / "photo.png")
    return Sample("photo", tmp_path / "photo.png")


def cache_of(backbone, layer=2):
    model = ChiliModel.from_backbone(backbone)
    return ActivationCache(model.backbone, model.config.preparation, layer)


def test_cached_activations_finish_into_the_backbones_embedding(backbone, sample, monkeypatch):
    cache = cache_of(backbone)
    first = cache.fetch([sample])
    expected = cache.backbone.trace(cache.preparation.pixels(sample.open())[None]).embedding
    monkeypatch.setattr(cache.backbone, "activations", None)
    assert torch.equal(cache.fetch([sample]), first)
    assert first.dtype == torch.float16
    torch.testing.assert_close(cache.backbone.embed_activations(first, 2), expected, atol=2e-3, rtol=0)


def test_no_change_is_answered_from_a_stale_entry(siglip, sample, tmp_path):
    cache = cache_of(siglip)
    first = cache.fetch([sample])
    others = [
        cache_of(siglip, layer=1),
        cache_of(tiny.save_backbone(tmp_path / "other", "siglip", seed=1)),
        ActivationCache(cache.backbone, replace(cache.preparation, resize="crop"), 2),
    ]
    assert not any(torch.equal(other.fetch([sample]), first) for other in others)
    tiny.noise(seed=5).save(sample.source)
    assert not torch.equal(cache.fetch([sample]), first)


def test_a_damaged_entry_is_recomputed_and_a_missing_image_skipped(siglip, sample, tmp_path):
    cache = cache_of(siglip)
    first = cache.fetch([sample])
    [(_, _, path)] = cache.store.entries()
    path.write_bytes(path.read_bytes()[:-8] + b"damaged!")
    images = ImageStream()
    [(found, embedding)] = cache.embeddings([Sample("gone", tmp_path / "gone.png"), sample], images)
    assert (found, list(images.skipped)) == (sample, ["gone"])
    assert torch.equal(embedding, cache.backbone.embed_activations(first, 2)[0])


def test_the_cap_evicts_the_least_recently_used(tmp_path):
    store = DiskCache(tmp_path, cap_gb=15e-6)
    for key in "abc":
        store.put(key, torch.zeros(1000))
    for _, _, path in store.entries():
        os.utime(path, (0, 0))
    store.get("a")
    store.put("d", torch.zeros(1000))
    assert sum(size for _, size, _ in store.entries()) <= 15_000
    assert store.get("a") is not None
    assert store.get("d") is not None
