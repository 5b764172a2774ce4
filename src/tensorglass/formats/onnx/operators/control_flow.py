"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.errors import ModelError
from tensorglass.formats.composite.control import Datum, as_tensors, branch, condition_of, of_any_rank, repeat, simplest
from tensorglass.formats.composite.ranks import AnyRank
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_Iteration = tuple[Value | None, Sequence[Datum], Sequence[Value]]
_ENDLESS = dims.MAX_SIZE
_MOST_RANKS = 6


@operator("If")
def if_(node: OnnxCall) -> list[Datum]:
    return branch(condition_of(node[0]), lambda: node.call("then_branch"), lambda: node.call("else_branch"))


@operator("Loop", note=f"A carried tensor may take {_MOST_RANKS} different ranks.")
def loop(node: OnnxCall) -> list[Datum]:
    count, condition = node.optional(0), node.optional(1)
    initial = [node.operand(position) for position in range(2, len(node.operands))]
    limit = _ENDLESS if count is None else dims.clamp(tb.dims_of(tb.reshape(count, ()))[0], 0, _ENDLESS)
    if condition is not None:
        limit = dims.select(tb.condition_of(condition), limit, 0)
    # With a count alone, the body's condition is passed on to the next iteration, but does not end the loop.
    counts_only = count is not None and condition is None
    index_shape, condition_shape = (_declared_scalar(node, position) for position in (0, 1))
    following: list[Datum] = []

    def iterate(index: Dim, carried: list[Datum]) -> _Iteration:
        flag = as_tensors(carried[-1:])[0] if counts_only else tb.constant(True)
        number = tb.reshape(tb.scalar(index, DType.I64), index_shape)
        results = node.call("body", number, tb.reshape(flag, condition_shape), *simplest(carried[: len(initial)]))
        if len(results) <= len(initial):
            raise ModelError(f"its body must give a condition and {len(initial)} carried values")
        following[:] = map(_with_few_ranks, of_any_rank(results[1 : 1 + len(initial)]), carried)
        answer = results[0].only_element() if isinstance(results[0], AnyRank) else results[0]
        go_on, *items = as_tensors([answer, *results[1 + len(initial) :]])
        return (None, [*following, tb.reshape(go_on, ())], items) if counts_only else (go_on, following, items)

    last, stacks = repeat(limit, [*of_any_rank(initial), *[tb.constant(True)] * counts_only], iterate)
    if dims.provably_at_most(1, limit):
        last = list(map(_with_ranks_of, last, following))
    return [*simplest(last[: len(initial)]), *stacks]


def _with_few_ranks(following: Datum, carried: Datum) -> Datum:
    """A value that gains an axis in each iteration would be traced without end."""
    is_full = isinstance(carried, AnyRank) and len(carried.tensors) >= _MOST_RANKS
    return _with_ranks_of(following, carried) if is_full else following


def _with_ranks_of(datum: Datum, other: Datum) -> Datum:
    if not isinstance(datum, AnyRank) or not isinstance(other, AnyRank):
        return datum
    return AnyRank.of(datum.restricted(other.tensors, f"a carried value takes more than {_MOST_RANKS} ranks"))


def _declared_scalar(node: OnnxCall, position: int) -> tuple[int, ...]:
    """Some exporters make a body's index or condition a vector of one element."""
    inputs = node.graph("body").input
    return (1,) if position < len(inputs) and inputs[position].type.tensor_type.shape.dim else ()


@operator("Scan")
def scan(node: OnnxCall) -> list[Value]:
    operands = [node[position] for position in range(node.opset < 9, len(node.operands))]
    scanned = node.integer("num_scan_inputs")
    if not 0 < scanned <= len(operands):
        raise ModelError(f"num_scan_inputs is {scanned}, but it has {len(operands)} inputs")
    states, inputs = operands[:-scanned], operands[-scanned:]
    if node.opset < 9:
        return _scan_batch(node, states, inputs)
    axes = _one_for_each(node, "scan_input_axes", inputs)
    inputs = [tb.move_axis(x, axis, 0) for x, axis in zip(inputs, axes, strict=True)]
    last, stacks = _scan(node, states, _directed(node, "scan_input_directions", inputs))
    stacks = _directed(node, "scan_output_directions", stacks)
    axes = _one_for_each(node, "scan_output_axes", stacks)
    return [*last, *(tb.move_axis(y, 0, axis) for y, axis in zip(stacks, axes, strict=True))]


def _scan(node: OnnxCall, states: Sequence[Value], inputs: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    def iterate(index: Dim, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        results = as_tensors(node.call("body", *carried, *(tb.index_axis(x, 0, index) for x in inputs)))
        return None, results[: len(states)], results[len(states) :]

    length, inputs = _same_length(inputs)
    return tb.loop(length, states, iterate)


def _scan_batch(node: OnnxCall, states: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
    """Opset 8: each row of a batch is scanned apart, as far as its own length."""
    lengths = node.optional(0)
    batch, operands = _same_length([*states, *inputs])

    def scan_row(index: Dim, _: list[Value]) -> tuple[None, list[Value], list[Value]]:
        row = [tb.index_axis(x, 0, index) for x in operands]
        longest, steps = _same_length(row[len(states) :])
        length = longest if lengths is None else tb.sizes_of(tb.index_axis(lengths, 0, index))[0]
        steps = [tb.narrow(x, 0, 0, length) for x in steps]
        last, stacks = _scan(node, row[: len(states)], _directed(node, "directions", steps))
        padded = [tb.assume_shape(tb.pad_axis(y, 0, 0, longest - length), (longest, *y.shape[1:])) for y in stacks]
        return None, [], [*last, *padded]

    return tb.loop(batch, [], scan_row)[1]


def _same_length(values: Sequence[Value]) -> tuple[Dim, list[Value]]:
    length = values[0].shape[tb.axis_of(0, values[0].rank)]
    return length, [tb.assume_shape(x, (length, *x.shape[1:])) for x in values]


def _one_for_each(node: OnnxCall, name: str, values: Sequence[Value]) -> tuple[int, ...]:
    numbers = node.integers(name, [0] * len(values))
    if len(numbers) != len(values):
        raise ModelError(f"{name} has {len(numbers)} elements, but must have {len(values)}")
    return numbers


def _directed(node: OnnxCall, name: str, values: Sequence[Value]) -> list[Value]:
    directions = _one_for_each(node, name, values)
    return [tb.flip(x, 0) if reverse else x for x, reverse in zip(values, directions, strict=True)]
