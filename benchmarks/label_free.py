"""A head in the style of Label-free CBM (Oikarinen et al.): a learnt projection onto the concepts, then elastic net."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from conceptlens.bottleneck.heads import Head


def _cubed_cosine(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    first, second = ((part - part.mean(0)) ** 3 for part in (first, second))
    return torch.cosine_similarity(first, second, dim=0, eps=1e-20).mean()


def projected(embeddings: torch.Tensor, scores: torch.Tensor, train: torch.Tensor, val: torch.Tensor) -> torch.Tensor:
    """Standardised neurons, each trained to follow one concept's cosine; `train` and `val` are masks of rows."""
    torch.manual_seed(0)
    inputs = (embeddings - embeddings[train].mean(0)) / embeddings[train].std(0)
    layer = torch.nn.Linear(inputs.shape[1], scores.shape[1], bias=False)
    optimiser, best, kept = torch.optim.Adam(layer.parameters(), 1e-3), -2.0, inputs
    for step in range(300):
        optimiser.zero_grad()
        (-_cubed_cosine(layer(inputs[train]), scores[train])).backward()
        optimiser.step()
        if step % 20 == 0 and (fit := _cubed_cosine(layer(inputs[val]), scores[val]).item()) > best:
            best, kept = fit, layer(inputs).detach()
    return (kept - kept[train].mean(0)) / kept[train].std(0)


def elastic_net_heads(features: np.ndarray, labels: np.ndarray, sizes: Sequence[int]) -> dict[int | None, Head]:
    """For each mean number of concepts a class, the first head on the path that reaches it, cut down to that number.

    The head under None is the path's end.
    """
    model = LogisticRegression(solver="saga", l1_ratio=0.99, warm_start=True, max_iter=100, random_state=0)
    heads: dict[int | None, Head] = {}
    for inverse_penalty in np.geomspace(0.03, 30, 13):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # each point goes on from the last
            model.set_params(C=inverse_penalty).fit(features, labels)
        weight, bias = torch.tensor(model.coef_).float(), torch.tensor(model.intercept_).float()
        heads[None] = Head(weight, bias)
        for size in sizes:
            if size not in heads and weight.count_nonzero() >= size * len(weight):
                least = weight.abs().flatten().topk(size * len(weight)).values[-1]
                heads[size] = Head(weight * (weight.abs() >= least), bias)
    return heads
