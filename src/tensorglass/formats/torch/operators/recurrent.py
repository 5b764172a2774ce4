"""LSTM, GRU and plain recurrent layers, as loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite import activations, recurrent
from tensorglass.formats.composite.recurrent import Cell, CellWeights
from tensorglass.formats.torch.operators.matmul import IN_TRAINING
from tensorglass.formats.torch.registry import aten
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value


def _reordered(weights: Sequence[Value], order: Sequence[int]) -> CellWeights:
    return CellWeights(*(recurrent.reorder_gates(x, order) for x in weights))


def _lstm(weights: Sequence[Value]) -> Cell:
    plain, projection = (weights[:-1], weights[-1]) if len(weights) % 2 else (weights, None)
    cell = recurrent.lstm_cell(_reordered(plain, (0, 3, 1, 2)), tb.sigmoid, tb.tanh, tb.tanh)
    if projection is None:
        return cell
    narrowing = tb.swap_last_axes(projection)

    def step(projected: Value, states: Sequence[Value]) -> list[Value]:
        hidden, memory = cell.step(projected, states)
        return [tb.matmul(hidden, narrowing), memory]

    return cell._replace(step=step)


def _layers(
    make_cell: Callable[[Sequence[Value]], Cell],
    x: Value,
    initial: Value | Sequence[Value],
    weights: Sequence[Value],
    _has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    if training and dropout > 0 and layers > 1:
        raise UnsupportedError(IN_TRAINING)
    states = [initial] if isinstance(initial, Value) else initial
    directions = 1 + bidirectional
    each = len(weights) // (layers * directions)
    x, finals = tb.move_axis(x, 0, 1) if batch_first else x, []
    for layer in range(layers):
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            cell = make_cell(weights[index * each : (index + 1) * each])
            first = [tb.index_axis(state, 0, index) for state in states]
            output, last = recurrent.run(cell, x, first, reverse=index % directions == 1)
            outputs.append(output)
            finals.append(last)
        x = tb.concat(outputs, 2)
    return [tb.move_axis(x, 0, 1) if batch_first else x, *(tb.stack(parts, 0) for parts in zip(*finals, strict=True))]


_CELLS: dict[str, Callable[[Sequence[Value]], Cell]] = {
    "lstm": _lstm,
    "gru": lambda weights: recurrent.gru_cell(_reordered(weights, (1, 0, 2)), tb.sigmoid, tb.tanh, reset_after=True),
    "rnn_tanh": lambda weights: recurrent.plain_cell(CellWeights(*weights), tb.tanh),
    "rnn_relu": lambda weights: recurrent.plain_cell(CellWeights(*weights), activations.relu),
}
for _name, _make_cell in _CELLS.items():
    aten(f"{_name}.input", note="Not packed sequences.")(functools.partial(_layers, _make_cell))
