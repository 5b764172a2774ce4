"""Recurrent layers. Their states are inputs, which they overwrite for the next call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.composite import (
    recurrent,
)
from tensorglass.formats.composite.operands import split_axis
from tensorglass.formats.tflite import tensors
from tensorglass.formats.tflite.operators.arguments import activated, activation, biased
from tensorglass.formats.tflite.program import Tensor
from tensorglass.formats.tflite.registry import (
    TfliteCall,
    operator,
)
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.graph import Value

_Inputs = Sequence[Value | None]
_QUANTIZED = "With quantized activations the gates are computed in float32, and the states are rounded after each step."
_NO_AUXILIARY = "An auxiliary input is refused."
_NORM_EPSILON = 1e-8


class _Layer(NamedTuple):
    cell: recurrent.Cell
    states: Sequence[int]
    """The positions of its states among the operation's inputs."""


def _real(codes: Value, tensor: Tensor) -> Value:
    return tensors.dequantize(codes, tensor) if tensors.is_quantized(tensor) else codes


def _stored(x: Value, tensor: Tensor) -> Value:
    return tensors.quantize(x, tensor) if tensors.is_quantized(tensor) else x


def _keep(call: TfliteCall, position: int, state: Value) -> None:
    if (tensor := call.tensor(position)).is_variable:
        call.state[tensor.name] = tb.reshape(state, tensor.shape)


def _bias(call: TfliteCall, bias: Value | None, position: int) -> Value | None:
    return tensors.dequantize(bias, call.tensor(position)) if bias and bias.dtype.is_integer else bias


def _required(value: Value | None) -> Value:
    if value is None:
        raise ModelError("one of its weights is missing")
    return value


def _stacked(matrices: Sequence[Value]) -> Value:
    """The gates' weights as one matrix. Quantized ones stay so, with a scale for each row."""
    decoded = [made[1] for x in matrices if (made := x.made_by(ops.Pointwise)) and made[0].name == "dequantize"]
    if len(decoded) < len(matrices):
        return tb.concat(matrices, 0)
    rows = [[codes, *(tb.broadcast_to(x, (codes.shape[0], 1)) for x in others)] for codes, *others in decoded]
    return tb.apply("dequantize", *(tb.concat(parts, 0) for parts in zip(*rows, strict=True)))


def _times(x: Value, *matrices: Value) -> Value:
    return tb.matmul(x, tb.swap_last_axes(_stacked(matrices)))


def _plain(call: TfliteCall, inputs: _Inputs, first: int) -> _Layer:
    """From the input `first` on come two matrices, the bias and the state."""
    weights, hidden, bias = map(_required, inputs[first : first + 3])

    def step(projected: Value, states: Sequence[Value]) -> list[Value]:
        return [activation(call.options.activation, _times(states[0], hidden) + projected)]

    return _Layer(recurrent.Cell(weights, bias, step), [first + 3])


def _lstm(call: TfliteCall, inputs: _Inputs, first: int, first_state: int, norms: _Inputs = ()) -> _Layer:
    """From the input `first` on come 4 matrices for the input, 4 for the state, 3 peepholes, 4 biases and a projection.

    The gates are input, forget, cell and output. If the first is left out, it is one minus the second.
    """
    options, own = call.options, inputs[first:]
    gates = range(0 if own[0] else 1, 4)
    peepholes, projection = (own[8], own[9], None, own[10]), own[15]
    *biases, projection_bias = (_bias(call, own[place], first + place) for place in (11, 12, 13, 14, 16))
    hidden_tensor, cell_tensor = call.tensor(first_state), call.tensor(first_state + 1)
    is_normalized = any(norms)

    def step(projected: Value, states: Sequence[Value]) -> list[Value]:
        cell = _real(states[1], cell_tensor)
        total = _times(_real(states[0], hidden_tensor), *(_required(own[4 + gate]) for gate in gates)) + projected
        sums = dict(zip(gates, tb.split(total, -1, [cell.shape[-1]] * len(gates)), strict=True))

        def gate(index: int, cell: Value) -> Value:
            x = sums[index] + peephole * cell if (peephole := peepholes[index]) else sums[index]
            if is_normalized:
                x = tb.norm(x, [-1], _NORM_EPSILON, centered=True) * _required(norms[index]) + _required(biases[index])
            return x

        kept = tb.sigmoid(gate(1, cell))
        admitted = tb.sigmoid(gate(0, cell)) if 0 in gates else 1 - kept
        cell = _clipped(kept * cell + admitted * activation(options.activation, gate(2, cell)), options.cell_clip)
        hidden = tb.sigmoid(gate(3, cell)) * activation(options.activation, cell)
        if projection:
            hidden = _times(hidden, projection)
            hidden = _clipped(hidden + projection_bias if projection_bias else hidden, options.projection_clip)
        return [_stored(hidden, hidden_tensor), _stored(cell, cell_tensor)]

    bias = None if is_normalized else tb.concat([_required(biases[gate]) for gate in gates], 0)
    weights = _stacked([_required(own[gate]) for gate in gates])
    return _Layer(recurrent.Cell(weights, bias, step), [first_state, first_state + 1])


