"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from tensorglass.errors import ModelError
from tensorglass.formats.composite import (
    activations,
    recurrent,
)
from tensorglass.formats.composite.operands import split_axis, widen
from tensorglass.formats.coreml.operators.arguments import expect_rank
from tensorglass.formats.coreml.registry import operation
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value

_Activation = Literal["sigmoid", "tanh", "relu", "linear", "scaled_tanh", "hard_sigmoid", "sigmoid_hard"]
_Direction = Literal["forward", "reverse"]

_ACTIVATIONS: dict[str, recurrent.Activation] = {
    "sigmoid": tb.sigmoid,
    "relu": activations.relu,
    "linear": lambda x: x,
    **dict.fromkeys(("tanh", "scaled_tanh"), tb.tanh),
    **dict.fromkeys(("hard_sigmoid", "sigmoid_hard"), lambda x: activations.hard_sigmoid(x, 0.2)),
}
_LSTM_GATES, _GRU_GATES = (0, 2, 1, 3), (2, 0, 1)
"""For each gate of the shared cell, its place in MIL's weights."""


def _reordered(parameter: Value, order: Sequence[int]) -> Value:
    expect_rank(parameter, 1, 2)
    return recurrent.reorder_gates(widen(parameter), order)


def _weights(order: Sequence[int], input: Value, hidden: Value, *biases: Value | None) -> recurrent.CellWeights:
    return recurrent.CellWeights(
        _reordered(input, order), _reordered(hidden, order), *(bias and _reordered(bias, order) for bias in biases)
    )


def _run(cell: recurrent.Cell, x: Value, initial: Sequence[Value], reverse: bool, output_sequence: bool) -> list[Value]:
    """Returns the outputs and the last states. A reversed layer's outputs stay in the order of computing."""
    expect_rank(x, 3, 3)
    states = [tb.assume_shape(widen(state), (x.shape[1], *state.shape[-1:])) for state in initial]
    outputs, last = recurrent.run(cell, widen(tb.flip(x, 0) if reverse else x), states)
    return [tb.cast(y, x.dtype) for y in (outputs if output_sequence else tb.unsqueeze(last[0], 0), *last)]


@operation("rnn")
def rnn(
    x: Value,
    initial_h: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    direction: _Direction = "forward",
    output_sequence: bool = False,
    activation: _Activation = "tanh",
) -> list[Value]:
    cell = recurrent.plain_cell(_weights([0], weight_ih, weight_hh, bias), _ACTIVATIONS[activation])
    return _run(cell, x, [initial_h], direction == "reverse", output_sequence)


@operation("gru")
def gru(
    x: Value,
    initial_h: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    direction: _Direction = "forward",
    output_sequence: bool = False,
    recurrent_activation: _Activation = "sigmoid",
    activation: _Activation = "tanh",
    reset_after: bool = False,
    input_bias: Value | None = None,
) -> list[Value]:
    weights = _weights(_GRU_GATES, weight_ih, weight_hh, input_bias, bias)
    cell = recurrent.gru_cell(weights, _ACTIVATIONS[recurrent_activation], _ACTIVATIONS[activation], reset_after)
    return _run(cell, x, [initial_h], direction == "reverse", output_sequence)


@operation("lstm")
def lstm(
    x: Value,
    initial_h: Value,
    initial_c: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    peephole: Value | None = None,
    weight_ih_back: Value | None = None,
    weight_hh_back: Value | None = None,
    bias_back: Value | None = None,
    peephole_back: Value | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    output_sequence: bool = False,
    recurrent_activation: _Activation = "sigmoid",
    cell_activation: _Activation = "tanh",
    activation: _Activation = "tanh",
    clip: float | None = None,
) -> list[Value]:
    gate, candidate, output = (_ACTIVATIONS[name] for name in (recurrent_activation, cell_activation, activation))

    def cell(input: Value, hidden: Value, bias: Value | None, peephole: Value | None) -> recurrent.Cell:
        weights, peepholes = (
            _weights(_LSTM_GATES, input, hidden, bias),
            peephole and _reordered(peephole, _LSTM_GATES[:3]),
        )
        return recurrent.lstm_cell(weights, gate, candidate, output, peepholes, cell_limit=clip)

    first = cell(weight_ih, weight_hh, bias, peephole)
    if direction != "bidirectional":
        return _run(first, x, [initial_h, initial_c], direction == "reverse", output_sequence)
    if weight_ih_back is None or weight_hh_back is None:
        raise ModelError("a bidirectional layer needs weight_ih_back and weight_hh_back")
    second = cell(weight_ih_back, weight_hh_back, bias_back, peephole_back)
    halves = [split_axis(state, 1, 2) for state in (initial_h, initial_c)]
    forward, backward = (
        _run(half, x, [tb.index_axis(state, 1, side) for state in halves], side == 1, output_sequence)
        for side, half in enumerate((first, second))
    )
    backward[0] = tb.flip(backward[0], 0)
    return [tb.concat(pair, -1) for pair in zip(forward, backward, strict=True)]
