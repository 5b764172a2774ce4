"""Lets several calls of a model share their work on its weights, whatever their sizes.

A tensor's *rows* are its axes up to the last symbolic one, such as the batch and the tokens. An op that treats each row
alone runs once, on the rows of all the calls. Any other op, such as attention, runs for each call, on that call's own
tensors. So nothing is padded or masked, and no call can affect another.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dims import Atom, Dim, Shape
from tensorglass.ir.graph import Graph, Node, Value
from tensorglass.ir.ops.batching import with_rows
from tensorglass.ir.types import replace_at, with_rank

_WITH_WEIGHTS = ops.MatMul | ops.WeightOnlyMatMul | ops.Conv


def share_rows(graph: Graph, given: Collection[Atom]) -> Graph:
    """The caller counts the rows before the run, so their number must be a product of `given` symbols."""
    shared: set[Node] = set()
    for node in graph.nodes:
        is_wanted = isinstance(ops.anchor_of(node.op), _WITH_WEIGHTS) or any(x.producer in shared for x in node.inputs)
        if is_wanted and _treats_rows_alone(node):
            (factors, _), *others = dims.terms(_row_count(node.output.shape))
            if not others and all(factor in given for factor in factors):
                shared.add(node)

    @functools.cache
    def rows_of(count: Dim) -> ops.Rows:
        return ops.Rows(count, graph.fresh_symbol(), graph.fresh_symbol())

    def pack(x: Value, leading: int) -> Value:
        return tb.emit(ops.Pack(leading, rows_of(dims.product(x.shape[:leading]))), x)

    def unpack(x: Value, leading: Shape) -> Value:
        return tb.emit(ops.Unpack(leading, rows_of(dims.product(leading))), x)

    return _on_other_rows(graph, {node: rows_of(_row_count(node.output.shape)).total for node in shared}, pack, unpack)


def keep_last_rows(graph: Graph, outputs: Collection[str]) -> Graph:
    """Where it can, computes only the last row of these outputs, as a decoder needs only its last token's logits."""
    whole = {y for name, y in zip(graph.output_names, graph.outputs, strict=True) if name not in outputs}
    narrowed: set[Node] = {graph.exit}
    for node in reversed(graph.nodes):
        if _treats_rows_alone(node) and node.output not in whole and narrowed.issuperset(node.output.uses):
            shapes = [x.shape for x in (node.output, *node.inputs) if not dims.is_static(x.shape)]
            if shapes and all(_row_count(shape) == shape[_leading(shape) - 1] for shape in shapes):
                narrowed.add(node)

    def last_row(x: Value, leading: int) -> Value:
        count = x.shape[leading - 1]
        tb.require(dims.at_most(1, count), "there is no last row, as there are none")
        starts = replace_at((0,) * x.rank, leading - 1, count - 1)
        return tb.emit(ops.Slice(starts, with_rows(x.shape, leading, 1), (1,) * x.rank), x)

    return _on_other_rows(graph, dict.fromkeys(narrowed, 1), last_row, lambda x, _: x)


def widen_outputs(graph: Graph, outputs: Collection[str]) -> None:
    """NumPy takes longer to widen a token's 16-bit logits than a GPU takes to compute them."""
    with tb.Builder(graph) as builder:
        results = list(graph.outputs)
        for position, (name, y) in enumerate(zip(graph.output_names, results, strict=True)):
            if name in outputs and y.producer:
                builder.provenance = y.producer.provenance
                results[position] = tb.cast(y, y.dtype.wide)
        graph.exit.set_inputs(results)


