"""Rounds a layer's weights, and finds the bias that makes up for the rounding."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorglass.ir import ops
from tensorglass.ir.dtypes import Array, DType
from tensorglass.quantize.annotate import Annotation, WeightLayer
from tensorglass.quantize.gptq import round_in_turn

_LARGEST_BIAS_CODE = 2**30
_LARGEST_PAIR = 128
_CLIPPED_STEPS = (0, 0.4, 0.8, 1.2, 1.6, 2.0)
"""By how many of its steps a block's range may be narrowed, in all."""
_SEARCHED_AT_ONCE = 1 << 16


class Codes(NamedTuple):
    """With blocks, the reduced axis is split in two, so that `scale` and `zero` broadcast against `codes`."""

    codes: Array
    scale: Array
    zero: Array | None = None

    def real(self, shape: tuple[int, ...]) -> Array:
        centred = self.codes.astype(np.float32) - (0 if self.zero is None else self.zero.astype(np.float32))
        return np.asarray(centred * self.scale).reshape(shape)


def round_weights(
    layer: WeightLayer, annotation: Annotation, input_scale: float | None, hessian: Array | None = None
) -> Codes:
    """To the nearest code, or with the `hessian` of the layer's inputs so that its outputs change least."""
    scheme, weights = annotation.scheme_of(layer), layer.weights.data
    is_matrix = isinstance(layer.node.op, ops.MatMul)
    dtype = DType.I8
    shared = (0,) if is_matrix else tuple(range(1, weights.ndim))
    depth = shared[0]
    takes_blocks = scheme.block and (not layer.is_table or scheme.weights == "uint4")
    if takes_blocks and scheme.block and weights.shape[depth] % scheme.block == 0:
        weights = weights.reshape(*weights.shape[:depth], -1, scheme.block, *weights.shape[depth + 1 :])
        dtype, shared = DType.named(scheme.weights), (depth + 1,)

    least, most = dtype.finite_range
    least = -most if dtype is DType.I8 else least  # some integer kernels negate weights
    can_saturate, zero = _can_saturate(layer, annotation), None
    if weights.ndim > layer.weights.rank:
        scale, zero = _block_scales(weights, depth + 1, least, most, _importance(layer, hessian, weights.shape))
    else:
        scale = np.abs(weights).max(shared, keepdims=True) / most
        if can_saturate:
            scale = np.maximum(scale, _largest_pair(weights, depth).max(shared, keepdims=True) / most)
        scale = np.where(scale > 1e-20, scale, 1e-20)
        if input_scale and layer.bias:
            # A channel with tiny weights must still be able to hold its bias in 32 bits.
            floor = np.abs(layer.bias.data).ravel() / (input_scale * _LARGEST_BIAS_CODE)
            scale = np.maximum(scale.ravel(), floor).reshape(scale.shape)
        scale = scale.astype(np.float32)
    if hessian is None:
        codes = np.clip(np.rint(weights / scale) + (0 if zero is None else zero), least, most)
    else:
        codes = _compensated(layer, hessian, scale, zero, (least, most), can_saturate).reshape(weights.shape)
    return Codes(codes.astype(np.int8).astype(dtype.numpy), scale, None if zero is None else zero.astype(dtype.numpy))


def _importance(layer: WeightLayer, hessian: Array | None, shape: tuple[int, ...]) -> Array:
    """How much an error in each weight counts, shaped to broadcast against the blocks."""
    if hessian is None:
        return np.ones([1] * len(shape), np.float32)
    own = _from_matrix(layer, (hessian.diagonal() / hessian.diagonal().max()).astype(np.float32)[:, None])
    return own.reshape(*shape[:2], 1) if isinstance(layer.node.op, ops.MatMul) else own.reshape(1, *shape[1:])


