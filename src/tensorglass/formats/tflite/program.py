"""What a TFLite file holds, as plain objects whose references to each other have been checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple, TypeVar

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.tflite import schema
from tensorglass.formats.tflite.flatbuffer import Flatbuffer, Table, fields
from tensorglass.formats.writing import Names
from tensorglass.ir.dtypes import Array, DType

ItemT = TypeVar("ItemT")
_BLOCKWISE = 2


class Quantization(NamedTuple):
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int
    """The one along which they vary, if there are several."""


class Blocks(NamedTuple):
    """A scale for each run of `size` elements along the last axis."""

    scales: Tensor
    size: int


@dataclass(eq=False)
class Tensor:
    name: str
    """No other tensor of the file has it."""
    type: str
    shape: tuple[int, ...]
    declared_shape: tuple[int, ...] | None
    """With -1 for a size that may vary. None if the rank is not known."""
    content: Array
    """A view of the file, which is empty unless this is a constant."""
    is_variable: bool
    sparsity: Table | None
    quantization: Quantization | Blocks | None = None

    @property
    def dtype(self) -> DType:
        if self.type not in schema.DTYPES:
            raise UnsupportedError(f"the tensor {self.name!r} is of type {self.type}, which is not supported here")
        return schema.DTYPES[self.type]


class Operation(NamedTuple):
    name: str
    type: str
    """A built-in operator's name, or a custom operator's own."""
    is_custom: bool
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    options: SimpleNamespace
    custom_options: Array

    @property
    def subgraphs(self) -> list[int]:
        return [index for option, index in vars(self.options).items() if option.endswith("_subgraph")]


class Subgraph(NamedTuple):
    tensors: Sequence[Tensor]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    operations: Sequence[Operation]


class Entry(NamedTuple):
    """A way to call the model: a subgraph, and names for its inputs and outputs."""

    subgraph: int
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]


class Program:
    def __init__(self, content: Array) -> None:
        if content[4:8].tobytes() != schema.IDENTIFIER:
            raise ModelError("it is not a TFLite model, as it lacks the mark TFL3; download or convert it again")
        self._file = Flatbuffer(content)
        model = fields(self._file.root(), schema.MODEL)
        if model.version != schema.VERSION:
            raise UnsupportedError(f"its schema has version {model.version}, but only {schema.VERSION} is known")
        self._names = Names()
        self._codes = [_operator_type(table) for table in model.codes]
        self._buffers = [self._buffer(table) for table in model.buffers]
        self.description: str = model.description
        self.subgraphs = [self._subgraph(table) for table in model.subgraphs]
        self.signatures = dict(map(self._signature, model.signatures))

    def entry(self, signature: str | None) -> Entry:
        """A signature by its name, or else the first subgraph under its tensors' names."""
        if signature is None:
            main = self.subgraph(0)
            return Entry(0, _by_name(main.inputs), _by_name(main.outputs))
        if signature not in self.signatures:
            listed = ", ".join(map(repr, self.signatures))
            advice = f"choose one of {listed}" if listed else "it has none, so leave out the #NAME"
            raise ModelError(f"it has no signature {signature!r}; {advice}")
        return self.signatures[signature]

    def subgraph(self, index: int) -> Subgraph:
        return _item(self.subgraphs, index, "subgraph")

    def operations(self, roots: Iterable[int], initializers: bool = True) -> list[Operation]:
        """Those of these subgraphs and of all that they call, perhaps leaving out what is called only once."""
        reached, found = list(dict.fromkeys(roots)), list[Operation]()
        seen = set(reached)
        for index in reached:
            for operation in self.subgraph(index).operations:
                found.append(operation)
                if initializers or operation.type != "CALL_ONCE":
                    reached += sorted(set(operation.subgraphs) - seen)
                    seen.update(operation.subgraphs)
        return found

    def _buffer(self, table: Table) -> Array:
        """A model of over 2 GB keeps its weights after the flatbuffer, where an offset of 1 stands for none."""
        buffer = fields(table, schema.BUFFER)
        content: Array = self._file.span(buffer.offset, buffer.size) if buffer.offset > 1 else buffer.data
        return content

    def _subgraph(self, table: Table) -> Subgraph:
        subgraph = fields(table, schema.SUBGRAPH)
        declared = [fields(tensor, schema.TENSOR) for tensor in subgraph.tensors]
        tensors = [self._tensor(tensor, index) for index, tensor in enumerate(declared)]
        for tensor, source in zip(tensors, declared, strict=True):
            tensor.quantization = _quantization(source.quantization, tensors)
        return Subgraph(
            tensors,
            [_item(tensors, index, "tensor") for index in subgraph.inputs],
            [_item(tensors, index, "tensor") for index in subgraph.outputs],
            [self._operation(operator, tensors) for operator in subgraph.operators],
        )

    def _tensor(self, tensor: SimpleNamespace, index: int) -> Tensor:
        if tensor.external_buffer:
            raise UnsupportedError(f"the tensor {tensor.name!r} is stored in another file, which is not supported")
        return Tensor(
            self._names.claim(tensor.name or f"tensor_{index}"),
            _item(schema.TYPES, tensor.type, "element type"),
            tensor.shape,
            tensor.shape_signature or tensor.shape or (() if tensor.has_rank else None),
            _item(self._buffers, tensor.buffer, "buffer") if tensor.buffer else self._file.span(0, 0),
            tensor.is_variable,
            tensor.sparsity,
        )

    def _operation(self, table: Table, tensors: Sequence[Tensor]) -> Operation:
        operator = fields(table, schema.OPERATOR)
        type, is_custom = _item(self._codes, operator.code, "operator code")
        inputs = [None if index == -1 else _item(tensors, index, "tensor") for index in operator.inputs]
        outputs = [_item(tensors, index, "tensor") for index in operator.outputs]
        unions = {
            operator.options_type: operator.options,
            schema.SECOND_UNION + operator.second_options_type: operator.second_options,
        }
        options_type, layout = schema.OPTIONS.get(type, (None, ""))
        name = outputs[0].name if outputs else self._names.claim(type)
        options = fields(unions.get(options_type), layout)
        return Operation(name, type, is_custom, inputs, outputs, options, operator.custom_options)

    def _signature(self, table: Table) -> tuple[str, Entry]:
        signature = fields(table, schema.SIGNATURE)
        tensors = self.subgraph(signature.subgraph).tensors

        def named(tables: Sequence[Table]) -> dict[str, Tensor]:
            pairs = sorted((pair.name, pair.tensor) for pair in (fields(x, schema.TENSOR_MAP) for x in tables))
            return {name: _item(tensors, index, "tensor") for name, index in pairs}

        return signature.key, Entry(signature.subgraph, named(signature.inputs), named(signature.outputs))


