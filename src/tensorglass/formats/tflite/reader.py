"""Walks a subgraph and calls each operator's function."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.layers import LayerContext, describe_unknown, list_names
from tensorglass.formats.tflite import operators, tensors  # noqa: F401 (they fill the table)
from tensorglass.formats.tflite.layout import as_computed
from tensorglass.formats.tflite.program import Operation, Program, Tensor
from tensorglass.formats.tflite.registry import OPERATORS, Complex, Datum, Operator, TfliteCall, as_value
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Layer, Value
from tensorglass.ir.printer import quote

_MAX_NESTING = 32
_READS_PER_OPERATION, _SPARE_READS = 16, 20_000
"""A subgraph is read once for each call and several times for a loop, and nesting multiplies that."""


def require_known_operators(operations: Sequence[Operation]) -> None:
    unknown: dict[str, list[str]] = {}
    for operation in operations:
        if operation.type not in OPERATORS or OPERATORS[operation.type].is_custom != operation.is_custom:
            unknown.setdefault(operation.type, []).append(operation.name)
    if unknown:
        users = {quote(type): list_names("node", names, 1) for type, names in sorted(unknown.items())}
        raise UnsupportedError(describe_unknown(users) + _advice(list(unknown)))


def _advice(types: Sequence[str]) -> str:
    if {"edgetpu-custom-op", "ethos-u"} & set(types):
        return "; the model was compiled for an accelerator, so use the file from before that step"
    if any(type.startswith("Flex") for type in types):
        return "; a Flex operator is one of TensorFlow's own, so use the SavedModel that this was converted from"
    return ""


class Reader:
    def __init__(self, program: Program, state: dict[str, Value]) -> None:
        """`state` has what each variable holds, and is kept up to date."""
        self._program, self._state = program, state
        self._reads_left = _READS_PER_OPERATION * sum(len(x.operations) for x in program.subgraphs) + _SPARE_READS
        self._depth = 0
        self._constants: dict[Tensor, Value] = {}
        self._layers = LayerContext()

    def read(self, index: int, given: Mapping[Tensor, Datum], wanted: Sequence[Tensor]) -> list[Datum]:
        scope, builder = dict(given), tb.current()
        provenance = builder.provenance
        for operation in self._program.subgraph(index).operations:
            operands = functools.partial(_operands, operation, scope)
            with self._layers.reading(Layer(operation.name, operation.type), operands):
                self._read_operation(operation, scope)
        builder.provenance = provenance
        return [self._resolve(tensor, scope) for tensor in wanted]

    def _call(self, index: int, arguments: Sequence[Datum]) -> list[Datum]:
        subgraph = self._program.subgraph(index)
        if len(arguments) != len(subgraph.inputs):
            raise ModelError(f"subgraph {index} takes {len(subgraph.inputs)} inputs, but is given {len(arguments)}")
        if self._depth == _MAX_NESTING:
            raise UnsupportedError(f"subgraphs call themselves, or nest more than {_MAX_NESTING} deep")
        self._depth += 1
        try:
            return self.read(index, dict(zip(subgraph.inputs, arguments, strict=True)), subgraph.outputs)
        finally:
            self._depth -= 1

    def _read_operation(self, operation: Operation, scope: dict[Tensor, Datum]) -> None:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise UnsupportedError(f"its subgraphs have grown the model past {_READS_PER_OPERATION} times its size")
        stored = [self._resolve(tensor, scope) if tensor else None for tensor in operation.inputs]
        results = _apply(OPERATORS[operation.type], TfliteCall(operation, stored, self._state, self._call))
        if len(results) < len(operation.outputs):
            raise ModelError(f"it declares {len(operation.outputs)} outputs, but has {len(results)}")
        for tensor, result in zip(operation.outputs, results, strict=False):
            scope[tensor] = _as_declared(result, tensor)
            if tensor.is_variable:
                self._state[tensor.name] = as_value(scope.pop(tensor))

    def _resolve(self, tensor: Tensor, scope: Mapping[Tensor, Datum]) -> Datum:
        if tensor in scope:
            return scope[tensor]
        if tensor.is_variable and tensor.name in self._state:
            return self._state[tensor.name]
        if not tensor.content.size and 0 not in tensor.shape and tensor.sparsity is None:
            raise ModelError(f"the tensor {tensor.name!r} is used, but nothing before that defines it")
        if tensor not in self._constants:
            self._constants[tensor] = _named(tb.constant(tensors.load(tensor)), tensor)
        return self._constants[tensor]


def _operands(operation: Operation, scope: Mapping[Tensor, Datum]) -> dict[str, Datum | None]:
    return {tensor.name: scope.get(tensor) for tensor in operation.inputs if tensor}


def _apply(operator: Operator, call: TfliteCall) -> list[Datum]:
    if operator.takes == "anything":
        return operator(call, call.stored)
    if operator.takes == "codes" and any(isinstance(datum, Complex) for datum in call.stored):
        parts = ([x[part] if isinstance(x, Complex) else x for x in call.stored] for part in (0, 1))
        real, imaginary = (map(as_value, operator(call, inputs)) for inputs in parts)
        return list(map(Complex, real, imaginary))
    values = [datum and as_value(datum) for datum in call.stored]
    if operator.takes == "codes":
        return operator(call, values)
    # Early dynamic-range models declare their signed weights as uint8.
    is_signed = operator.takes == "weights" and call.dtype().is_float
    pairs = zip(values, call.operation.inputs, strict=True)
    return operator(call, [_real(x, tensor, is_signed) if x and tensor else None for x, tensor in pairs])


def _real(x: Value, tensor: Tensor, is_signed: bool) -> Value:
    if not tensors.is_quantized(tensor):
        return x
    if is_signed and x.is_constant and x.dtype is DType.U8:
        x = tb.constant(x.data.view("int8"))
    real = tensors.dequantize(x, tensor)
    return _named(real, tensor) if x.producer else real


def _as_declared(result: Datum, tensor: Tensor) -> Datum:
    if not isinstance(result, Value):
        if not tensor.type.startswith("complex" if isinstance(result, Complex) else "resource"):
            raise ModelError(f"its result {tensor.name!r} can't be of type {tensor.type}")
        return result
    _named(result, tensor)
    if result.dtype.is_float and tensors.is_quantized(tensor):
        result = tensors.quantize(result, tensor)
    if result.dtype is not tensor.dtype:
        raise ModelError(f"its result {tensor.name!r} is {result.dtype}, but is declared as {tensor.type}")
    return result


def _named(value: Value, tensor: Tensor) -> Value:
    """A quantized tensor's name goes to its real numbers, since those can be compared with another model's."""
    names = as_computed(value).names
    if tensor.name not in names[-1:] and (value.dtype.is_float or not tensors.is_quantized(tensor)):
        names.append(tensor.name)
    return value
