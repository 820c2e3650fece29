"""CHILI's head weights: the mean of 1 - exp(-α IoU) between a head's thresholded map and the true masks."""

import torch

from modeling_chili.median import median_filter


def head_ious(messages: torch.Tensor, directions: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """The IoU of every head's mask with every region of one image: (layers * heads, regions).

    `truth` holds each patch's covered share, (regions, rows, columns), which gives the IoU at full resolution.
    """
    truth = truth.permute(1, 2, 0)
    filtered = median_filter((messages @ directions).unflatten(1, truth.shape[:2]))
    guess = filtered > filtered.mean((1, 2), keepdim=True)
    overlap = (guess * truth).sum((1, 2))
    return overlap / (guess.sum((1, 2)) + truth.sum((0, 1)) - overlap)


def head_credit(ious: torch.Tensor, alpha: float) -> torch.Tensor:
    return 1 - torch.exp(-alpha * ious)