def _by_name(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    names = Names()
    return {names.claim(tensor.name): tensor for tensor in tensors}


def _item(items: Sequence[ItemT], index: int, noun: str) -> ItemT:
    if not 0 <= index < len(items):
        raise ModelError(f"it refers to {noun} {index}, but there are {len(items)}")
    return items[index]


def _operator_type(table: Table) -> tuple[str, bool]:
    """Its name, and whether it is a custom operator. Old files have only the short code."""
    declared = fields(table, schema.OPERATOR_CODE)
    code = max(declared.code, declared.short_code)
    name = schema.BUILTIN_OPERATORS[code] if 0 <= code < len(schema.BUILTIN_OPERATORS) else f"BUILTIN_{code}"
    return (declared.custom_code, True) if name == "CUSTOM" else (name, False)


def _quantization(table: Table | None, tensors: Sequence[Tensor]) -> Quantization | Blocks | None:
    declared = fields(table, schema.QUANTIZATION)
    if declared.details_type:
        blocks = fields(declared.details, schema.BLOCKWISE_QUANTIZATION)
        if declared.details_type != _BLOCKWISE or blocks.zero_points != -1:
            raise UnsupportedError("a tensor has custom or multi-axis quantization, or blocks with zero points")
        return Blocks(_item(tensors, blocks.scales, "tensor"), blocks.block_size)
    if not any(declared.scales):
        return None
    return Quantization(declared.scales, declared.zero_points or (0,), declared.axis)
