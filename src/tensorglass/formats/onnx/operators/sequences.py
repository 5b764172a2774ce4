"""Sequences of tensors, and optionals."""

from __future__ import annotations

import onnx

from tensorglass.errors import ModelError
from tensorglass.formats.composite import sequences, strings
from tensorglass.formats.composite.control import Datum, Maybe, as_tensors, repeat
from tensorglass.formats.composite.sequences import Listed, Stacked, TensorSequence
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.formats.onnx.tensors import dtype_of
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_ONE_RANK = "Where lengths or positions are not known before the run, the tensors must have one rank."


def _sequence(datum: Datum) -> TensorSequence:
    # A loop may take an optional and hand back its element, which we still hold as an optional.
    datum = datum.get() if isinstance(datum, Maybe) else datum
    if not isinstance(datum, Listed | Stacked):
        raise ModelError("its first input must be a sequence")
    return datum


def _number(value: Value) -> Dim:
    return tb.dims_of(tb.reshape(value, ()))[0]


@operator("SequenceEmpty")
def sequence_empty(node: OnnxCall) -> Listed | strings.Strings:
    if node.integer("dtype", 0) == onnx.TensorProto.STRING:
        return strings.Strings(Listed(DType.I64), strings.of("").words)
    return Listed(node.dtype("dtype", DType.F32))


@operator("SequenceConstruct", strings="move")
def sequence_construct(node: OnnxCall) -> Listed:
    return Listed(node[0].dtype, tuple(node.inputs))


@operator("SequenceLength", strings="measure")
def sequence_length(node: OnnxCall) -> Value:
    return tb.scalar(_sequence(node.operand(0)).length, DType.I64)


@operator("SequenceAt", strings="move", note=_ONE_RANK)
def sequence_at(node: OnnxCall) -> Value:
    return sequences.at(_sequence(node.operand(0)), _number(node[1]))


@operator("SequenceInsert", strings="move", note=_ONE_RANK)
def sequence_insert(node: OnnxCall) -> TensorSequence:
    position = node.optional(2)
    return sequences.insert(_sequence(node.operand(0)), node[1], None if position is None else _number(position))


@operator("SequenceErase", strings="move", note=_ONE_RANK)
def sequence_erase(node: OnnxCall) -> TensorSequence:
    position = node.optional(1)
    return sequences.erase(_sequence(node.operand(0)), -1 if position is None else _number(position))


@operator("ConcatFromSequence", strings="move")
def concat_from_sequence(node: OnnxCall) -> Value:
    join = sequences.stack if node.flag("new_axis") else sequences.concat
    return join(_sequence(node.operand(0)), node.integer("axis"))


@operator("SplitToSequence", strings="move")
def split_to_sequence(node: OnnxCall) -> TensorSequence:
    x, sizes, axis = node[0], node.optional(1), node.integer("axis", 0)
    if sizes is None:
        return sequences.unstack(x, axis, node.flag("keepdims", True))
    if sizes.rank == 0:
        return sequences.chunks(x, axis, tb.sizes_of(sizes)[0])
    return sequences.split(x, axis, tb.assume_shape(sizes, [sizes.size]))


@operator("SequenceMap", note=_ONE_RANK)
def sequence_map(node: OnnxCall) -> list[Datum]:
    first = _sequence(node.operand(0))
    rest = (node.operand(position) for position in range(1, len(node.operands)))
    operands = [first, *(x if isinstance(x, Value) else _sequence(x) for x in rest)]
    for x in operands:
        if not isinstance(x, Value):
            tb.require(
                dims.equal(x.length, first.length), "the sequences have lengths {} and {}", first.length, x.length
            )

    def map_one(index: Dim, done: list[Datum]) -> tuple[None, list[Datum], list[Value]]:
        arguments = [x if isinstance(x, Value) else sequences.at(x, index) for x in operands]
        results = zip(done, as_tensors(node.call("body", *arguments)), strict=True)
        return None, [sequences.insert(_sequence(sequence), y) for sequence, y in results], []

    mapped: list[Datum] = [Listed(dtype_of(y.type.tensor_type.elem_type)) for y in node.graph("body").output]
    if isinstance(first, Stacked):
        return repeat(first.length, mapped, map_one)[0]
    for index in range(first.length):
        mapped = map_one(index, mapped)[1]
    return mapped


@operator("Optional", strings="move")
def optional(node: OnnxCall) -> Maybe:
    return Maybe.of(next(iter(node.operands), None))


@operator("OptionalHasElement", strings="measure")
def optional_has_element(node: OnnxCall) -> Value:
    return optional(node).is_present


@operator("OptionalGetElement", strings="move")
def optional_get_element(node: OnnxCall) -> Datum:
    return Maybe.of(node.operand(0)).get()