def _block_scales(
    weights: Array, axis: int, least: float, most: float, importance: Array
) -> tuple[Array, Array | None]:
    """For each block, the best of a few ranges. Unsigned codes get zero points and 16-bit scales."""
    low, high = np.minimum(weights.min(axis, keepdims=True), 0), np.maximum(weights.max(axis, keepdims=True), 0)
    widest = (high - low) / most if least == 0 else np.maximum(high / most, low / least)
    is_narrow = least == 0 and 2.0**-10 < widest.max() < 2.0**15
    scales, zeros = np.empty_like(widest), np.zeros_like(widest)
    importance, step = np.broadcast_to(importance, weights.shape), max(_SEARCHED_AT_ONCE // weights[0].size, 1)
    for part in (slice(start, start + step) for start in range(0, len(weights), step)):
        best = np.full_like(widest[part], np.inf)
        for clipped in _CLIPPED_STEPS:
            scale = np.maximum(widest[part] * (1 - clipped / (most - least)), 2.0**-24 if is_narrow else 1e-20)
            scale = scale.astype(np.float16 if is_narrow else np.float32).astype(np.float32)
            zero = np.rint(-low[part] / np.maximum(widest[part], 1e-20)) * (least == 0)
            steps = weights[part] / scale
            steps -= np.clip(np.rint(steps), least - zero, most - zero)
            error = (steps * steps * importance[part]).sum(axis, keepdims=True) * scale * scale
            for kept, new in ((scales[part], scale), (zeros[part], zero), (best, error)):
                np.copyto(kept, new, where=error <= best)
    return scales.astype(np.float16 if is_narrow else np.float32), zeros if least == 0 else None


def _compensated(
    layer: WeightLayer, hessian: Array, scale: Array, zero: Array | None, ends: tuple[float, float], can_saturate: bool
) -> Array:
    weights = _as_matrix(layer, layer.weights.data)
    within = (1 if isinstance(layer.node.op, ops.MatMul) else 2,) if scale.ndim > layer.weights.rank else ()
    scales, zeros = (
        _as_matrix(layer, x.squeeze(within)).astype(np.float32) for x in (scale, 0 * scale if zero is None else zero)
    )
    codes, block = np.empty(weights.shape, np.int8), len(weights) // len(scales)
    is_rounded = [False] * len(weights)
    is_paired = can_saturate and layer.weights.data.shape[not isinstance(layer.node.op, ops.MatMul)] % 2 == 0
    least, most = (-_LARGEST_PAIR // 2, _LARGEST_PAIR // 2) if can_saturate and not is_paired else ends

    def round_row(row: int, wanted: Array) -> Array:
        scale, zero = scales[row // block], zeros[row // block]
        code = np.minimum(np.maximum(np.rint(wanted / scale) + zero, least), most)
        if is_paired and is_rounded[row ^ 1]:
            other = codes[row ^ 1].astype(np.float32)
            code = np.minimum(np.maximum(code, -_LARGEST_PAIR - other), _LARGEST_PAIR - other)
        codes[row], is_rounded[row] = code, True
        return np.asarray((code - zero) * scale)

    round_in_turn(weights, hessian, round_row)
    return _from_matrix(layer, codes)


def _as_matrix(layer: WeightLayer, weights: Array) -> Array:
    """As [K, N]. A convolution's K is its taps, and within each tap its channels."""
    if isinstance(layer.node.op, ops.MatMul):
        return np.ascontiguousarray(weights)
    return np.moveaxis(weights, (1, 0), (-2, -1)).reshape(-1, len(weights))


def _from_matrix(layer: WeightLayer, matrix: Array) -> Array:
    if isinstance(layer.node.op, ops.MatMul):
        return matrix
    _, channels, *kernel = layer.weights.data.shape
    return np.moveaxis(matrix.reshape(*kernel, channels, -1), (-2, -1), (1, 0))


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
    error = rounded.real(weights.shape) - weights
    if not isinstance(op, ops.Conv):
        return np.asarray(input_means.astype(np.float32) @ error)
    by_group = error.reshape(op.groups, len(weights) // op.groups, weights.shape[1], -1).sum(-1)
    return np.asarray(by_group @ input_means.reshape(op.groups, -1, 1)).ravel()
