"""Splits gathers and matmuls whose operands are too long on some axis.

The target's limit is not known, so each split is offered with several piece lengths, the longest first.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.ir.dtypes import DType
from tensorglass.targets.repair.patch import Patch, Rewrite, require

_LIMITS = (65536, 32768, 16384, 8192, 4096, 2048, 1024, 512, 256)
_MOST_PIECES = 64


def _spans(length: int, limit: int) -> list[tuple[int, int]]:
    require(length <= limit * _MOST_PIECES)
    return [(start, min(start + limit, length)) for start in range(0, length, limit)]


def _matmul(p: Patch, limit: int) -> OnnxValue:
    """The columns are joined, and the parts of the inner axis are summed."""
    a, b = p.inputs[:2]
    require(p.rank(a) >= 2 and p.rank(b) >= 2)
    inner_axis, (*_, inner, columns) = p.rank(b) - 2, p.shape(b)
    require(max(inner, columns) > limit)
    depths = _spans(inner, limit)
    lefts = [p.slice(a, p.rank(a) - 1, *span) for span in depths] if len(depths) > 1 else [a]
    parts = []
    for span in _spans(columns, limit):
        strip = p.slice(b, inner_axis + 1, *span) if columns > limit else b
        rights = [p.slice(strip, inner_axis, *depth) for depth in depths] if len(depths) > 1 else [strip]
        terms = [p.call("MatMul", left, right) for left, right in zip(lefts, rights, strict=True)]
        parts.append(functools.reduce(functools.partial(p.call, "Add"), terms))
    return p.concat(parts, p.rank(p.output) - 1)


def _gemm(p: Patch, limit: int) -> OnnxValue:
    a, b, bias = p.inputs[0], p.inputs[1], p.input(2)
    axis = 0 if p.attributes.get("transB") else 1
    columns = p.shape(b)[axis]
    require(columns > limit)
    parts = []
    for span in _spans(columns, limit):
        is_cut = bias and p.shape(bias)[-1:] == (columns,)
        offsets = [p.slice(bias, p.rank(bias) - 1, *span) if is_cut else bias] if bias else []
        parts += p.again(a, p.slice(b, axis, *span), *offsets)
    return p.concat(parts, 1)


def _gather(p: Patch, limit: int) -> OnnxValue:
    """Each piece of the table gives a row for every index, and another Gather picks among them.

    No arithmetic touches the rows, so NaN and infinities stay where they are.
    """
    table, axis = p.inputs[0], p.axis()
    rows, count = p.shape(table)[axis], math.prod(p.shape(p.inputs[1]))
    require(rows > limit)
    spans = _spans(rows, limit)

    def number(value: int) -> OnnxValue:
        return p.constant(np.array(value, np.int64))

    index = p.reshape(p.cast(p.inputs[1], DType.I64), [count])
    # An index that is out of range at either end lands past the last piece, and fails there as it did before.
    wrapped = p.call("Where", p.call("Less", index, number(-rows)), number(rows), p.call("Add", index, number(rows)))
    index = p.call("Where", p.call("Less", index, number(0)), wrapped, index)
    piece = p.call("Div", index, number(limit))
    within = p.call("Sub", index, p.call("Mul", piece, number(limit)))
    within_last = p.call("Max", p.call("Sub", index, number(spans[-1][0])), number(0))
    found = [
        p.call("Gather", p.slice(table, axis, *span), within_last if span == spans[-1] else within, axis=axis)
        for span in spans
    ]

    # The rows among which one Gather picks must keep to the limit too.
    step, result = max(limit // count - 1, 1), found[0]
    for done in range(0, len(found) - 1, step):
        rivals = [result, *found[done + 1 : done + 1 + step]]
        choice = p.call("Clip", p.call("Sub", piece, number(done)), number(0), number(len(rivals) - 1))
        places = p.call("Add", p.call("Mul", choice, number(count)), np.arange(count, dtype=np.int64))
        result = p.call("Gather", p.concat(rivals, axis), places, axis=axis)
    return p.reshape(result, p.shape(p.output))


SPLITS = [
    Rewrite(f"split {{op}} into pieces of at most {limit:,}", (op_type,), functools.partial(write, limit=limit))
    for op_type, write in (("MatMul", _matmul), ("Gemm", _gemm), ("Gather", _gather))
    for limit in _LIMITS
]
