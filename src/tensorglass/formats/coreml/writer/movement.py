"""Views, and the ops that copy elements to new places. Above Core ML's highest rank, they work an axis at a time."""

from __future__ import annotations

import itertools

from tensorglass.formats.coreml.writer.builder import MAX_RANK, MilValue
from tensorglass.formats.coreml.writer.scope import MilScope, idiom, spelling
from tensorglass.formats.patterns import as_repetition, as_resize
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import replace_at, with_rank

_SAMPLING_MODES = {"half_pixel": "UNALIGN_CORNERS", "align_corners": "STRICT_ALIGN_CORNERS", "asymmetric": "DEFAULT"}


@spelling(ops.Reshape)
def reshape(scope: MilScope, op: ops.Reshape, x: Value) -> MilValue:
    return scope.reshape(scope[x], op.shape)


@spelling(ops.Transpose)
def transpose(scope: MilScope, op: ops.Transpose, x: Value) -> MilValue:
    return transposed(scope, scope[x], op.permutation)


def transposed(scope: MilScope, x: MilValue, permutation: tuple[int, ...]) -> MilValue:
    shape = tuple(x.shape[axis] for axis in permutation)
    if list(permutation) == sorted(permutation):
        return x
    if len(shape) <= MAX_RANK:
        return scope.call("transpose", shape, x=x, perm=permutation)
    order, wanted = ([axis for axis in axes if x.shape[axis] != 1] for axes in (range(len(shape)), permutation))
    y = x
    for place, axis in enumerate(wanted):
        if (start := order.index(axis)) != place:
            pairs = zip(order[start:], wanted[place:], strict=False)
            end = start + len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
            groups = order[:place], order[place:start], order[start:end], order[end:]
            merged = tuple(dims.product(x.shape[axis] for axis in group) for group in groups)
            y = transposed(scope, scope.reshape(y, merged), (0, 2, 1, 3))
            order = groups[0] + groups[2] + groups[1] + groups[3]
    return scope.reshape(y, shape)


@spelling(ops.Broadcast)
def broadcast(scope: MilScope, op: ops.Broadcast, x: Value) -> MilValue:
    return stretched(scope, scope[x], op.shape)


def stretched(scope: MilScope, x: MilValue, shape: Shape) -> MilValue:
    old = with_rank(x.shape, len(shape))
    if old == shape:
        return scope.reshape(x, shape)
    if len(shape) > MAX_RANK:
        for axis, size in enumerate(shape):
            y = scope.around(scope.reshape(x, (*shape[:axis], *old[axis:])), axis)
            x = stretched(scope, y, replace_at(y.shape, 1, size))
        return scope.reshape(x, shape)
    (x,) = scope.unify(x)
    if x.data is not None and x.data.size == 1:
        return scope.call("fill", shape, value=scope.reshape(x, ()), shape=scope.sizes.vector(shape))
    repeats = [
        1 if a == b else b if a == 1 else dims.select(dims.equal(a, 1), b, 1) for a, b in zip(old, shape, strict=True)
    ]
    return scope.call("tile", shape, x=scope.reshape(x, old), reps=scope.sizes.vector(repeats))


@spelling(ops.Slice)
def slice_(scope: MilScope, op: ops.Slice, x: Value) -> MilValue:
    return sliced(scope, scope[x], op)


def sliced(scope: MilScope, x: MilValue, op: ops.Slice) -> MilValue:
    spans = list(zip(x.shape, op.starts, op.sizes, op.steps, strict=True))
    if all((start, size, step) == (0, n, 1) for n, start, size, step in spans):
        return x
    if len(spans) > MAX_RANK:
        for axis, (_, start, size, step) in enumerate(spans):
            y = scope.around(x, axis)
            y = sliced(scope, y, ops.Slice((0, start, 0), replace_at(y.shape, 1, size), (1, step, 1)))
            x = scope.reshape(y, replace_at(x.shape, axis, size))
        return x
    if backwards := [axis for axis, step in enumerate(op.steps) if step < 0]:
        starts = tuple(n - 1 - start if step < 0 else start for n, start, _, step in spans)
        forwards = ops.Slice(starts, op.sizes, tuple(map(abs, op.steps)))
        return sliced(scope, scope.call("reverse", x.shape, x=x, axes=backwards), forwards)
    steps = [1 if size == 1 else step for _, _, size, step in spans]
    if not dims.is_static(op.starts) and set(steps) == {1}:  # Core ML can't infer sizes from a computed end
        sizes = [-1 if (start, size) == (0, n) else size for n, start, size, _ in spans]
        begin, extent = scope.sizes.vector(op.starts), scope.sizes.vector(sizes)
        return scope.call("slice_by_size", op.sizes, x=x, begin=begin, size=extent)
    ends = [start + size * step for start, size, step in zip(op.starts, op.sizes, steps, strict=True)]
    to_end = [dims.provably_at_most(n, end) for n, end in zip(x.shape, ends, strict=True)]
    return scope.call(
        "slice_by_index",
        op.sizes,
        x=x,
        begin=scope.sizes.vector(op.starts),
        end=scope.sizes.vector([0 if is_open else end for end, is_open in zip(ends, to_end, strict=True)]),
        stride=steps,
        begin_mask=[start == 0 for start in op.starts],
        end_mask=to_end,
        squeeze_mask=[False] * len(spans),
    )


@spelling(ops.Concat)
def concat(scope: MilScope, op: ops.Concat, *parts: Value) -> MilValue:
    return joined(scope, [scope[part] for part in parts], op.axis)


