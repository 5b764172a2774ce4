"""Convolutions as matmuls, for weights whose shape depends on data, which no kernel can be written for."""

from __future__ import annotations

from tensorglass.ir import dims, ops
from tensorglass.ir.build.basics import emit, require
from tensorglass.ir.build.shapes import flip, gather, iota, pad, pad_axis, reshape, transpose, unsqueeze
from tensorglass.ir.graph import Value
from tensorglass.ir.types import replace_at


def conv(x: Value, w: Value, window: ops.Window, groups: int) -> Value:
    batch, filters, kernel = x.shape[0], w.shape[0], w.shape[2:]
    counts, depth = window.positions(x.shape[2:], kernel), dims.product(w.shape[1:])
    _require_groups(filters, groups)
    patches = pad(x, (0, 0, *window.before), (0, 0, *window.after))
    for axis, (taps, count) in enumerate(zip(kernel, counts, strict=True)):
        positions = iota(taps, 0, 2) * window.dilations[axis] + iota(count) * window.strides[axis]
        patches = gather(patches, positions, 2 + 2 * axis)
    patches = transpose(patches, (0, 1, *range(2, patches.rank, 2), *range(3, patches.rank, 2)))
    columns = reshape(patches, (batch, groups, depth, dims.product(counts)))
    y = emit(ops.MatMul(), reshape(w, (groups, filters // groups, depth)), columns)
    return reshape(y, (batch, filters, *counts))


def conv_transpose(x: Value, w: Value, window: ops.Window, groups: int) -> Value:
    """A convolution, by the mirrored weights, of the input with zeros between its elements."""
    _require_groups(w.shape[0], groups)
    channels, filters, kernel = w.shape[0] // groups, w.shape[1], w.shape[2:]
    for axis, stride in enumerate(window.strides, 2):
        spread = pad_axis(unsqueeze(x, axis + 1), axis + 1, 0, stride - 1)
        x = reshape(spread, replace_at(x.shape, axis, x.shape[axis] * stride))
    reach = [span - 1 for span in window.spans(kernel)]
    before = [most - amount for most, amount in zip(reach, window.before, strict=True)]
    after = [most - amount + 1 - step for most, amount, step in zip(reach, window.after, window.strides, strict=True)]
    grouped = reshape(flip(w, *range(2, w.rank)), (groups, channels, filters, dims.product(kernel)))
    mirrored = reshape(transpose(grouped, (0, 2, 1, 3)), (groups * filters, channels, *kernel))
    dense = ops.Window.dense(len(kernel))._replace(dilations=window.dilations)
    return conv(pad(x, (0, 0, *before), (0, 0, *after)), mirrored, dense, groups)


def _require_groups(count: dims.Dim, groups: int) -> None:
    require(dims.equal(count % groups, 0) if groups > 0 else 0, "can't divide {} filters into {} groups", count, groups)
