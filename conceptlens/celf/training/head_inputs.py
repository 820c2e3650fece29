"""What a retriever's head reads of each photo, cached on disk, since training reads it every epoch."""

import math
from collections.abc import Sequence
from itertools import repeat

import torch

from conceptlens.celf.training.examples import Examples
from conceptlens.data import Sample
from conceptlens.encoding import Encoder, compact
from conceptlens.storage.keys import code_version, digest, tensors_digest
from modeling_celf import CelfRetriever
from modeling_celf.dense_head import Photos


def cached_photos(model: CelfRetriever, encoder: Encoder, samples: Sequence[Sample]) -> Photos:
    """`CelfRetriever.encode_photos`, through the cache. Only `fit` knows whether all whole features fit there."""
    views = encoder.whole(samples, keep=False)
    return Photos(views.embedding, views.patches, encoder.dense(model, samples, views.rgb), views.rgb)


class HeadInputs:
    """Make it once all that lies before the head is settled."""

    def __init__(self, model: CelfRetriever) -> None:
        self.model, self.encoder = model, Encoder(model.backbone, model.config.preparation)
        before = model.updates.buffers() if model.config.is_papers else (model.head.texts, model.head.patch_axes)
        self.kind = f"head inputs {digest(tensors_digest(before), model.config.guide, code_version())}"

    def _computed(self, samples: Sequence[Sample]) -> tuple[torch.Tensor, ...]:
        model, encoder = self.model, self.encoder
        if not model.config.is_papers:
            return model.head.read(cached_photos(model, encoder, samples))
        if model.config.fine_tuned:
            return model.encode_pixels(encoder.pixels(samples))
        return model.encode(encoder.activations(samples), encoder.layer)

    def __call__(self, samples: Sequence[Sample]) -> list[torch.Tensor]:
        def compute(rows: list[int]) -> torch.Tensor:
            return compact(torch.cat([each.flatten(1) for each in self._computed([samples[row] for row in rows])], 1))

        rows = self.encoder.cached(self.kind, samples, compute).to(self.model.device).float()
        shapes = self.model.head.input_shapes
        return list(map(torch.unflatten, rows.split(list(map(math.prod, shapes)), 1), repeat(1), shapes))

    @torch.no_grad()
    def logits(self, examples: Examples, batch_size: int = 16) -> torch.Tensor:
        return torch.cat([self.model.head(*self(batch.samples))[0] for batch in examples.batches(batch_size)]).cpu()
