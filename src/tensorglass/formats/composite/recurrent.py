"""Recurrent layers in one direction. Inputs are [time, batch, features], and states are [batch, hidden]."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

Activation = Callable[[Value], Value]


class CellWeights(NamedTuple):
    """The gates lie one after another along the first axis of each."""

    input: Value
    hidden: Value
    input_bias: Value | None = None
    hidden_bias: Value | None = None


class Cell(NamedTuple):
    projection: Value
    bias: Value | None
    """`projection` and `bias` do not depend on the state, so they are applied to all steps at once."""
    step: Callable[[Value, Sequence[Value]], list[Value]]
    """From one step's projected input and the states, the next states. The first of them is the output."""


def reorder_gates(parameter: Value, order: Sequence[int]) -> Value:
    """`order` gives, for each gate of the cell here, its place along the first axis of `parameter`."""
    gates = tb.split(parameter, 0, [parameter.shape[0] // len(order)] * len(order))
    return tb.concat([gates[place] for place in order], 0)


def plain_cell(weights: CellWeights, activation: Activation) -> Cell:
    recurrence = tb.swap_last_axes(weights.hidden)

    def step(projected: Value, states: Sequence[Value]) -> list[Value]:
        return [activation(tb.matmul(states[0], recurrence) + projected)]

    return Cell(weights.input, _sum(weights.input_bias, weights.hidden_bias), step)


def lstm_cell(
    weights: CellWeights,
    gate: Activation,
    candidate: Activation,
    output: Activation,
    peepholes: Value | None = None,
    coupled: bool = False,
    cell_limit: float | None = None,
) -> Cell:
    """The gates are input, output, forget and cell. If `coupled`, the forget gate is one minus the input gate."""
    recurrence = tb.swap_last_axes(weights.hidden)
    peep_i, peep_o, peep_f = [None] * 3 if peepholes is None else _gates(peepholes, 3)

    def step(projected: Value, states: Sequence[Value]) -> list[Value]:
        hidden, cell = states
        i, o, f, c = _gates(tb.matmul(hidden, recurrence) + projected, 4)
        admitted = gate(_peep(i, peep_i, cell))
        kept = 1 - admitted if coupled else gate(_peep(f, peep_f, cell))
        cell = kept * cell + admitted * candidate(c)
        cell = cell if cell_limit is None else tb.clip(cell, -cell_limit, cell_limit)
        return [gate(_peep(o, peep_o, cell)) * output(cell), cell]

    return Cell(weights.input, _sum(weights.input_bias, weights.hidden_bias), step)


def _peep(x: Value, peephole: Value | None, cell: Value) -> Value:
    return x if peephole is None else x + peephole * cell


def gru_cell(weights: CellWeights, gate: Activation, candidate: Activation, reset_after: bool) -> Cell:
    """The gates are update, reset and candidate. `reset_after` applies the reset after the matmul, not to the state."""
    recurrence = tb.swap_last_axes(weights.hidden)
    size = recurrence.shape[0]
    for_gates, for_candidate = tb.split(recurrence, 1, [2 * size, size])
    folded_bias, reset_bias = weights.hidden_bias, None
    if reset_after and folded_bias is not None:
        gate_bias, reset_bias = tb.split(folded_bias, 0, [2 * size, size])
        folded_bias = tb.pad_axis(gate_bias, 0, 0, size)

    def step(projected: Value, states: Sequence[Value]) -> list[Value]:
        (hidden,) = states
        xz, xr, xc = _gates(projected, 3)
        if reset_after:
            hz, hr, hc = _gates(tb.matmul(hidden, recurrence), 3)
            recalled = gate(xr + hr) * (hc if reset_bias is None else hc + reset_bias)
        else:
            hz, hr = _gates(tb.matmul(hidden, for_gates), 2)
            recalled = tb.matmul(gate(xr + hr) * hidden, for_candidate)
        update = gate(xz + hz)
        return [(1 - update) * candidate(xc + recalled) + update * hidden]

    return Cell(weights.input, _sum(weights.input_bias, folded_bias), step)


def run(
    cell: Cell, x: Value, initial: Sequence[Value], reverse: bool = False, lengths: Value | None = None
) -> tuple[Value, list[Value]]:
    """Every step's output, and the last states. Past a row's length, its states stay and its outputs are zero."""
    projected = tb.matmul(x, tb.swap_last_axes(cell.projection))
    projected = projected if cell.bias is None else projected + cell.bias
    steps = x.shape[0]
    row_lengths = None if lengths is None else tb.unsqueeze(tb.cast(lengths, DType.I64), 1)

    def advance(index: Dim, states: list[Value]) -> tuple[None, list[Value], list[Value]]:
        following = cell.step(tb.index_axis(tb.flip(projected, 0) if reverse else projected, 0, index), states)
        if row_lengths is None:
            return None, following, following[:1]
        active = row_lengths > (steps - 1 - index if reverse else index)
        kept = [tb.where(active, new, old) for new, old in zip(following, states, strict=True)]
        return None, kept, [tb.where(active, following[0], 0)]

    if steps == 1:
        _, last, (output,) = advance(0, list(initial))
        return tb.unsqueeze(output, 0), last
    last, (outputs,) = tb.loop(steps, initial, advance)
    return tb.flip(outputs, 0) if reverse else outputs, last


def _gates(x: Value, count: int) -> list[Value]:
    return tb.split(x, -1, [dims.floordiv(x.shape[-1], count)] * count)


def _sum(a: Value | None, b: Value | None) -> Value | None:
    return a + b if a and b else a or b
