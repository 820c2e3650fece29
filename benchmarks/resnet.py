"""ResNet-50 for CELF's downstream task: frozen, or fine-tuned as in the paper's appendix E.4."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau
from transformers import AutoModel

from conceptlens.celf.training.examples import Examples
from conceptlens.measures.detection import per_concept
from conceptlens.storage.keys import code_version, digest
from conceptlens.storage.tensors import TensorCache
from modeling_common.backbone_loading import fingerprint
from modeling_common.images import ImagePreparation

RESNET = "microsoft/resnet-50"
_PATIENCE = 10


class CutResNet:
    """Its stem and first `frozen` stages run once for each image, into the cache."""

    def __init__(self, name: str, side: int, frozen: int) -> None:
        model = AutoModel.from_pretrained(name).eval().to(memory_format=torch.channels_last)
        self.lower, self._upper = (
            nn.Sequential(model.embedder, *model.encoder.stages[:frozen]),
            model.encoder.stages[frozen:],
        )
        self.preparation = ImagePreparation(side, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        self.width, self.store = model.config.hidden_sizes[-1], TensorCache()
        self.identity = digest(fingerprint(model), self.preparation, frozen, code_version("modeling_common"))

    @torch.no_grad()
    def activations(self, batch: Examples) -> Tensor:
        def compute(rows: list[int]) -> Tensor:
            return self.lower(
                torch.stack([self.preparation.pixels(batch.samples[row].open()) for row in rows])
            ).contiguous()

        found = self.store.tensors([f"{self.identity} {sample.content_hash()}" for sample in batch.samples], compute)
        return found.to(memory_format=torch.channels_last)

    def top(self) -> nn.Module:
        """A copy of the other stages, from `activations` to (images, width)."""
        return nn.Sequential(*copy.deepcopy(self._upper), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    @torch.no_grad()
    def features(self, split: Examples) -> np.ndarray:
        top = self.top()
        return torch.cat([top(self.activations(batch)) for batch in split.batches(8)]).numpy()


class Tuned(nn.Module):
    """From activations and what else it reads, a row for each image, to logits."""

    def loss(self, activations: Tensor, beside: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(self(activations, beside), targets)

    def optimisers(self, epochs: int) -> list[tuple[torch.optim.Optimizer, Callable[[float], object]]]:
        """Each with what follows an epoch, given the validation AUC."""
        return [on_plateau(list(self.parameters()))]


def on_plateau(weights: list[nn.Parameter]) -> tuple[torch.optim.Optimizer, Callable[[float], object]]:
    optimiser = torch.optim.Adam(weights, 1e-4, fused=True)
    return optimiser, ReduceLROnPlateau(optimiser, "max", factor=0.5, patience=2).step


class WithConcepts(Tuned):
    """Section 5.4: concept features, which may be none, join the image's before the last layer."""

    def __init__(self, resnet: CutResNet, concepts: int, labels: int) -> None:
        super().__init__()
        self.top, self.head = resnet.top(), nn.Linear(resnet.width + concepts, labels)

    def forward(self, activations: Tensor, concepts: Tensor) -> Tensor:
        return self.head(torch.cat([self.top(activations), concepts], 1))


@dataclass
class Tuning:
    """`splits` and `truth` are those of train, validation and test. The test's truth is never read."""

    resnet: CutResNet
    splits: Sequence[Examples]
    truth: Sequence[np.ndarray]
    batch_size: int
    epochs: int

    @torch.no_grad()
    def _scores(self, model: Tuned, beside: Sequence[Tensor], split: int) -> np.ndarray:
        batches = zip(self.splits[split].batches(self.batch_size), beside[split].split(self.batch_size), strict=True)
        return torch.cat([model.eval()(self.resnet.activations(batch), rows) for batch, rows in batches]).numpy()

    @torch.enable_grad()
    def run(self, make: Callable[[], Tuned], beside: Sequence[Tensor]) -> tuple[np.ndarray, np.ndarray, int]:
        """The validation and test scores of the epoch with the best validation AUC, and its number."""
        torch.manual_seed(0)
        model, training, targets = make(), self.splits[0], torch.from_numpy(self.truth[0]).float()
        optimisers, aucs, scores = model.optimisers(self.epochs), [], partial(self._scores, model, beside)
        for epoch in range(self.epochs):
            for rows in torch.randperm(len(training)).tensor_split(max(len(training) // self.batch_size, 1)):
                activations = self.resnet.activations(training.pick(rows.tolist()))
                model.zero_grad()
                model.train().loss(activations, beside[0][rows], targets[rows]).backward()
                for optimiser, _ in optimisers:
                    optimiser.step()
            aucs.append(float(per_concept(roc_auc_score, self.truth[1], scores(1)).mean()))
            print(f"Epoch {epoch + 1}: validation AUC {aucs[-1]:.3f}", flush=True)
            for _, after_epoch in optimisers:
                after_epoch(aucs[-1])
            if (best := int(np.argmax(aucs))) == epoch:
                weights = copy.deepcopy(model.state_dict())
            elif epoch - best >= _PATIENCE:
                break
        model.load_state_dict(weights)
        return scores(1), scores(2), best + 1
