"""Grad-CAM, LIME, RISE and two controls, each a map over the square that a classifier takes in."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
from skimage.segmentation import slic
from sklearn.linear_model import Ridge
from transformers import PreTrainedModel

from modeling_common.hooks import observed

Ask = Callable[[Sequence[np.ndarray]], np.ndarray]  # from pictures to one class's probability in each
_SUPERPIXELS, _KERNEL_WIDTH = 16, 0.25  # as many as our segments: with so few answers, more would be guessed
_CELLS = 7


@torch.enable_grad()
def grad_cam(model: PreTrainedModel, pixels: torch.Tensor, target: int) -> np.ndarray:
    """At a ResNet's last stage, or before the attention of a ViT's last layer."""
    is_vit, seen = model.config.model_type == "vit", list[torch.Tensor]()
    norms = [module for name, module in model.named_modules() if name.endswith("layernorm_before")]
    with observed({norms[-1] if is_vit else model.resnet.encoder.stages[-1]: seen.append}):
        logit = model(pixels.requires_grad_()).logits[0, target]
    features, gradients = seen[0][0].detach(), torch.autograd.grad(logit, seen[0])[0][0]
    features, gradients = (each[1:].T if is_vit else each.flatten(1) for each in (features, gradients))
    cam = (gradients.mean(1) @ features).relu().numpy()
    return cv2.resize(cam.reshape(round(len(cam) ** 0.5), -1), pixels.shape[-2:])


def lime(picture: np.ndarray, ask: Ask, answers: int) -> np.ndarray:
    """On SLIC's superpixels, blanked with the mean colour. Its weights are taken per pixel, as ours are."""
    segments = slic(picture / 255, _SUPERPIXELS, start_label=0)
    kept = np.random.default_rng(0).random((answers, segments.max() + 1)) < 0.5
    kept[0] = True
    probabilities = ask([np.where(keep[segments][..., None], picture, picture.mean((0, 1))) for keep in kept])
    nearness = np.exp(-((1 - np.sqrt(kept.mean(1))) ** 2) / _KERNEL_WIDTH**2 / 2)
    weights = Ridge().fit(kept, probabilities, nearness).coef_
    return (weights / np.bincount(segments.ravel()))[segments]


def rise(picture: np.ndarray, ask: Ask, answers: int) -> np.ndarray:
    """Each pixel's mean probability over the smooth random masks that keep it."""
    random, side = np.random.default_rng(0), len(picture)
    cell, masks = -(-side // _CELLS), []
    for top, left in random.integers(0, cell, (answers, 2)):
        cells = (random.random((_CELLS, _CELLS)) < 0.5).astype(np.float32)
        masks.append(cv2.resize(cells, (side + cell, side + cell))[top : top + side, left : left + side])
    mean = picture.mean((0, 1))
    probabilities = ask([mean + mask[..., None] * (picture - mean) for mask in masks])
    return np.tensordot(probabilities, np.stack(masks), 1) / np.sum(masks, 0)


def in_random_order(segments: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random(segments.max() + 1)[segments]


def largest_first(segments: np.ndarray) -> np.ndarray:
    return np.bincount(segments.ravel())[segments]
