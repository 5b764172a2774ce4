"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.composite import activations, recurrent
from tensorglass.formats.composite.recurrent import Activation, Cell, CellWeights
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir import dims, partial
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], dict[str, float]]] = {
    "relu": (activations.relu, {}),
    "tanh": (tb.tanh, {}),
    "sigmoid": (tb.sigmoid, {}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1, "beta": 0}),
    "leakyrelu": (activations.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: tb.where(x >= alpha, x, 0), {"alpha": 1}),
    "scaledtanh": (activations.scaled_tanh, {"alpha": 1, "beta": 1}),
    "hardsigmoid": (activations.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (activations.elu, {"alpha": 1}),
    "softsign": (activations.softsign, {}),
    "softplus": (activations.softplus, {}),
}
"""Each function, and the defaults of its parameters."""


@operator("RNN")
def rnn(node: OnnxCall) -> list[Value]:
    layer = _Layer(node, gates=1)
    cells = [
        recurrent.plain_cell(weights, layer.clipped(activation))
        for weights, (activation,) in zip(layer.weights(), layer.activations("Tanh"), strict=True)
    ]
    return layer.run(cells, states=1)


@operator("GRU")
def gru(node: OnnxCall) -> list[Value]:
    layer = _Layer(node, gates=3)
    cells = [
        recurrent.gru_cell(weights, layer.clipped(f), layer.clipped(g), node.flag("linear_before_reset"))
        for weights, (f, g) in zip(layer.weights(), layer.activations("Sigmoid", "Tanh"), strict=True)
    ]
    return layer.run(cells, states=1)


@operator("LSTM", note="`clip` bounds the gates and not the cell state, as in ONNX Runtime.")
def lstm(node: OnnxCall) -> list[Value]:
    layer = _Layer(node, gates=4)
    functions = layer.activations("Sigmoid", "Tanh", "Tanh")
    peepholes = layer.by_direction(node.optional(7), 3 * layer.hidden)
    cells = [
        recurrent.lstm_cell(weights, layer.clipped(f), layer.clipped(g), h, p, node.flag("input_forget"))
        for weights, (f, g, h), p in zip(layer.weights(), functions, peepholes, strict=True)
    ]
    return layer.run(cells, states=2)


class _Layer:
    """The inputs and attributes that the three have in common."""

    def __init__(self, node: OnnxCall, gates: int) -> None:
        expect(node[0].rank == node[1].rank == node[2].rank == 3, "its input and its weights must have three axes")
        self._node, self._batch_first = node, node.flag("layout")
        direction = node.choice("direction", "forward", "reverse", "bidirectional")
        self._reversed = [False, True] if direction == "bidirectional" else [direction == "reverse"]
        self._x = self._time_first(node[0])
        self.hidden: Dim = node.integer("hidden_size") if node.has("hidden_size") else node[2].shape[2]
        self._rows = gates * self.hidden

    def _time_first(self, x: Value) -> Value:
        """Swaps the first two axes if the layout is batch first. For a state, that puts the directions first."""
        return tb.move_axis(x, 1, 0) if self._batch_first else x

    def by_direction(self, x: Value | None, *shape: Dim) -> Sequence[Value | None]:
        return [None] * len(self._reversed) if x is None else self._split(x, *shape)

    def _split(self, x: Value, *shape: Dim) -> list[Value]:
        x = tb.assume_shape(x, (len(self._reversed), *shape))
        return [tb.index_axis(x, 0, direction) for direction in range(len(self._reversed))]

    def weights(self) -> list[CellWeights]:
        node, rows = self._node, self._rows
        inputs, hiddens = self._split(node[1], rows, node[1].shape[2]), self._split(node[2], rows, self.hidden)
        biases = [tb.split(b, 0, [rows, rows]) if b else [] for b in self.by_direction(node.optional(3), 2 * rows)]
        return [CellWeights(w, r, *b) for w, r, b in zip(inputs, hiddens, biases, strict=True)]

    def activations(self, *defaults: str) -> list[list[Activation]]:
        """For each direction. A function takes the next alpha or beta only if it has that parameter."""
        each, total = len(defaults), len(defaults) * len(self._reversed)
        names = self._node.texts("activations", defaults * len(self._reversed))
        if len(names) not in (total, 2 * each):
            raise ModelError(f"it has {len(names)} activations, but needs {total}")
        given = {name: iter(self._node.reals(f"activation_{name}", ())) for name in ("alpha", "beta")}
        functions: list[Activation] = []
        for name in names:
            if name.lower() not in _ACTIVATIONS:
                raise UnsupportedError(f"the activation {name!r} is not supported")
            function, parameters = _ACTIVATIONS[name.lower()]
            chosen = {key: next(given[key], default) for key, default in parameters.items()}
            functions.append(functools.partial(function, **chosen))
        return [functions[start : start + each] for start in range(0, total, each)]

    def clipped(self, activation: Activation) -> Activation:
        if not self._node.has("clip"):
            return activation
        bound = self._node.real("clip")
        return lambda x: activation(tb.clip(x, -bound, bound))

    def run(self, cells: Sequence[Cell], states: int) -> list[Value]:
        lengths = self._lengths()
        initial = zip(*(self._initial(5 + state) for state in range(states)), strict=True)
        runs = [
            recurrent.run(cell, self._x, start, reverse, lengths)
            for cell, start, reverse in zip(cells, initial, self._reversed, strict=True)
        ]
        outputs = tb.stack([output for output, _ in runs], 1)
        finals = [tb.stack([last[state] for _, last in runs], 0) for state in range(states)]
        if lengths is not None:
            # The final state is the last output, and a row of no length has only outputs of zero.
            finals = [tb.where(tb.unsqueeze(lengths, 1) > 0, final, 0) for final in finals]
        return [tb.move_axis(outputs, 2, 0) if self._batch_first else outputs, *map(self._time_first, finals)]

    def _initial(self, position: int) -> list[Value]:
        given, shape = self._node.optional(position), (self._x.shape[1], self.hidden)
        if given is None:
            return [tb.full(shape, 0, self._x.dtype)] * len(self._reversed)
        return self._split(self._time_first(given), *shape)

    def _lengths(self) -> Value | None:
        """None if every row runs to the end."""
        lengths, (steps, batch, _) = self._node.optional(4), self._x.shape
        if lengths is None:
            return None
        lengths = tb.assume_shape(lengths, [batch])
        if lengths.known is not None and all(length == steps for length in partial.elements(lengths).flat):
            return None
        least, most = (tb.dims_of(tb.reduce(kind, lengths))[0] for kind in ("min", "max"))
        fits = dims.both(dims.at_most(0, least), dims.at_most(most, steps))
        tb.require(fits, "sequence_lens must be from 0 to {}, but it ranges from {} to {}", steps, least, most)
        return lengths
