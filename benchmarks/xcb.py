"""Alukaev et al.'s cross-modal concept bottleneck, with the settings of the CELF paper's appendix E.4.

The labels are predicted from binary concepts of the image. In training alone, a reader of the captions predicts the
same concepts, and a loss ties the two together. As its authors built it, the labels are predicted from the caption's
concepts too, and the temperature of the concepts' draws falls.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.lr_scheduler import MultiStepLR

from benchmarks.resnet import CutResNet, Tuned, on_plateau
from conceptlens.celf.training.examples import Examples
from modeling_celf.words import split_words

CONCEPTS, _TIE_WEIGHT = 40, 10
_TEXT_WIDTH, _HIDDEN = 64, 128  # the paper gives neither
_COOLING, _COLDEST = 2e-3, 0.5  # a step; the floor is the authors', and is reached about halfway here
_PADDING, _UNKNOWN, _DUMMY = 0, 1, 2


def caption_ids(splits: Sequence[Examples]) -> list[Tensor]:
    """Of each split, (images, words), by the first split's words. Each row opens with the dummy."""
    texts = [[[w.text for c in sample.captions for w in split_words(c.text)] for sample in s.samples] for s in splits]
    ids = {word: at for at, word in enumerate(sorted({word for text in texts[0] for word in text}), _DUMMY + 1)}
    rows = [[torch.tensor([_DUMMY, *(ids.get(word, _UNKNOWN) for word in text)]) for text in part] for part in texts]
    return [nn.utils.rnn.pad_sequence(part, batch_first=True, padding_value=_PADDING) for part in rows]


def jensen_shannon(first: Tensor, second: Tensor) -> Tensor:
    """The mean divergence between Bernoulli variables with these logits."""

    def entropy(probabilities: Tensor) -> Tensor:
        probabilities = probabilities.clamp(1e-6, 1 - 1e-6)
        return -probabilities * probabilities.log() - (1 - probabilities) * (1 - probabilities).log()

    first, second = first.sigmoid(), second.sigmoid()
    return (entropy((first + second) / 2) - (entropy(first) + entropy(second)) / 2).mean()


class CaptionReader(nn.Module):
    """A query for each concept attends to the words."""

    def __init__(self, ids: Tensor) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(int(ids.max()) + 1, _TEXT_WIDTH), nn.Embedding(ids.shape[1], _TEXT_WIDTH)
        self.keys, self.values = nn.Linear(_TEXT_WIDTH, _TEXT_WIDTH), nn.Linear(_TEXT_WIDTH, _TEXT_WIDTH)
        self.queries = nn.Linear(_TEXT_WIDTH, CONCEPTS + 1, bias=False)  # the last takes the words of no concept
        self.readouts = nn.Linear(_TEXT_WIDTH, CONCEPTS)

    def forward(self, ids: Tensor) -> Tensor:
        tokens = self.words(ids) + self.places.weight[: ids.shape[1]]
        # Slot normalisation: concepts compete for each word, and only then does each average over its words.
        claims = self.queries(self.keys(tokens)).softmax(-1)[..., :CONCEPTS] * (ids != _PADDING)[..., None]
        attention = nn.functional.normalize(claims, p=1, dim=1)
        return (attention * self.readouts(self.values(tokens))).sum(1)


def _predictor(labels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm1d(CONCEPTS), nn.Linear(CONCEPTS, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, labels))


class CrossModalBottleneck(Tuned):
    """XCB: a classifier whose visual concepts are tied to those of the caption."""

    def __init__(self, resnet: CutResNet, training_ids: Tensor, labels: int) -> None:
        super().__init__()
        self.looker, self.reader = (
            nn.Sequential(resnet.top(), nn.Linear(resnet.width, CONCEPTS)),
            CaptionReader(training_ids),
        )
        self.predictor, self.text_predictor = _predictor(labels), _predictor(labels)
        self.steps = 0

    @property
    def temperature(self) -> float:
        return max(math.exp(-_COOLING * self.steps), _COLDEST)

    def _drawn(self, logits: Tensor) -> Tensor:
        both = torch.stack([logits, torch.zeros_like(logits)], -1)
        return nn.functional.gumbel_softmax(both, self.temperature, hard=True)[..., 0]

    def forward(self, activations: Tensor, ids: Tensor) -> Tensor:
        return self.predictor((self.looker(activations) > 0).float())

    def loss(self, activations: Tensor, ids: Tensor, targets: Tensor) -> Tensor:
        seen, read = self.looker(activations), self.reader(ids)
        from_image = binary_cross_entropy_with_logits(self.predictor(self._drawn(seen)), targets)
        from_text = binary_cross_entropy_with_logits(self.text_predictor(self._drawn(read)), targets)
        self.steps += 1
        return from_image + from_text + _TIE_WEIGHT * jensen_shannon(seen, read)

    def optimisers(self, epochs: int) -> list[tuple[torch.optim.Optimizer, Callable[[float], object]]]:
        text_side = [*self.reader.parameters(), *self.text_predictor.parameters()]
        reading = torch.optim.AdamW(text_side, 4e-3, weight_decay=0.03)
        steps = MultiStepLR(reading, [epochs // 2, epochs * 3 // 4])  # the paper gives no milestones
        seeing = on_plateau([*self.looker.parameters(), *self.predictor.parameters()])
        return [seeing, (reading, lambda _auc: steps.step())]
