"""Walks a MIL function and calls each operator's function."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.coreml import control, operators  # noqa: F401 (they fill the table)
from tensorglass.formats.coreml.program import (
    ELEMENTS,
    Argument,
    Blob,
    MilBlock,
    MilFunction,
    MilTensorType,
    Operation,
    Type,
    plain,
)
from tensorglass.formats.coreml.registry import OPERATORS, MilCall, MilState
from tensorglass.formats.coreml.tensors import BlobReader
from tensorglass.formats.layers import LayerContext, describe_unknown
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Layer, Value
from tensorglass.ir.printer import quote
from tensorglass.ir.signature import StateBuffer
from tensorglass.ir.types import TensorType

READS_PER_OPERATION, SPARE_READS = 16, 20_000
"""A loop's blocks are read more than once, and nesting multiplies that, so these limit the total."""

_STATE_WRITERS = ("write_state", "coreml_update_state")
_Scope: TypeAlias = "ChainMap[str, Any]"


def require_known_operators(function: MilFunction) -> None:
    unknown: dict[str, list[str]] = {}
    for operation in function.body.walk():
        if operation.type not in OPERATORS:
            unknown.setdefault(operation.type, []).append(operation.name)
    if unknown:
        users = {
            quote(type): f"node {first!r}" + (f" and {len(others)} more" if others else "")
            for type, (first, *others) in sorted(unknown.items())
        }
        raise UnsupportedError(describe_unknown(users))


class Reader:
    def __init__(self, function: MilFunction, blobs: BlobReader) -> None:
        self._function, self._blobs = function, blobs
        self._reads_left = READS_PER_OPERATION * sum(1 for _ in function.body.walk()) + SPARE_READS
        self._states: dict[str, MilState] = {}
        self._weights: dict[tuple[MilTensorType, Blob], Value] = {}
        self._named: set[tuple[Value, str]] = set()
        self._layers = LayerContext()

    def read(
        self,
        inputs: Mapping[str, TensorType],
        values: Mapping[str, Array],
        buffers: Sequence[StateBuffer],
        speculative: bool,
    ) -> Graph:
        graph, body = Graph(speculative=speculative), self._function.body
        carried = [buffer for buffer in buffers if buffer.spec.name in inputs]
        graph.input_names, graph.output_names = list(inputs), [*body.outputs, *(buffer.updated for buffer in carried)]
        with tb.Builder(graph):
            given: dict[str, Any] = {name: graph.add_input(type) for name, type in inputs.items()}
            given |= {name: tb.constant(data) for name, data in values.items() if name not in inputs}
            for name in (buffer.spec.name for buffer in buffers):
                given[name] = self._states[name] = MilState(self._name(given[name], name))
            outputs = self._read_block(body, ChainMap(), *(given[name] for name, _ in body.inputs))
        for name, output in zip(body.outputs, outputs, strict=True):
            if not isinstance(output, Value):
                raise UnsupportedError(f"the output {name!r} is not a tensor, but a model's outputs must be tensors")
        graph.exit.set_inputs([*outputs, *(self._states[buffer.spec.name].value for buffer in carried)])
        return graph

    def _read_block(self, block: MilBlock, outer: _Scope, *arguments: Any) -> list[Any]:
        if len(arguments) != len(block.inputs):
            raise ModelError(f"a block takes {len(block.inputs)} inputs, but is given {len(arguments)}")
        scope, builder = outer.new_child(), tb.current()
        for (name, _), argument in zip(block.inputs, arguments, strict=True):
            scope[name] = self._name(argument, name)
        provenance = builder.provenance
        for operation in block.operations:
            operands = functools.partial(_operands, operation, scope)
            with self._layers.reading(Layer(operation.name, operation.type), operands):
                self._read_operation(operation, scope)
        builder.provenance = provenance
        return [self._resolve(name, scope) for name in block.outputs]

    def _read_operation(self, operation: Operation, scope: _Scope) -> None:
        self._spend_a_read()
        inputs = {
            name: [self._resolve(argument, scope) for argument in arguments]
            for name, arguments in operation.operands.items()
        }
        blocks = [functools.partial(self._read_block, block, scope) for block in operation.blocks]
        writes = any(inner.type in _STATE_WRITERS for block in operation.blocks for inner in block.walk())
        call = MilCall(operation, self._function.opset, blocks, list(self._states.values()) if writes else [])
        results = OPERATORS[operation.type](call, inputs)
        results = results if isinstance(results, list | tuple) else [results]
        if len(results) < len(operation.outputs):
            raise ModelError(f"it declares {len(operation.outputs)} outputs, but has {len(results)}")
        for (name, type), result in zip(operation.outputs, results, strict=False):
            scope[name] = self._name(_as_declared(result, type), name)

    def _spend_a_read(self) -> None:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise UnsupportedError(f"nested loops have grown the model past {READS_PER_OPERATION} times its size")

    def _resolve(self, argument: Argument, scope: _Scope) -> Any:
        """Numbers become a `Value`. Strings, and lists of labels, stay as they are in Python."""
        if isinstance(argument, str):
            if argument not in scope:
                raise ModelError(f"{argument!r} is used, but nothing before that defines it")
            return scope[argument]
        type, content = argument
        if not isinstance(type, MilTensorType) or type.element == "string":
            return plain(argument)
        if not isinstance(content, Blob):
            return tb.constant(content)
        if (type, content) not in self._weights:
            self._weights[type, content] = tb.constant(self._blobs.load(type, content))
        return self._weights[type, content]

    def _name(self, value: Any, name: str) -> Any:
        if isinstance(value, Value) and (value, name) not in self._named:
            self._named.add((value, name))
            value.names.append(name)
        return value


def _operands(operation: Operation, scope: _Scope) -> dict[str, Any]:
    return {x: scope.get(x) for arguments in operation.inputs.values() for x in arguments if isinstance(x, str)}


def _as_declared(result: Any, type: Type) -> Any:
    if not isinstance(result, Value) or not isinstance(type, MilTensorType) or type.element not in ELEMENTS:
        return result
    dtype = ELEMENTS[type.element].dtype
    if (dtype.is_float, dtype.is_integer) != (result.dtype.is_float, result.dtype.is_integer):
        raise ModelError(f"its result is {result.dtype}, but is declared as {type.element}")
    return tb.cast(result, dtype)
