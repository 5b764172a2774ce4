"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.formats.composite import (
    norms,
    windows,
)
from tensorglass.formats.composite.operands import widen
from tensorglass.formats.coreml.operators.arguments import alike, expect_rank
from tensorglass.formats.coreml.registry import operation
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value


def _scaled(y: Value, gamma: Value | None, beta: Value | None, axes: Sequence[int]) -> Value:
    """The parameters have the sizes of `axes`, which are in increasing order."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(y.shape)][min(axes, default=0) :]
    return norms.affine(y, *(p and tb.reshape(alike(p, y), shape) for p in (gamma, beta)))


@operation("layer_norm")
def layer_norm(
    x: Value,
    axes: tuple[int, ...] | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    normalized = tb.axes_of(range(x.rank) if axes is None else axes, x.rank)
    return _scaled(tb.norm(x, normalized, epsilon, centered=True), gamma, beta, normalized)


@operation("instance_norm")
def instance_norm(x: Value, gamma: Value | None = None, beta: Value | None = None, epsilon: float = 1e-5) -> Value:
    expect_rank(x, 3)
    return _scaled(norms.instance_norm(x, epsilon), gamma, beta, [1])


@operation("batch_norm")
def batch_norm(
    x: Value, mean: Value, variance: Value, gamma: Value | None = None, beta: Value | None = None, epsilon: float = 1e-5
) -> Value:
    expect_rank(x, 2)
    wide = widen(x)
    scale, bias = alike(gamma, wide) if gamma else 1, alike(beta, wide) if beta else 0
    factor, shift = norms.batch_norm_affine(scale, bias, alike(mean, wide), alike(variance, wide), epsilon)
    return tb.cast(_scaled(wide, factor, shift, [1]), x.dtype)


@operation("l2_norm")
def l2_norm(x: Value, epsilon: float = 1e-6) -> Value:
    expect_rank(x, 3)
    wide = widen(x)
    return tb.cast(wide / tb.sqrt(tb.reduce("sum", wide * wide, (-3, -2, -1)) + epsilon), x.dtype)


@operation("local_response_norm")
def local_response_norm(x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1) -> Value:
    """An even window reaches further back than forward, as in PyTorch."""
    expect_rank(x, 3)
    return windows.local_response_norm(x, size, size // 2, alpha, beta, k)
