"""Nodes on fewer axes, between reshapes. Where neighbours are rewritten too, the reshapes between them merge."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.ir.types import with_rank
from tensorglass.targets.repair.patch import Patch, RewriteTable, require

RANKS = RewriteTable()
_SENTENCE = "lowered the rank of {op}"
_ELEMENTWISE = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu Cos
    Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less
    LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor
"""
_REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"
"""Those that may be taken over one run of axes after another."""

Shape = tuple[int, ...]


def _lowered(p: Patch, x: OnnxValue, shape: Sequence[int]) -> OnnxValue:
    return x if tuple(shape) == p.shape(x) else p.seam(p.reshape(x, shape))


def _restored(p: Patch, results: Sequence[OnnxValue]) -> list[OnnxValue]:
    return [p.seam(p.reshape(y, p.shape(output))) for y, output in zip(results, p.outputs, strict=True)]


def _merged(shapes: Sequence[Shape]) -> list[Shape]:
    """Shapes that broadcast, with each run of axes joined on which the same ones stretch."""
    rank = max(map(len, shapes))
    columns = [column for column in zip(*(with_rank(s, rank) for s in shapes), strict=True) if set(column) != {1}]
    runs = [list(run) for _, run in itertools.groupby(columns, lambda column: [size == 1 for size in column])]
    return [tuple(math.prod(column[i] for column in run) for run in runs) for i in range(len(shapes))]


def _around(shape: Shape, start: int, stop: int) -> Shape:
    return math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])


def _require_rank_over(p: Patch, rank: int) -> None:
    require(max(map(p.rank, (*p.node.reads, *p.outputs))) > rank)


def _merged_for_broadcast(p: Patch, shapes: Sequence[Shape]) -> list[Shape]:
    """The last axis is left alone where there is room, as the sizes that result are then smaller."""
    rank = max(map(len, shapes))
    leading = _merged([shape[:-1] for shape in shapes])
    if len(leading[0]) < 4 and len(leading[0]) + 1 < rank:
        return [(*outer, *(shape[-1:] or (1,))) for outer, shape in zip(leading, shapes, strict=True)]
    merged = [shape or (1,) for shape in _merged(shapes)]
    _require_rank_over(p, len(merged[0]))
    return merged


@RANKS.add(_ELEMENTWISE, _SENTENCE)
def _elementwise(p: Patch) -> list[OnnxValue]:
    shapes = _merged_for_broadcast(p, [p.shape(x) for x in p.inputs])
    return _restored(
        p, p.again(*(_lowered(p, x, s) if p.rank(x) else x for x, s in zip(p.inputs, shapes, strict=True)))
    )


@RANKS.add("Clip QuantizeLinear DequantizeLinear", _SENTENCE)
def _with_scalars(p: Patch) -> list[OnnxValue]:
    x, *others = p.inputs
    require(not p.attributes.get("block_size"))
    if all(math.prod(p.shape(other)) == 1 for other in others if other):
        return _restored(p, p.again(_lowered(p, x, _merged_for_broadcast(p, [p.shape(x)])[0]), *others))
    _require_rank_over(p, 3)
    return _restored(p, p.again(_lowered(p, x, _around(p.shape(x), p.axis(1), p.axis(1) + 1)), *others, axis=1))


@RANKS.add("Expand", _SENTENCE)
def _expand(p: Patch) -> list[OnnxValue]:
    old, new = _merged_for_broadcast(p, [p.shape(p.inputs[0]), p.shape(p.output)])
    return _restored(p, p.again(_lowered(p, p.inputs[0], old), list(new)))


@RANKS.add("Softmax LogSoftmax Hardmax Concat Split Gather ArgMax ArgMin TopK", _SENTENCE)
def _along_one_axis(p: Patch) -> list[OnnxValue]:
    _require_rank_over(p, 3)
    op_type = p.node.op_type
    axis = p.axis(-1 if op_type in ("Softmax", "LogSoftmax", "Hardmax", "TopK") else 0)
    data = p.inputs if op_type == "Concat" else p.inputs[:1]
    keep = 2 if axis == p.rank(data[0]) - 1 else 3
    operands = [_lowered(p, x, _around(p.shape(x), axis, axis + 1)[:keep]) for x in data]
    others = p.inputs[len(data) :]
    if op_type == "Gather":
        others = [_lowered(p, others[0], [math.prod(p.shape(others[0]))])]
    return _restored(p, p.again(*operands, *others, axis=1))


