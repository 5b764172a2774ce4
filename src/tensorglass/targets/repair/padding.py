"""Runs a detector's heads on a fixed number of rows, where the data decides how many there are.

A head treats each box alike and by itself. So rows of zeros can be added before it and dropped after it, and no result
changes. The count must have a bound that the model itself sets, so no box is ever lost.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorglass.errors import ModelError
from tensorglass.formats.onnx.editing.folding import QUANTIZERS, fold_constants, read
from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxNode, OnnxValue
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.graph import Node
from tensorglass.ir.types import replace_at
from tensorglass.targets.data_sizes import MOST_PADDED_ROWS, DataSizes
from tensorglass.targets.repair.candidate import Candidate, Change, named_constant
from tensorglass.targets.repair.tidying import VIEWS

_ROWS = dims.symbol("rows")


class Head(NamedTuple):
    """Nodes that work row by row on one count."""

    nodes: list[str]
    most: int
    rows: dict[str, tuple[int, tuple[int, ...]]]
    """For each of their tensors that has those rows, the axis and the padded shape."""


def find_heads(graph: OnnxGraph, heavy: Collection[str]) -> Iterator[Head]:
    """A head starts at one of the `heavy` nodes, and takes in what follows from that alone."""
    sizes, heads = DataSizes(read(graph)), dict[Dim, Head]()
    starts = _starts([node for node in graph.nodes if node.name in heavy])
    for node in graph.nodes:
        operands = node.reads[:1] if node.op_type in VIEWS else node.reads
        tensors = [x for x in (*operands, *node.writes) if not x.is_constant]
        varying = [x for x in tensors if x.name not in sizes.values or not dims.is_static(sizes.values[x.name].shape)]
        rows = {x.name: found for x in varying if (found := sizes.rows(x.name))}
        counts = {count for _, count in rows.values()}
        if len(counts) != 1 or not all(x.name in rows for x in (*varying, *node.writes)):
            continue
        (count,) = counts
        head = heads.setdefault(count, Head([], sizes.limits.most(count), {}))
        follows = all(x.name in head.rows for x in operands if x.name in rows)
        if 0 < head.most <= MOST_PADDED_ROWS and (node in starts or follows) and _is_row_wise(node, sizes, count):
            head.nodes.append(node.name)
            for name, (axis, _) in rows.items():
                head.rows[name] = axis, dims.static(replace_at(sizes.values[name].shape, axis, head.most))
    return (head for head in heads.values() if head.nodes)


def _starts(heavy: Sequence[OnnxNode]) -> set[OnnxNode]:
    """A provider takes a quantized operator only with the quantizers that feed it."""
    found, pending = set(heavy), list(heavy)
    while pending:
        makers = [node for x in pending.pop().reads if (node := x.producer()) and node.op_type in QUANTIZERS]
        found.update(makers)
        pending += makers
    return found


def _is_row_wise(node: OnnxNode, sizes: DataSizes, count: Dim) -> bool:
    """The node is read by itself, so one rule for each op of the IR covers every operator."""
    if node.op_type in VIEWS:
        x, y = (sizes.values.get(value.name) for value in (node.reads[0], node.writes[0]))
        return x is not None and y is not None and _keeps_rows(x.shape, y.shape, count)
    part = node.graph.extract([node], node.writes)
    if not node.is_pure:
        return False
    types = {x.name: sizes.values[x.name].type for x in part.inputs}
    types = {name: type.with_shape([_ROWS if n == count else n for n in type.shape]) for name, type in types.items()}
    try:
        return all(map(_is_row_wise_op, read(part, types).nodes))
    except ModelError:
        return False


def _is_row_wise_op(node: Node) -> bool:
    op, shapes = node.op, [x.shape for x in (*node.inputs, *node.outputs) if not dims.is_static(x.shape)]
    if isinstance(op, ops.Check) or not (shapes or op.symbols()):
        return True
    if len(node.outputs) != 1 or _ROWS not in node.output.shape or not node.inputs:
        return False
    if any([size for size in shape if not isinstance(size, int)] != [_ROWS] for shape in shapes):
        return False
    axis, x = node.output.shape.index(_ROWS), node.inputs[0]
    match op:
        case ops.Pointwise():  # on rows of zeros, integers might be divided by zero
            return op.name not in ("div", "mod", "fmod", "pow") or x.dtype.is_float
        case ops.MatMul() | ops.WeightOnlyMatMul() | ops.Reduce() | ops.Transpose() | ops.Broadcast() | ops.Concat():
            return True  # an axis that they sum over or join along does not come out with its own size
        case ops.Reshape():
            return _keeps_rows(x.shape, op.shape, _ROWS)
        case ops.Conv() | ops.ConvTranspose() | ops.Pool():
            return axis == 0
        case ops.Softmax() | ops.Cumulative() | ops.TopIndices():
            return axis != op.axis
        case ops.Norm():
            return axis not in op.axes
        case ops.Gather() | ops.Resample():
            return x.shape[op.axis] != _ROWS and node.inputs[1].is_constant
        case ops.Slice():
            return (op.starts[axis], op.steps[axis]) == (0, 1) and dims.is_static(op.starts)
        case ops.Pad():
            return op.before[axis] == 0
    return False


def _keeps_rows(before: Shape, after: Shape, count: Dim) -> bool:
    """Whether a reshape leaves each element in its row."""
    if count not in before or count not in after:
        return False
    return dims.product(before[: before.index(count)]) == dims.product(after[: after.index(count)])


def padded(candidate: Candidate, head: Head) -> Candidate:
    graph = candidate.graph.copy()
    padder = _Padder(head)
    nodes = {node.name: node for node in graph.nodes}
    for name in head.nodes:
        padder.widen(nodes[name])
    graph.remove_dead_code()
    fold_constants(graph)
    change = Change(f"fixed at {head.most:,}, by padding, a number of rows that depends on data")
    return replace(candidate, graph=graph, changes=candidate.changes + Counter({change: len(head.nodes)}))


class _Padder:
    """Each result is cut back to its true rows, and the cuts that nothing outside the head reads are dead code."""

    def __init__(self, head: Head) -> None:
        self._head = head
        self._count: OnnxValue | None = None
        self._wide: dict[str, OnnxValue] = {}

    def widen(self, node: OnnxNode) -> None:
        """Puts a copy that works on padded tensors in the node's place."""
        rows, names = self._head.rows, node.graph.context.names
        values = {x: self._widened(x, node) if x.name in rows else x for x in node.reads}
        values |= {y: OnnxValue(name=names.claim(f"{y.name}/padded")) for y in node.writes}
        wide = node.copy(values)
        if node.op_type in VIEWS:
            wide.become("Reshape", [wide.inputs[0], _numbers(node, *rows[node.writes[0].name][1])])
        node.prepend([wide])
        for y in node.writes:
            self._wide[y.name] = values[y]
            cut = node.call_before("Slice", values[y], _numbers(node, 0), self._count, _numbers(node, rows[y.name][0]))
            cut.tensor_type = y.tensor_type
            y.hand_over_to(cut)
        node.discard()

    def _widened(self, x: OnnxValue, reader: OnnxNode) -> OnnxValue:
        if x.name not in self._wide:
            (axis, shape), call = self._head.rows[x.name], reader.call_before
            self._count = self._count or call("Shape", x, start=axis, end=axis + 1)
            lacking = call("Sub", _numbers(reader, self._head.most), self._count)
            filled = call("Pad", x, call("Concat", _numbers(reader, 0), lacking, axis=0), None, _numbers(reader, axis))
            # It changes nothing, but any engine's inference can tell the shape of its result.
            self._wide[x.name] = call("Reshape", filled, _numbers(reader, *shape))
        return self._wide[x.name]


def _numbers(reader: OnnxNode, *numbers: int) -> OnnxValue:
    return named_constant(reader.graph, np.array(numbers, np.int64), f"{reader.name}/constant")
