"""Reductions, softmax and norms."""

from __future__ import annotations

from tensorglass.formats.coreml.writer.builder import MAX_RANK, InexpressibleError, MilValue
from tensorglass.formats.coreml.writer.movement import sliced
from tensorglass.formats.coreml.writer.scalars import divided, wrapped
from tensorglass.formats.coreml.writer.scope import MilScope, idiom, spelling
from tensorglass.formats.patterns import as_affine_norms
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import replace_at, with_rank

_LEAST_HALF = 2.0**-24


@spelling(ops.Reduce)
def reduce(scope: MilScope, op: ops.Reduce, x: Value) -> MilValue:
    if x.dtype is DType.BOOL:
        return scope.apply("less", 0, _reduced(scope, op.kind, scope.cast(scope[x], DType.I32), op.axes))
    if x.dtype.is_integer and op.kind == "mean":
        count = scope.sizes.scalar(dims.product(x.shape[axis] for axis in op.axes))
        return divided(scope, "div", wrapped(scope, _reduced(scope, "sum", scope[x], op.axes), x.dtype), count)
    result = _reduced(scope, op.kind, scope[x], op.axes)
    return wrapped(scope, result, x.dtype) if op.kind in ("sum", "prod") else result


def _reduced(scope: MilScope, kind: str, x: MilValue, axes: tuple[int, ...]) -> MilValue:
    if len(x.shape) > MAX_RANK:
        for axis in axes:
            x = scope.reshape(_reduced(scope, kind, scope.around(x, axis), (1,)), replace_at(x.shape, axis, 1))
        return x
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return scope.call(f"reduce_{kind}", shape, x=scope.unify(x)[0], axes=axes, keep_dims=True) if axes else x


def _along(scope: MilScope, x: Value, axis: int) -> tuple[MilValue, int]:
    """The operand of an operation along one axis, in a rank that Core ML takes, and where that axis is then."""
    tensor, axis = (scope.around(scope[x], axis), 1) if x.rank > MAX_RANK else (scope[x], axis)
    return scope.unify(tensor)[0], axis


@spelling(ops.Softmax)
def softmax(scope: MilScope, op: ops.Softmax, x: Value) -> MilValue:
    y, axis = _along(scope, x, op.axis)
    if not op.log:
        shares = scope.call("softmax", y.shape, x=y, axis=axis)
        shares.exceeds_half = False
        return scope.reshape(shares, x.shape)
    shifted = scope.apply("sub", y, _reduced(scope, "max", y, (axis,)))
    total = _reduced(scope, "sum", scope.apply("exp", shifted), (axis,))
    return scope.reshape(scope.apply("sub", shifted, scope.apply("log", total, epsilon=0)), x.shape)


@spelling(ops.Cumulative)
def cumulative(scope: MilScope, op: ops.Cumulative, x: Value) -> MilValue:
    if op.function != "add":
        raise InexpressibleError("Core ML has no cumulative product")
    y, axis = _along(scope, x, op.axis)
    sums = scope.call("cumsum", y.shape, x=y, axis=axis, exclusive=False, reverse=False)
    return scope.reshape(wrapped(scope, sums, x.dtype), x.shape)


@spelling(ops.TruePositions)
def true_positions(scope: MilScope, op: ops.TruePositions, x: Value) -> MilValue:
    return scope.reshape(scope.call("non_zero", (op.count, 1), x=scope.cast(scope[x], DType.I32)), (op.count,))


@spelling(ops.TopIndices)
def top_indices(scope: MilScope, op: ops.TopIndices, x: Value) -> MilValue:
    scope.in_half &= scope[x].dtype is DType.F16  # rounding would make ties
    y, axis = _along(scope, x, op.axis)
    shape, order = replace_at(y.shape, axis, op.count), {"axis": axis, "ascending": not op.largest}
    if op.count == 1:
        op_type = "reduce_argmax" if op.largest else "reduce_argmin"
        places = scope.call(op_type, shape, DType.I32, x=y, axis=axis, keep_dims=True, output_dtype="int32")
    elif isinstance(op.count, int):
        results = [MilValue(y.dtype, shape), MilValue(DType.I32, shape)]
        fixed = {"sort": True, "return_indices": True, "output_indices_dtype": "int32"}
        places = scope.call_many("topk", results, (), x=y, k=op.count, **order, **fixed)[1]
    else:
        first = ops.Slice((0,) * len(shape), shape, (1,) * len(shape))
        places = sliced(scope, scope.call("argsort", y.shape, DType.I32, x=y, **order), first)
    return scope.reshape(places, replace_at(x.shape, op.axis, op.count))


@spelling(ops.Norm)
def norm(scope: MilScope, op: ops.Norm, x: Value) -> MilValue:
    if op.centered and op.axes and x.rank <= MAX_RANK:
        return _layer_norm(scope, op, x)
    scope.in_half = False  # the squares would overflow
    y = scope.apply("sub", scope[x], _reduced(scope, "mean", scope[x], op.axes)) if op.centered else scope[x]
    energy = _reduced(scope, "mean", scope.apply("mul", y, y), op.axes)
    return scope.apply("real_div", y, scope.apply("sqrt", scope.apply("add", energy, op.epsilon)))


def _layer_norm(scope: MilScope, op: ops.Norm, x: Value, *affine: MilValue) -> MilValue:
    y, *parameters = scope.unify(scope[x], *affine)
    epsilon = max(op.epsilon, _LEAST_HALF) if y.dtype is DType.F16 and op.epsilon else op.epsilon
    named = dict(zip(("gamma", "beta"), parameters, strict=False))
    result = scope.call("layer_norm", x.shape, x=y, axes=op.axes, **named, epsilon=scope.constant(epsilon, y.dtype))
    result.exceeds_half = any(parameter.exceeds_half for parameter in parameters)
    return result


@idiom("mul", "add")
def affine_norm(scope: MilScope, result: Value, *_: Value) -> MilValue | None:
    for normal, op, x, parameters in as_affine_norms(result):
        spread = tuple(size if axis in op.axes else 1 for axis, size in enumerate(x.shape))
        fits = all(p.is_constant and with_rank(p.shape, x.rank) == spread for p in parameters)
        if op.centered and op.axes and fits and x.rank <= MAX_RANK:
            scope.absorb(normal)
            shape = tuple(x.shape[axis] for axis in op.axes)
            return _layer_norm(scope, op, x, *(scope.reshape(scope[p], shape) for p in parameters))
    return None