def _clipped(x: Value, limit: float) -> Value:
    return tb.clip(x, -limit, limit) if limit > 0 else x


def _run(call: TfliteCall, layer: _Layer, x: Value | None, reverse: bool = False) -> Value:
    """`x` is a sequence, or the matrix of one step."""
    x = _required(x)
    is_step = x.rank == 2
    by_batch = not is_step and not getattr(call.options, "time_major", True)
    steps = tb.unsqueeze(x, 0) if is_step else tb.transpose(x, (1, 0, 2)) if by_batch else x
    initial = [tb.reshape(call.codes(position), (steps.shape[1], -1)) for position in layer.states]
    y, last = recurrent.run(layer.cell, steps, initial, reverse)
    for position, state in zip(layer.states, last, strict=True):
        _keep(call, position, state)
    y = _real(y, call.tensor(layer.states[0]))
    return tb.squeeze(y, 0) if is_step else tb.transpose(y, (1, 0, 2)) if by_batch else y


def _both_ways(call: TfliteCall, forward: _Layer, backward: _Layer, x: Value | None, auxiliary: _Inputs) -> list[Value]:
    if any(auxiliary):
        raise UnsupportedError("an auxiliary input is not supported")
    outputs = [_run(call, forward, x), _run(call, backward, x, reverse=True)]
    return [tb.concat(outputs, -1)] if call.options.merge else outputs


@operator("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", takes="weights")
def rnn(call: TfliteCall, *inputs: Value) -> Value:
    return _run(call, _plain(call, inputs, 1), inputs[0])


@operator("BIDIRECTIONAL_SEQUENCE_RNN", takes="weights", note=_NO_AUXILIARY)
def bidirectional_rnn(call: TfliteCall, *inputs: Value | None) -> list[Value]:
    return _both_ways(call, _plain(call, inputs, 1), _plain(call, inputs, 5), inputs[0], inputs[9:])


@operator("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", takes="weights", note=_QUANTIZED)
def lstm(call: TfliteCall, *inputs: Value | None) -> Value:
    if getattr(call.options, "kernel_type", 0):
        raise UnsupportedError("only the full kernel is supported, and not the basic one")
    return _run(call, _lstm(call, inputs, 1, 18, inputs[20:]), inputs[0])


@operator("BIDIRECTIONAL_SEQUENCE_LSTM", takes="weights", note=_NO_AUXILIARY)
def bidirectional_lstm(call: TfliteCall, *inputs: Value | None) -> list[Value]:
    return _both_ways(call, _lstm(call, inputs, 1, 35), _lstm(call, inputs, 18, 37), inputs[0], inputs[39:])


@operator("SVDF", takes="weights")
def svdf(call: TfliteCall, x: Value, by_feature: Value, by_time: Value, bias: Value | None, state: Value) -> Value:
    """Each filter keeps its last few responses, and a unit is the sum of `rank` filters."""
    batch, (filters, memory), tensor = x.shape[0], by_time.shape, call.tensor(4)
    earlier = tb.narrow(tb.reshape(call.codes(4), (batch, filters, memory)), 2, 1, memory - 1)
    responses = tb.concat([earlier, tb.unsqueeze(_stored(_times(x, by_feature), tensor), 2)], 2)
    _keep(call, 4, responses)
    products = split_axis(_real(responses, tensor) * by_time, 1, filters // call.options.rank)
    y = tb.reduce("sum", products, [2, 3], keep=False)
    return activated(call, biased(call, y, bias, -1, factors=(4, 2)))
