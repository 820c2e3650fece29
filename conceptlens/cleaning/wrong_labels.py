"""The probability that a label is wrong, from two linear models of the embeddings that never saw that photo."""

import torch
from scipy.optimize import minimize

from conceptlens.cleaning.neighbours import centre_

_FOLDS, _ROUNDS, _DIRECTIONS = 10, 3, 256
_SHRINKAGE, _RIDGE = 1.0, 0.1
_LEAST_WEIGHT = 0.02
_FITTED_ON = 3000  # photos, for three numbers
# The share of wrong labels. With none assumed, a lone one would never be found, nor a habit that the models learn too.
_NOISE = (0.04, 0.4)
_LEAD = 1.0  # in log odds: how far another class must lead by the photo alone


def _reduced(embeddings: torch.Tensor) -> torch.Tensor:
    centred = centre_(embeddings)
    return centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -_DIRECTIONS:]


def _linear_models(inputs: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, classes: int) -> torch.Tensor:
    """(2, directions + 1, classes), biases last: a discriminant analysis, and a ridge regression."""
    weighted, identity = inputs * weights[:, None], torch.eye(inputs.shape[1])
    sums = torch.zeros(classes, inputs.shape[1]).index_add_(0, labels, weighted)
    sizes = torch.zeros(classes).index_add_(0, labels, weights)
    means, scatter = sums / sizes.clamp(min=1e-6)[:, None], weighted.T @ inputs
    within = (scatter - means.T @ sums) / sizes.sum()
    spread = within.diagonal().mean().clamp(min=1e-6)
    discriminant = torch.linalg.solve(within + _SHRINKAGE * spread * identity, means.T)
    centre, shares = sums.sum(0) / sizes.sum(), sizes / sizes.sum()
    centred = scatter - sizes.sum() * centre.outer(centre)
    ridge = torch.linalg.solve(centred + _RIDGE * identity, (sums - sizes.outer(centre)).T)
    biases = (shares + 1e-6).log() - (means.T * discriminant).sum(0) / 2, shares - centre @ ridge
    return torch.stack([torch.cat([discriminant, biases[0][None]]), torch.cat([ridge, biases[1][None]])])


def _calibration(scores: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, float]:
    """Each model's weight and the share of wrong labels, by which the given labels are likeliest."""
    scores, classes = scores.double(), scores.shape[-1]
    spreads = scores.std(-1).mean(-1).clamp(min=1e-9)

    @torch.enable_grad()
    def loss(values: object) -> tuple[float, object]:
        tried = torch.tensor(values, requires_grad=True)
        own = torch.einsum("m,mpc->pc", tried[:2] / spreads, scores).softmax(1)[range(len(labels)), labels]
        total = -(own * (1 - tried[2]) + (1 - own) * tried[2] / (classes - 1)).log().mean()
        return total.item(), torch.autograd.grad(total, tried)[0].numpy()

    found = torch.tensor(minimize(loss, [1, 1, 0.1], jac=True, bounds=[(0, 20), (0, 20), _NOISE]).x)
    return (found[:2] / spreads).float(), float(found[2])


def wrong_labels(
    embeddings: torch.Tensor, labels: torch.Tensor, units: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each label's log odds of being wrong, and the likeliest other class. Photos of a unit share a fold.

    Each round learns less from the photos that the last one doubted. It overwrites the `embeddings`.
    """
    inputs, classes = _reduced(embeddings.float()), int(labels.max()) + 1
    numbers = units.unique(return_inverse=True)[1]
    folds = torch.randperm(int(numbers.max()) + 1, generator=torch.Generator().manual_seed(0))[numbers] % _FOLDS
    held_out = [(folds == fold).nonzero()[:, 0] for fold in folds.unique()]
    odds, others = torch.full((len(labels),), -torch.inf), labels.clone()
    if classes < 2 or len(held_out) < 2:
        return odds, others
    padded, leads = torch.cat([inputs, torch.ones(len(inputs), 1)], 1), torch.zeros(len(labels))
    for _ in range(_ROUNDS):
        weights = (-odds).sigmoid().clamp(min=_LEAST_WEIGHT)
        models = [_linear_models(inputs, labels, weights.index_fill(0, rows, 0), classes) for rows in held_out]
        some = [rows[:: -(-len(labels) // _FITTED_ON)] for rows in held_out]
        scores = torch.cat([padded[rows] @ model for rows, model in zip(some, models, strict=True)], 1)
        mixture, noise = _calibration(scores, labels[torch.cat(some)])
        prior = torch.tensor(noise / (classes - 1) / (1 - noise)).log()
        for rows, model in zip(held_out, models, strict=True):
            logits = padded[rows] @ torch.einsum("m,mdc->dc", mixture, model)
            own = logits.gather(1, labels[rows, None])[:, 0]
            logits.scatter_(1, labels[rows, None], -torch.inf)
            odds[rows], others[rows] = prior + logits.logsumexp(1) - own, logits.argmax(1)
            leads[rows] = logits.amax(1) - own
    return odds.masked_fill(leads < _LEAD, -torch.inf), others
