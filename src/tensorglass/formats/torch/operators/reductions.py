"""Reductions, cumulative sums, sorting and distances."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

from tensorglass.formats.composite.indexing import gather_elements, true_positions
from tensorglass.formats.composite.operands import flat, widen
from tensorglass.formats.composite.reductions import l2_norm, log_sum_exp
from tensorglass.formats.torch.operators.scalars import as_tensor, with_an_axis
from tensorglass.formats.torch.registry import Scalar, aten
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

Axes = Sequence[int] | int | None


def _listed(x: Value, axes: Axes) -> tuple[int, ...]:
    """No axes means all of them."""
    given = [axes] if isinstance(axes, int) else axes
    return tb.axes_of(given if given and x.rank else range(x.rank), x.rank)


def _kept(reduced: Value, axes: Sequence[int], keep: bool) -> Value:
    return reduced if keep else tb.squeeze(reduced, *axes)


def _accumulable(x: Value, result: DType) -> Value:
    """PyTorch casts to the result's type before it accumulates."""
    x = tb.cast(x, result)
    return tb.cast(x, DType.I64) if result is DType.BOOL else x


def _total(kind: ops.ReduceKind, x: Value, *options: Any, result: DType) -> Value:
    axes, keep, _ = options if len(options) > 1 else (None, False, None)
    return tb.reduce(kind, _accumulable(x, result), _listed(x, axes), keep)


aten("sum")(functools.partial(_total, "sum"))
aten("mean")(functools.partial(_total, "mean"))
aten("prod")(functools.partial(_total, "prod"))


def _extreme(kind: Literal["max", "min"], x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return tb.reduce(kind, x, _listed(x, axes), keep)


@aten("any")
def any_(x: Value, axes: Axes = None, keep: bool = False) -> Value:
    """Here an empty list means no axes."""
    truths = tb.cast(x, DType.BOOL)
    return _extreme("max", truths, axes, keep) if axes is None or isinstance(axes, int) or axes else truths


@aten("all")
def all_(x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return tb.apply("not", any_(tb.apply("not", tb.cast(x, DType.BOOL)), axes, keep))


@aten("var.correction", promote="result")
def variance(x: Value, axes: Axes, correction: Scalar | None, keep: bool) -> Value:
    axes = _listed(x, axes)
    centered = x - tb.reduce("mean", x, axes)
    count = tb.scalar(dims.product(x.shape[axis] for axis in axes), x.dtype)
    freedom = tb.maximum(count - as_tensor(1 if correction is None else correction, x.dtype), 0)
    return tb.reduce("sum", centered * centered, axes, keep) / freedom


@aten("var.dim", promote="result")
def variance_by_flag(x: Value, axes: Axes, unbiased: bool, keep: bool) -> Value:
    return variance(x, axes, int(unbiased), keep)


@aten("std.correction", promote="result")
def deviation(x: Value, axes: Axes, correction: Scalar | None, keep: bool) -> Value:
    return tb.sqrt(variance(x, axes, correction, keep))


@aten("var_mean.correction", promote="result")
def variance_and_mean(x: Value, axes: Axes, correction: Scalar | None, keep: bool) -> tuple[Value, Value]:
    return variance(x, axes, correction, keep), tb.reduce("mean", x, _listed(x, axes), keep)


@aten("logsumexp", promote="result")
def logsumexp(x: Value, axes: Axes, keep: bool) -> Value:
    return _kept(log_sum_exp(x, _listed(x, axes)), _listed(x, axes), keep)


@aten("linalg_vector_norm", promote="result")
def vector_norm(x: Value, order: float, axes: Axes, keep: bool, _dtype: DType | None = None) -> Value:
    axes, sizes = _listed(x, axes), tb.absolute(x)
    if order == 2:
        norm = l2_norm(x, axes)
    elif order == 0:
        norm = tb.reduce("sum", tb.cast(tb.cast(x, DType.BOOL), x.dtype), axes)
    elif order in (math.inf, -math.inf):
        norm = tb.reduce("max" if order > 0 else "min", sizes, axes)
    else:
        norm = tb.power(tb.reduce("sum", tb.power(sizes, order), axes), 1 / order)
    return _kept(norm, axes, keep)


@aten("_cdist_forward", promote="result")
def distances(a: Value, b: Value, order: float, _compute_mode: int | None) -> Value:
    return vector_norm(tb.unsqueeze(a, -2) - tb.unsqueeze(b, -3), order, -1, keep=False)


@aten("_pdist_forward", promote="result")
def pairwise_distances(x: Value, order: float) -> Value:
    count = x.shape[0]
    above = true_positions(tb.iota(count, 0, 2) < tb.iota(count))
    pairs = tb.assume_shape(above, (count * (count - 1) // 2,))
    return vector_norm(tb.gather(x, pairs / count, 0) - tb.gather(x, pairs % count, 0), order, 1, keep=False)


def _cumulative(function: Literal["add", "mul"], x: Value, axis: int, _dtype: DType | None, *, result: DType) -> Value:
    return tb.reshape(tb.cumulative(function, with_an_axis(_accumulable(x, result)), axis), x.shape)


aten("cumsum")(functools.partial(_cumulative, "add"))
aten("cumprod")(functools.partial(_cumulative, "mul"))


def _orderable(x: Value) -> Value:
    return with_an_axis(tb.cast(x, DType.U8) if x.dtype is DType.BOOL else x)


def _best_index(kind: Literal["max", "min"], x: Value, axis: int | None, keep: bool) -> Value:
    if axis is None or x.rank == 0:
        return tb.reshape(tb.top_indices(_orderable(flat(x)), 0, 1, kind == "max"), (1,) * x.rank if keep else ())
    return _kept(tb.top_indices(_orderable(x), axis, 1, kind == "max"), [axis], keep)


def _extreme_with_index(kind: Literal["max", "min"], x: Value, axis: int, keep: bool) -> tuple[Value, Value]:
    return _extreme(kind, x, axis, keep), _best_index(kind, x, axis, keep)


for _kind in ("max", "min"):
    aten(f"a{_kind}", f"{_kind}.default")(functools.partial(_extreme, _kind))
    aten(f"arg{_kind}")(functools.partial(_best_index, _kind))
    aten(f"{_kind}.dim")(functools.partial(_extreme_with_index, _kind))


def _with_nan_last(x: Value) -> Value:
    """Integers in the order of the floats. To PyTorch a NaN is the largest; the IR puts it first either way."""
    x = widen(x)
    bits = tb.apply("bitcast", tb.absolute(x), to=DType.named(f"int{x.dtype.bits}"))
    return tb.where(tb.isnan(x), int(bits.dtype.finite_range[1]), tb.where(x < 0, -bits, bits))


@aten("topk", note="Of equal elements the first is taken; PyTorch leaves that open.")
def top_k(x: Value, count: Dim, axis: int, largest: bool, _sorted: bool = True) -> tuple[Value, Value]:
    keys = _orderable(_with_nan_last(x) if x.dtype.is_float and not largest else x)
    indices = tb.top_indices(keys, axis, count, largest)
    return (gather_elements(x, indices, axis), indices) if x.rank else (x, tb.reshape(indices, ()))


@aten("sort.default")
def sort(x: Value, axis: int, descending: bool) -> tuple[Value, Value]:
    return top_k(x, with_an_axis(x).shape[axis], axis, descending)


@aten("sort.stable")
def stable_sort(x: Value, _stable: bool | None, axis: int, descending: bool) -> tuple[Value, Value]:
    return sort(x, axis, descending)
