"""The operations that shape a program: constants, state, branches, loops and a classifier's result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.composite.control import Datum, as_tensors, branch, condition_of, repeat
from tensorglass.formats.composite.operands import flat
from tensorglass.formats.composite.sequences import Listed, Stacked
from tensorglass.formats.coreml.registry import MilCall, MilState, operation
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value

_ReadBlock = Callable[..., list[Any]]


@operation("const")
def const(val: Any) -> list[Any]:
    return [val]


@operation("read_state")
def read_state(input: Any) -> Value:
    return _state(input).value


@operation("write_state")
def write_state(input: Any, data: Value) -> list[Value]:
    state = _state(input)
    if data.dtype is not state.value.dtype:
        raise ModelError(f"it writes {data.type} to a state of {state.value.type}")
    state.value = tb.assume_shape(data, state.value.shape)
    return []


@operation("coreml_update_state")
def update_state(state: Any, value: Value) -> Value:
    write_state(state, value)
    return read_state(state)


@operation("cond", note="Both branches give results of the same ranks.")
def cond(call: MilCall, pred: Value) -> list[Datum]:
    if_true, if_false = _two_blocks(call)
    before = _contents(call)

    def take(block: _ReadBlock) -> list[Datum]:
        _restore(call, before)
        return [*_data(block()), *_contents(call)]

    return _restore(call, branch(condition_of(pred), lambda: take(if_true), lambda: take(if_false)))


@operation("while_loop", note="A carried tensor keeps its rank.")
def while_loop(call: MilCall, loop_vars: list[Any]) -> list[Datum]:
    test, body = _two_blocks(call)

    def condition(variables: Sequence[Datum]) -> Value:
        results = as_tensors(test(*variables))
        if len(results) != 1:
            raise ModelError(f"its first block must give one condition, but gives {len(results)} values")
        return results[0]

    def iterate(_: Dim, carried: list[Datum]) -> tuple[Value, list[Datum], list[Value]]:
        following = _data(body(*_restore(call, carried)))
        return condition(following), [*following, *_contents(call)], []

    limit = dims.select(tb.condition_of(condition(_data(loop_vars))), dims.MAX_SIZE, 0)
    return _restore(call, repeat(limit, [*loop_vars, *_contents(call)], iterate)[0])


@operation(
    "classify", note="The label is a number: for labels that are text, an index. The probabilities are a vector."
)
def classify(probabilities: Value, classes: Any) -> tuple[Value, Value]:
    scores = flat(probabilities)
    tb.require(dims.equal(scores.size, len(classes)), f"it has {len(classes)} classes, but {{}} scores", scores.size)
    best = tb.top_indices(scores, 0, 1, largest=True)
    label = best if isinstance(classes[0], str) else tb.gather(tb.constant(classes), best, 0)
    return tb.reshape(label, ()), scores


def _state(argument: Any) -> MilState:
    if not isinstance(argument, MilState):
        raise ModelError("its input must be a state")
    return argument


def _two_blocks(call: MilCall) -> Sequence[_ReadBlock]:
    if len(call.blocks) != 2:
        raise ModelError(f"it must have 2 blocks, but has {len(call.blocks)}")
    return call.blocks


def _data(values: Sequence[Any]) -> list[Datum]:
    if not all(isinstance(value, Value | Listed | Stacked) for value in values):
        raise UnsupportedError("only tensors and lists of them can pass through a branch or a loop")
    return list(values)


def _contents(call: MilCall) -> list[Datum]:
    return [state.value for state in call.states]


def _restore(call: MilCall, data: Sequence[Datum]) -> list[Datum]:
    """Puts the last of `data` into the states, and gives the rest."""
    own = len(data) - len(call.states)
    for state, value in zip(call.states, as_tensors(data[own:]), strict=True):
        state.value = value
    return list(data[:own])