def joined(scope: MilScope, parts: list[MilValue], axis: int) -> MilValue:
    if len(parts[0].shape) <= MAX_RANK:
        return scope.concat(parts, axis)
    whole = scope.concat([scope.around(part, axis) for part in parts], 1)
    return scope.reshape(whole, replace_at(parts[0].shape, axis, whole.shape[1]))


@spelling(ops.Pad)
def pad(scope: MilScope, op: ops.Pad, x: Value, fill: Value) -> MilValue:
    return padded(scope, scope[x], op, scope[fill])


def padded(scope: MilScope, x: MilValue, op: ops.Pad, fill: MilValue | float) -> MilValue:
    x, fill = scope.unify(x, fill)
    amounts = list(zip(op.before, op.after, strict=True))
    if not any(n != 0 for n in op.before + op.after):
        return x
    if x.dtype.is_float and fill.data is not None and len(amounts) <= MAX_RANK and dims.is_static(op.before + op.after):
        shape = tuple(a + n + b for n, (a, b) in zip(x.shape, amounts, strict=True))
        return scope.call("pad", shape, x=x, pad=list(itertools.chain(*amounts)), mode="constant", constant_val=fill)
    for axis, ends in enumerate(amounts):
        before, after = (stretched(scope, fill, replace_at(x.shape, axis, n)) for n in ends)
        x = joined(scope, [before, x, after], axis)
    return x


def _from_start(scope: MilScope, indices: MilValue, length: Dim) -> MilValue:
    """From iOS 17, an index can't count from the end."""
    if indices.data is not None and (isinstance(length, int) or (indices.data >= 0).all()):
        return scope.constant(indices.data + (indices.data < 0) * length if isinstance(length, int) else indices.data)
    wrapped = scope.apply("add", indices, scope.sizes.scalar(length))
    return scope.select(scope.apply("less", indices, 0), wrapped, indices)


@spelling(ops.Gather)
def gather(scope: MilScope, op: ops.Gather, x: Value, indices: Value) -> MilValue:
    return _gathered(scope, scope[x], _from_start(scope, scope[indices], x.shape[op.axis]), op.axis)


def _gathered(scope: MilScope, x: MilValue, indices: MilValue, axis: int) -> MilValue:
    shape = replace_at(x.shape, axis, *indices.shape)
    if x.dtype is DType.BOOL:
        return scope.cast(_gathered(scope, scope.cast(x, DType.I32), indices, axis), DType.BOOL)
    if max(len(shape), len(x.shape), len(indices.shape)) > MAX_RANK:
        flat = scope.reshape(indices, (dims.product(indices.shape),))
        return scope.reshape(_gathered(scope, scope.around(x, axis), flat, 1), shape)
    if x.dtype.is_float or x.dtype.bits < 8:
        (x,) = scope.unify(x)
    return scope.call("gather", shape, x=x, indices=indices, axis=axis, batch_dims=0, validate_indices=False)


@spelling(ops.Scatter)
def scatter(scope: MilScope, op: ops.Scatter, x: Value, indices: Value, updates: Value) -> MilValue:
    places = _from_start(scope, scope[indices], x.shape[0])
    return scattered(scope, scope[x], places, scope[updates], op.combine or "update")


def scattered(scope: MilScope, x: MilValue, indices: MilValue, updates: MilValue, mode: str = "update") -> MilValue:
    if x.dtype is DType.BOOL:
        numbers = scattered(scope, scope.cast(x, DType.I32), indices, scope.cast(updates, DType.I32), mode)
        return scope.cast(numbers, DType.BOOL)
    data, rows = scope.unify(*(scope.around(y, 0) if len(x.shape) > MAX_RANK else y for y in (x, updates)))
    arguments = {"indices": indices, "updates": rows, "axis": int(len(x.shape) > MAX_RANK), "mode": mode}
    return scope.reshape(scope.call("scatter", data.shape, data=data, **arguments, validate_indices=False), x.shape)


@spelling(ops.Resample)
def resample(scope: MilScope, op: ops.Resample, x: Value, indices: Value, weights: Value) -> MilValue:
    last = scope.sizes.scalar(x.shape[op.axis] - 1)
    inside = scope.apply("minimum", scope.apply("maximum", scope[indices], 0), last)
    taps = _gathered(scope, scope.around(scope[x], op.axis), inside, 1)
    terms = scope.apply("mul", taps, scope.reshape(scope[weights], (*weights.shape, 1)))
    total = scope.call("reduce_sum", replace_at(terms.shape, 2), x=terms, axes=[2], keep_dims=False)
    return scope.reshape(total, replace_at(x.shape, op.axis, indices.shape[0]))


@idiom("resample")
def interpolation(scope: MilScope, result: Value, *_: Value) -> MilValue | None:
    if not (resized := as_resize(result)) or resized[1].mode != "linear" or 1 in result.shape[2:]:
        return None
    (x,), mode = scope.unify(scope[resized[0]]), _SAMPLING_MODES[resized[1].mapping]
    sizes = {"target_size_height": result.shape[2], "target_size_width": result.shape[3]}
    return scope.call("resize_bilinear", result.shape, x=x, **sizes, sampling_mode=mode)


@idiom("reshape")
def repetition(scope: MilScope, result: Value, repeated: Value) -> MilValue | None:
    if not result.dtype.is_float or not (found := as_repetition(result)):
        return None
    pixels, shape, (_, _, rows, columns) = found
    scope.absorb(repeated)
    (x,) = scope.unify(scope.reshape(scope[pixels], shape))
    return scope.call(
        "upsample_nearest_neighbor", result.shape, x=x, scale_factor_height=rows, scale_factor_width=columns
    )