@RANKS.add("LayerNormalization RMSNormalization", _SENTENCE)
def _normalization(p: Patch) -> list[OnnxValue]:
    _require_rank_over(p, 2)
    shape, axis = p.shape(p.inputs[0]), p.axis(-1)
    rows, width, _ = _around(shape, axis, len(shape))
    require(all(p.shape(x) == shape[axis:] for x in p.inputs[1:] if x))
    weights = [_lowered(p, x, [width]) for x in p.inputs[1:] if x]
    return _restored(p, p.again(_lowered(p, p.inputs[0], [rows, width]), *weights, axis=-1))


@RANKS.add("Trilu", _SENTENCE)
def _triangle(p: Patch) -> list[OnnxValue]:
    _require_rank_over(p, 3)
    shape = p.shape(p.inputs[0])
    return _restored(p, p.again(_lowered(p, p.inputs[0], (math.prod(shape[:-2]), *shape[-2:])), *p.inputs[1:]))


@RANKS.add(_REDUCTIONS, _SENTENCE)
def _reduction(p: Patch) -> list[OnnxValue]:
    _require_rank_over(p, 3)
    x, shape = p.inputs[0], p.shape(p.inputs[0])
    axes = {axis % len(shape) for axis in p.listed(1, [])}
    require(axes or not p.attributes.get("noop_with_empty_axes"))
    groups = itertools.groupby(range(len(shape)), lambda axis: axis in axes or not axes)
    runs = [list(run) for is_reduced, run in groups if is_reduced]
    require(len(runs) == 1 or x.element.is_float)  # a mean of integers would round twice
    for run in reversed(runs):
        (x,) = p.again(p.seam(p.reshape(x, _around(shape, run[0], run[-1] + 1))), [1], keepdims=1)
        shape = shape[: run[0]] + shape[run[-1] + 1 :]
    return _restored(p, [x])


@RANKS.add("Slice", _SENTENCE)
def _slice(p: Patch) -> list[OnnxValue]:
    _require_rank_over(p, 3)
    x, shape, result = p.inputs[0], list(p.shape(p.inputs[0])), p.shape(p.output)
    starts, ends = (p.value(bound).tolist() for bound in p.inputs[1:3])
    axes = p.listed(3, range(len(starts)))
    steps = p.listed(4, [1] * len(starts))
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        axis %= len(shape)
        (x,) = p.again(p.seam(p.reshape(x, _around(tuple(shape), axis, axis + 1))), [start], [end], [1], [step])
        shape[axis] = result[axis]
    return _restored(p, [x])


@RANKS.add("MatMul", _SENTENCE)
def _matmul(p: Patch) -> list[OnnxValue]:
    a, b = map(p.shape, p.inputs)
    require(len(a) >= 2 and len(b) >= 2)
    left, right = _merged([a[:-2], b[:-2]])
    rows = a[-2]
    if right[-1:] == (1,):  # what shares one right-hand matrix is only more rows
        left, right, rows = left[:-1], right[:-1], left[-1] * rows
    _require_rank_over(p, len(left) + 2)
    shapes = (*left, rows, a[-1]), (*right, *b[-2:])
    return _restored(p, p.again(*(_lowered(p, x, shape) for x, shape in zip(p.inputs, shapes, strict=True))))


def _blocks(p: Patch) -> tuple[list[int], list[int]]:
    """The sizes of the runs of axes that a Transpose keeps together, and the order in which it leaves them."""
    shape = p.shape(p.inputs[0])
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    runs: list[list[int]] = []
    for axis in (long_axes.index(a) for a in p.attributes.get("perm", range(len(shape))[::-1]) if shape[a] > 1):
        if runs and runs[-1][-1] == axis - 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    stored = sorted(runs)
    return [math.prod(shape[long_axes[axis]] for axis in run) for run in stored], [stored.index(run) for run in runs]


@RANKS.add("Transpose", _SENTENCE)
def _transpose(p: Patch) -> list[OnnxValue]:
    sizes, order = _blocks(p)
    _require_rank_over(p, len(sizes))
    x = p.inputs[0]
    return _restored(p, p.again(_lowered(p, x, sizes), perm=order) if len(order) > 1 else [x])


@RANKS.add("Transpose", "wrote a Transpose as several of rank 4")
def _transpose_in_steps(p: Patch) -> list[OnnxValue]:
    sizes, order = _blocks(p)
    require(len(sizes) > 4)
    x, current = p.inputs[0], list(range(len(sizes)))
    for place, block in enumerate(order):
        if (found := current.index(block)) != place:
            parts = current[:place], current[place:found], [block], current[found + 1 :]
            (x,) = p.again(
                p.seam(p.reshape(x, [math.prod(sizes[b] for b in part) for part in parts])), perm=[0, 2, 1, 3]
            )
            current.insert(place, current.pop(found))
    return _restored(p, [x])
