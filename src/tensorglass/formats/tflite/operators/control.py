"""The operators that shape a program: variables, calls, branches and loops."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.composite.control import as_tensors, condition_of, repeat
from tensorglass.formats.tflite.program import Operation
from tensorglass.formats.tflite.registry import (
    Datum,
    Handle,
    TfliteCall,
    as_value,
    operator,
)
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value


def variable_name(operation: Operation) -> str:
    """That of the variable to which a VAR_HANDLE refers."""
    return "/".join(filter(None, (operation.options.container, operation.options.name))) or "variable"


@operator("VAR_HANDLE")
def var_handle(call: TfliteCall) -> Handle:
    return Handle(variable_name(call.operation))


@operator("READ_VARIABLE", takes="anything")
def read_variable(call: TfliteCall, handle: Datum) -> Value:
    name = _name(handle)
    if name not in call.state:
        raise ModelError(f"nothing gives the variable {name!r} a value")
    return call.state[name]


@operator("ASSIGN_VARIABLE", takes="anything", note="A variable keeps its shape.")
def assign_variable(call: TfliteCall, handle: Datum, value: Datum) -> list[Value]:
    name, new = _name(handle), as_value(value)
    old = call.state.get(name, new)
    if new.dtype is not old.dtype:
        raise ModelError(f"it writes {new.type} to a variable of {old.type}")
    call.state[name] = tb.assume_shape(new, old.shape)
    return []


def _name(handle: Datum) -> str:
    if not isinstance(handle, Handle):
        raise ModelError("its first input must be a variable's handle")
    return handle.name


@operator("CALL_ONCE", note="It may only give constants to variables.")
def call_once(call: TfliteCall) -> list[Value]:
    """Its subgraph was read beforehand, for the variables' initial values."""
    return []


@operator("STABLEHLO_COMPOSITE", takes="anything")
def composite(call: TfliteCall, *inputs: Datum) -> list[Datum]:
    return call.read_subgraph(call.options.decomposition_subgraph, inputs)


@operator("IF", takes="anything", note="Both branches give results of the same ranks.")
def if_(call: TfliteCall, condition: Datum, *inputs: Datum) -> list[Value]:
    before = dict(call.state)

    def take(subgraph: int) -> list[Value]:
        _restore(call, before, list(before.values()))
        return [*map(as_value, call.read_subgraph(subgraph, inputs)), *(call.state[name] for name in before)]

    options, taken = call.options, condition_of(as_value(condition))
    results = tb.if_(taken, lambda: take(options.then_subgraph), lambda: take(options.else_subgraph))
    return _restore(call, before, results)


@operator("WHILE", takes="anything", note="A carried tensor keeps its rank.")
def while_(call: TfliteCall, *inputs: Datum) -> list[Datum]:
    """The variables are carried along with the tensors. Handles are not, as each must stay what it is."""
    options, names = call.options, list(call.state)

    def with_handles(values: Sequence[Value]) -> list[Datum]:
        supply = iter(values)
        return [x if isinstance(x, Handle) else next(supply) for x in inputs]

    def carried(data: Sequence[Datum]) -> list[Value]:
        pairs = list(zip(data, inputs, strict=True))
        if any(isinstance(old, Handle) and new != old for new, old in pairs):
            raise UnsupportedError("its body exchanges one variable's handle for another")
        return [*(as_value(new) for new, old in pairs if not isinstance(old, Handle)), *(call.state[x] for x in names)]

    def goes_on(data: Sequence[Datum]) -> Value:
        (condition,) = call.read_subgraph(options.condition_subgraph, data)
        return as_value(condition)

    def iterate(_: Dim, values: list[Any]) -> tuple[Value, list[Value], list[Value]]:
        following = call.read_subgraph(options.body_subgraph, with_handles(_restore(call, names, values)))
        return goes_on(following), carried(following), []

    limit = dims.select(tb.condition_of(goes_on(inputs)), dims.MAX_SIZE, 0)
    last, _ = repeat(limit, carried(inputs), iterate)
    return with_handles(_restore(call, names, as_tensors(last)))


def _restore(call: TfliteCall, names: Collection[str], values: Sequence[Value]) -> list[Value]:
    """Puts the last of `values` into the variables, and gives the rest."""
    own = len(values) - len(names)
    call.state.clear()
    call.state.update(zip(names, values[own:], strict=True))
    return list(values[:own])
