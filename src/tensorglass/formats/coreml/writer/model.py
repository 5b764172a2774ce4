"""From a graph to a program, with the inputs, outputs and state that Core ML allows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensorglass.formats.coreml.program import MilFunction

# Importing these registers their spellings and idioms.
from tensorglass.formats.coreml.writer import control, detection, matmul, movement, reductions, scalars  # noqa: F401
from tensorglass.formats.coreml.writer.builder import (
    COMPRESSED_WEIGHT,
    MAX_RANK,
    InexpressibleError,
    MilValue,
    compute_type,
    refusal,
)
from tensorglass.formats.coreml.writer.encoding import Encoder, name_inputs_and_outputs
from tensorglass.formats.coreml.writer.scope import MilScope
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph, Provenance, Value
from tensorglass.ir.size_limits import SizeLimits
from tensorglass.passes.forests import expand_forests

DEFAULT_MAX_SIZE = 16384
_BASE_OPSET = 17
_FROM_IOS_18 = ("read_state", "write_state", COMPRESSED_WEIGHT)


class Options(NamedTuple):
    precision: DType | None = None
    """None to keep float16 and float32 as the model has them."""
    max_size: int = DEFAULT_MAX_SIZE
    """The upper bound of each symbolic size of an input."""
    exact: Collection[str] = ()
    """The layers that are computed in float32, whatever the precision."""
    overflowing: Collection[str] = ()
    """Those whose results may not fit float16, so that what reads them is computed in float32 too."""


class Range(NamedTuple):
    least: int
    default: int
    most: int


@dataclass(frozen=True)
class Written:
    function: MilFunction
    ranges: dict[str, list[Range]]
    """For each axis of each input that has a symbolic size."""
    states: list[str]
    """The buffers that became state."""
    renamed: dict[str, str]
    notes: list[str]
    """How the program differs from the model in ways that its user must know."""

    def op_counts(self) -> dict[str, int]:
        return dict(Counter(op.type for op in self.function.body.walk() if op.type != "const").most_common())


def write_program(graph: Graph, options: Options, buffers: Mapping[str, str]) -> Written:
    """`graph` is not yet fused. `buffers` pairs inputs that start as zeros with the outputs that update them."""
    expand_forests(graph)
    symbols = dims.symbols(*(size for value in graph.inputs for size in value.shape))
    limits = SizeLimits(graph, dict.fromkeys(symbols, options.max_size))
    scope, notes = MilScope(options.precision, limits, None, options.exact, options.overflowing), list[str]()
    inputs = dict(zip(graph.input_names, graph.inputs, strict=True))
    states = {name: end for name, end in buffers.items() if _can_be_state(inputs[name], options)}
    try:
        operands = [_input(scope, name, value, name in states, notes) for name, value in inputs.items()]
        results = dict(zip(graph.output_names, scope.write_graph(graph, operands), strict=True))
        for name, state in zip(inputs, scope.inputs, strict=True):
            if state.is_state:
                scope.call_many("write_state", [], input=state, data=scope.cast(results.pop(states[name]), DType.F16))
        types = {name: value.dtype for name, value in zip(graph.output_names, graph.outputs, strict=True)}
        scope.finish([scope.cast(y, _outer_type("output", name, types[name], notes)) for name, y in results.items()])
    except InexpressibleError as reason:
        raise refusal(Provenance(), reason) from None
    scope.prune()
    scope.check_limits()

    ends = [*zip(scope.inputs, inputs, strict=True), *zip(scope.outputs, results, strict=True)]
    names = name_inputs_and_outputs(ends)
    body = Encoder(scope, names).block(scope)
    opset = 18 if any(call.op_type in _FROM_IOS_18 for call in scope.walk()) else _BASE_OPSET
    usual = _least_valid_size(graph, options.max_size)
    ranges = {
        names[x]: [Range(n, n, n) if isinstance(n, int) else Range(1, usual, options.max_size) for n in x.shape]
        for x in scope.inputs
        if not dims.is_static(x.shape)
    }
    first = {name: names[x] for x, name in reversed(ends)}
    notes += [
        f"output {name!r} is {names[x]!r}, as an input has its name" for x, name in ends if names[x] != first[name]
    ]
    renamed = {name: first[name] for _, name in ends if first[name] != name}
    return Written(MilFunction(opset, body), ranges, list(states), renamed, notes + _narrowings(graph, scope))


def _can_be_state(buffer: Value, options: Options) -> bool:
    is_half = buffer.dtype is DType.F16 or (buffer.dtype.is_float and options.precision is DType.F16)
    return is_half and buffer.rank > 0 and dims.is_static(buffer.shape)


def _outer_type(role: str, name: str, dtype: DType, notes: list[str]) -> DType:
    outer = dtype if dtype is DType.F16 else DType.I32 if dtype is DType.BOOL else compute_type(dtype)
    if outer is not dtype:
        notes.append(f"{role} {name!r} is {outer}, not {dtype}")
    return outer


def _input(scope: MilScope, name: str, value: Value, is_state: bool, notes: list[str]) -> MilValue:
    if value.rank > MAX_RANK or 0 in value.shape:
        shape = dims.format_shape(value.shape)
        raise InexpressibleError(f"input {name!r} has the shape {shape}, and Core ML takes 1 to 5 axes, none empty")
    dtype = DType.F16 if is_state else _outer_type("input", name, value.dtype, notes)
    x = MilValue(dtype, value.shape or (1,), is_state=is_state)
    scope.inputs.append(x)
    if is_state:
        return scope.call("read_state", x.shape, input=x)
    if not value.rank:
        notes.append(f"input {name!r} has the shape [1], as Core ML takes no scalar")
    return scope.reshape(scope.cast(x, DType.BOOL) if value.dtype is DType.BOOL else x, value.shape)


def _least_valid_size(graph: Graph, most: int) -> int:
    """Core ML compiles for the default shapes, so the model's checks must pass on them, with no tensor empty."""
    symbols = dims.symbols(*(size for value in graph.inputs for size in value.shape))
    positive = {node.op.condition for node in graph.nodes if isinstance(node.op, ops.Check)}
    positive.update(size for node in graph.nodes for value in node.outputs for size in value.shape)
    for size in (1 << power for power in range(most.bit_length())):
        if all(dims.bounds(dims.substitute(n, dict.fromkeys(symbols, size)))[1] > 0 for n in positive):
            return size
    return 1


def _narrowings(graph: Graph, scope: MilScope) -> list[str]:
    types = {value.dtype for node in graph.walk() for value in (*node.inputs, *node.outputs)}
    notes = [f"{wide} is computed as {compute_type(wide)}" for wide in (DType.I64, DType.F64) if wide in types]
    kept = [call for call in scope.walk() if call.op_type != "cast" and any(y.exceeds_half for y in call.outputs)]
    if kept and scope.precision is DType.F16:
        notes.append(f"{len(kept)} of the operations stay in float32, as their numbers may not fit float16")
    return notes