def _on_other_rows(
    graph: Graph,
    counts: Mapping[Node, Dim],
    enter: Callable[[Value, int], Value],
    leave: Callable[[Value, Shape], Value],
) -> Graph:
    """A copy in which some nodes have another count of rows. Their values `enter` and `leave` that form."""
    copy, results = GraphCopy(graph), dict[Value, Value]()

    @functools.cache
    def outside(x: Value) -> Value:
        return leave(results[x], x.shape[: _leading(x.shape)]) if x in results else copy[x]

    @functools.cache
    def inside(x: Value, shape: Shape) -> Value:
        if x.shape != shape:
            return enter(tb.emit(ops.Broadcast(shape), outside(x)), _leading(shape))
        return results[x] if x in results else enter(copy[x], _leading(shape))

    with copy.builder:
        for node in graph.nodes:
            copy.builder.provenance = node.provenance
            if node not in counts:
                copy.add(node, list(map(outside, node.inputs)))
                continue
            op, shape = node.op, with_rows(node.output.shape, _leading(node.output.shape), counts[node])
            if isinstance(op, ops.Reshape):
                op = ops.Reshape(shape)
            elif isinstance(op, ops.Slice):
                op = ops.Slice(op.starts, shape, op.steps)
            operands = [inside(x, rowed) if (rowed := _as_rows(node, x)) else copy[x] for x in node.inputs]
            results[node.output] = copy.builder.add(op, operands).output
        return copy.finish(list(map(outside, graph.outputs)))


def _leading(shape: Shape) -> int:
    """How many axes are rows. With no symbolic one, a first axis of size 1 counts as a batch."""
    ends = (axis + 1 for axis, size in enumerate(shape) if not isinstance(size, int))
    return max(ends, default=int(shape[:1] == (1,)))


def _row_count(shape: Shape) -> Dim:
    return dims.product(shape[: _leading(shape)])


def _as_rows(node: Node, x: Value) -> Shape | None:
    """An operand's shape once it has all of the node's rows, or None for a constant that is the same for each."""
    y, leading = node.output, _leading(node.output.shape)
    if isinstance(node.op, ops.Reshape):
        return x.shape
    operands = node.op.split(node.inputs)[0] if isinstance(node.op, ops.Fused) else node.inputs
    weights = operands[1:] if isinstance(ops.anchor_of(node.op), _WITH_WEIGHTS) else ()
    ranked = with_rank(x.shape, y.rank)
    if x.is_constant and not isinstance(node.op, ops.Concat) and (x in weights or set(ranked[:leading]) == {1}):
        return None
    return *y.shape[:leading], *ranked[leading:]


def _treats_rows_alone(node: Node) -> bool:
    if len(node.outputs) != 1 or not node.inputs or 0 in node.output.shape:
        return False
    x, y, leading = node.inputs[0], node.output, _leading(node.output.shape)
    if not leading or (x.is_constant and not isinstance(node.op, ops.Pointwise)):
        return False
    if isinstance(node.op, ops.Reshape):
        return _leading(x.shape) > 0 and _row_count(x.shape) == _row_count(y.shape)
    if any(_leading(with_rank(operand.shape, y.rank)) > leading for operand in node.inputs):
        return False
    match op := ops.anchor_of(node.op):
        case ops.Pointwise():
            return True
        case ops.MatMul():
            return node.inputs[1].is_constant and node.inputs[1].rank == 2 and leading < y.rank
        case ops.WeightOnlyMatMul():
            return leading < y.rank
        case ops.Conv() | ops.Pool():
            return leading == 1 and not op.symbols() and (isinstance(op, ops.Pool) or node.inputs[1].is_constant)
        case ops.Reduce(axes=axes) | ops.Norm(axes=axes):
            return all(axis >= leading for axis in axes)
        case ops.Softmax(axis=axis) | ops.Concat(axis=axis):
            return axis >= leading
        case ops.Transpose():
            return op.permutation[:leading] == tuple(range(leading))
        case ops.Pad():
            return set(op.before[:leading] + op.after[:leading]) == {0} and node.inputs[1].is_constant
        case ops.Slice():
            is_whole = x.shape[:leading] == y.shape[:leading] and set(op.starts[:leading]) == {0}
            return is_whole and set(op.steps[:leading]) == {1} and dims.is_static(op.starts)
    return False
