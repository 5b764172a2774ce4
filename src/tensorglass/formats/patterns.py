"""Matches groups of IR nodes that a written format has a single operator for."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from tensorglass.formats.composite.resize import Method, ResizedAxis, resize
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.types import TensorType, replace_at, with_rank

_FLOATS = (DType.F16, DType.F32)
"""The types that runtimes have activations for, and whose numbers an attribute can hold."""
_MAPPINGS = ("half_pixel", "align_corners", "asymmetric")
_MODES_BY_TAPS = {2: "linear", 4: "cubic"}
_WEIGHT_ROUNDING = 2e-7


def operands_of(value: Value, op_name: str) -> list[Value] | None:
    node = value.producer
    return node.inputs if node and node.op.name == op_name else None


def with_number(value: Value, function: str) -> tuple[Value, float] | None:
    """The tensor and the number, if `value` is `function(tensor, number)` on floats."""
    match operands_of(value, function):
        case [x, number] if number.scalar is not None and x.shape == value.shape and x.dtype in _FLOATS:
            return x, number.scalar
    return None


def as_clip(value: Value) -> tuple[Value, float, float] | None:
    upper = with_number(value, "min")
    lower = upper and with_number(upper[0], "max")
    return (*lower, upper[1]) if upper and lower and lower[1] <= upper[1] else None


def as_hard_sigmoid(value: Value) -> tuple[Value, float, float] | None:
    clipped = as_clip(value)
    shifted = with_number(clipped[0], "add") if clipped and clipped[1:] == (0, 1) else None
    scaled = shifted and with_number(shifted[0], "mul")
    return (*scaled, shifted[1]) if shifted and scaled else None


def is_per_channel(parameter: Value, whole: Value, axis: int) -> bool:
    wanted = tuple(size if i == axis else 1 for i, size in enumerate(whole.shape))
    return with_rank(parameter.shape, whole.rank) == wanted


def has_narrow_padding(op: ops.Pool) -> bool:
    """Whether each pad is narrower than the kernel, as runtimes require of a pool's own padding."""
    amounts = zip(op.window.before + op.window.after, op.kernel * 2, strict=True)
    return all(dims.provably_at_most(amount + 1, size) for amount, size in amounts)


def as_affine_norms(value: Value) -> Iterator[tuple[Value, ops.Norm, Value, list[Value]]]:
    """Each way to read `value` as a norm times a scale, plus a bias if `value` is a sum.

    Gives the norm's result, its op, its operand, and the scale followed by any bias.
    """
    terms = operands_of(value, "add")
    readings = [order for order in (terms, terms[::-1]) if order[0].sole_use] if terms else [[value]]
    for scaled, *bias in readings:
        factors = operands_of(scaled, "mul") or []
        for normal, scale in zip(factors, factors[::-1], strict=True):
            if (made := normal.made_by(ops.Norm)) and normal.sole_use:
                yield normal, made[0], made[1][0], [scale, *bias]


def uncropped(value: Value) -> tuple[Value, tuple[int, ...]]:
    """If `value` is a cropped transposed convolution, its full result and the `pads` that crop it. Else `value`."""
    if made := value.made_by(ops.Slice):
        op, (full,) = made
        after = tuple(n - start - size for n, start, size in zip(full.shape, op.starts, op.sizes, strict=True))
        is_crop = set(op.steps) == {1} and op.sizes[:2] == full.shape[:2] and dims.is_static(op.starts + after)
        if is_crop and full.sole_use and full.made_by(ops.ConvTranspose):
            return full, dims.static(op.starts[2:] + after[2:])
    return value, ()


def _methods(value: Value) -> list[Method]:
    """The ways of resizing an image that give exactly the tables by which `value` was resampled."""
    if not (made := value.made_by(ops.Resample)):
        return []
    op, (x, indices, weights) = made
    is_image = x.rank == 4 and op.axis >= 2 and x.dtype in (DType.F16, DType.F32) and dims.is_static(x.shape[2:])
    if not (is_image and indices.is_constant and weights.is_constant and 0 not in x.shape + value.shape):
        return []
    mode = _MODES_BY_TAPS.get(weights.data.shape[1])
    candidates = [Method(mode, mapping) for mapping in _MAPPINGS] if mode else []
    return [method for method in candidates if _has_tables(method, x.shape[op.axis], indices, weights)]


def _has_tables(method: Method, length: Dim, indices: Value, weights: Value) -> bool:
    with tb.Builder(Graph()) as builder:
        line = builder.graph.add_input(TensorType(DType.F32, (length,)))
        made = resize(line, [ResizedAxis(0, indices.shape[0])], method).made_by(ops.Resample)
        places, shares = map(tb.try_evaluate, made[1][1:]) if made else (None, None)
    if places is None or shares is None:
        return False
    return np.array_equal(places, indices.data) and np.allclose(shares, weights.data, 0, _WEIGHT_ROUNDING)


def as_resize(value: Value) -> tuple[Value, Method] | None:
    """The image and the method, if `value` is an image resized along its rows, its columns or both."""
    if not (methods := _methods(value)) or not value.producer:
        return None
    x = value.producer.inputs[0]
    if x.sole_use and x.producer and (shared := [method for method in _methods(x) if method in methods]):
        source = x.producer.inputs[0]
        if all(old != new for old, new in zip(source.shape[2:], value.shape[2:], strict=True)):
            return source, shared[0]
    return x, methods[0]


def as_repetition(value: Value) -> tuple[Value, Shape, list[int]] | None:
    """An image in which each pixel is stretched along new axes, which then merge with its rows and columns.

    Gives the pixels, their shape as an image, and the factor for each of its axes.
    """
    (repeated,) = operands_of(value, "reshape") or [value]
    if not (made := repeated.made_by(ops.Broadcast)) or value.rank != 4:
        return None
    (x,) = made[1]
    for stretched in itertools.product((True, False), repeat=2):
        before, after, factors = x.shape, repeated.shape, [1, 1, 1, 1]
        for axis in itertools.compress((2, 3), stretched):
            if len(before) == len(after) > axis + 1 and before[axis + 1] == 1 and isinstance(n := after[axis + 1], int):
                before, after, factors[axis] = replace_at(before, axis + 1), replace_at(after, axis + 1), n
        fits = before == after and len(before) == 4 and 0 not in value.shape and max(factors) > 1
        if fits and value.shape == tuple(size * factor for size, factor in zip(before, factors, strict=True)):
            return x, before, factors
    return None
