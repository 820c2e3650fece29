"""Two ways to put an OpenVINO graph's linear layers into int8. Neither needs calibration."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

_BLOCK = 32  # channels that are mixed: 16 lose more digits, and 64 keep no more
_LARGEST_WITHOUT_VNNI = 64  # such a processor adds pairs of products in 16 bits, which larger weights can overflow
_INPUT_RANGE = np.array([-128 / 127, 1], np.float32)


def _linear_layers(graph: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """Each one's product, with its weights, (outputs, inputs)."""
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "MatMul" and node.get_attributes()["transpose_b"]:
            weight = node.input_value(1).get_node()
            if weight.get_type_name() == "Constant":
                yield node, weight.data


def _rounded(ops: Any, weight: np.ndarray, largest: int) -> Any:
    """Integers times a step for each output, which is the pattern that OpenVINO looks for."""
    steps = np.abs(weight).max(1, keepdims=True).clip(min=1e-30) / largest
    integers = ops.constant((weight / steps).round().astype(np.int8))
    return ops.multiply(ops.convert(integers, "f32"), ops.constant(steps))


def round_weights(graph: Any, ops: Any) -> None:
    """With VNNI that is all: OpenVINO then rounds the activations itself, in groups."""
    for node, weight in _linear_layers(graph):
        node.input(1).replace_source_output(_rounded(ops, weight, 127).output(0))


def _rotation(channels: int) -> np.ndarray:
    """A Hadamard matrix. Its columns have mixed signs, so that an offset common to all channels is spread too."""
    from scipy.linalg import hadamard

    size = math.gcd(channels, _BLOCK)
    return (hadamard(size) * np.random.default_rng(0).choice([-1, 1], size) / size**0.5).astype(np.float32)


def _rounded_tokens(ops: Any, tokens: Any, channels: int) -> tuple[Any, Any]:
    """Rotated and rounded, as an image of one row, (1, channels, 1, tokens); and each token's step, (tokens, 1)."""
    rotation = _rotation(channels)
    blocks = ops.matmul(ops.reshape(tokens, [-1, len(rotation)], False), rotation, False, False)
    rows = ops.reshape(blocks, [-1, channels], False)
    steps = ops.maximum(ops.reduce_max(ops.abs(rows), [1], True), np.float32(1e-30))
    rounded = ops.fake_quantize(ops.divide(rows, steps), *_INPUT_RANGE, *_INPUT_RANGE, 256)
    return ops.transpose(ops.reshape(rounded, [1, 1, -1, channels], False), [0, 3, 1, 2]), steps


def round_products(graph: Any, ops: Any) -> None:
    """For AVX2 alone, where OpenVINO rounds no activations, and only its convolutions are fast in int8.

    A few channels of a transformer are far larger than the rest, and would leave those no digits. Rotating inputs and
    weights alike spreads them and keeps the product.
    """
    inputs = {}  # queries, keys and values share theirs
    for node, weight in _linear_layers(graph):
        tokens, (outputs, channels) = node.input_value(0), weight.shape
        if (key := (tokens.get_node().get_name(), tokens.get_index())) not in inputs:
            inputs[key] = _rounded_tokens(ops, tokens, channels)
        (image, steps), rotation = inputs[key], _rotation(channels)
        rotated = (weight.reshape(-1, len(rotation)) @ rotation).reshape(outputs, channels, 1, 1)
        sums = ops.convolution(image, _rounded(ops, rotated, _LARGEST_WITHOUT_VNNI), [1, 1], [0, 0], [0, 0], [1, 1])
        rows = ops.multiply(ops.reshape(ops.transpose(sums, [0, 2, 3, 1]), [-1, outputs], False), steps)
        shape = ops.concat([ops.slice(ops.shape_of(tokens), [0], [-1], [1]), np.array([outputs], np.int64)], 0)
        node.output(0).replace(ops.reshape(rows, shape, False).output(0))
