"""Rounds a layer's weights, and finds the bias that makes up for the rounding."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorglass.ir import ops
from tensorglass.ir.dtypes import Array, DType
from tensorglass.quantize.annotate import Annotation, WeightLayer

_LARGEST_BIAS_CODE = 2**30


class Codes(NamedTuple):
    """Symmetric codes. With blocks, the reduced axis is split in two, so that `scale` broadcasts against `codes`."""

    codes: Array
    scale: Array


def round_weights(layer: WeightLayer, annotation: Annotation, input_scale: float | None) -> Codes:
    scheme, weights = annotation.scheme_of(layer), layer.weights.data
    is_matrix = isinstance(layer.node.op, ops.MatMul)
    dtype = DType.I8
    shared = (0,) if is_matrix else tuple(range(1, weights.ndim))
    depth = shared[0]
    if scheme.block and not layer.is_table and weights.shape[depth] % scheme.block == 0:
        weights = weights.reshape(*weights.shape[:depth], -1, scheme.block, *weights.shape[depth + 1 :])
        dtype, shared = DType.named(scheme.weights), (depth + 1,)
    elif annotation.quantizes_all and is_matrix:
        shared = (0, 1)

    least, most = dtype.finite_range
    least = -most if dtype is DType.I8 else least  # some integer kernels negate weights
    scale = np.maximum(weights.max(shared, keepdims=True) / most, weights.min(shared, keepdims=True) / least)
    if _can_saturate(layer, annotation):
        scale = np.maximum(scale, _largest_pair(weights, depth).max(shared, keepdims=True) / most)
    scale = np.where(scale > 1e-20, scale, 1e-20)
    if input_scale and layer.bias:
        # A channel with tiny weights must still be able to hold its bias in 32 bits.
        floor = np.abs(layer.bias.data).ravel() / (input_scale * _LARGEST_BIAS_CODE)
        scale = np.maximum(scale.ravel(), floor).reshape(scale.shape)
    scale = scale.astype(np.float32)
    return Codes(np.clip(np.rint(weights / scale), least, most).astype(dtype.numpy), scale)


def _can_saturate(layer: WeightLayer, annotation: Annotation) -> bool:
    """Without VNNI, x86 adds two neighbouring products of bytes in 16 bits. Depthwise kernels widen first."""
    op, scheme = layer.node.op, annotation.scheme_of(layer)
    is_depthwise = isinstance(op, ops.Conv) and op.groups > 1 and layer.weights.shape[:2] == (op.groups, 1)
    has_byte_inputs = scheme.is_dynamic or scheme.activations == "uint8"
    return has_byte_inputs and not (layer.is_table or is_depthwise or annotation.quantizes_all)


def _largest_pair(weights: Array, depth: int) -> Array:
    """The magnitudes of the sums of neighbours. Scaled to 127, two round to at most 128, and 128 * 255 fits 16 bits.

    That keeps about half a bit more than 7-bit weights do. With an odd depth, the pairs depend on the engine.
    """
    if weights.shape[depth] % 2:
        return 2 * np.abs(weights)
    pairs = weights.reshape(*weights.shape[:depth], -1, 2, *weights.shape[depth + 1 :])
    return np.asarray(np.abs(pairs.sum(depth + 1)))


def mean_error(layer: WeightLayer, rounded: Codes, input_means: Array) -> Array:
    """What rounding the weights adds to each output channel on average, away from an image's border."""
    weights, op = layer.weights.data, layer.node.op
    error = (rounded.codes.astype(np.float32) * rounded.scale).reshape(weights.shape) - weights
    if not isinstance(op, ops.Conv):
        return np.asarray(input_means @ error)
    by_group = error.reshape(op.groups, len(weights) // op.groups, weights.shape[1], -1).sum(-1)
    return np.asarray(by_group @ input_means.reshape(op.groups, -1, 1)).ravel()
