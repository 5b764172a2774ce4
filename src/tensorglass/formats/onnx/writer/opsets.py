"""Chooses the opset. Every operator that the writer uses is spelled alike in all opsets from the base on."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import onnx

from tensorglass.errors import UnsupportedError
from tensorglass.formats.onnx.editing.graph import OnnxNode
from tensorglass.formats.onnx.tensors import code_of
from tensorglass.ir.dtypes import DType

BASE_OPSET = 18


def least_opset(nodes: Iterable[OnnxNode]) -> int:
    needs = (
        _first_opset(
            node.op_type,
            tuple(x and x.element for x in node.inputs),
            tuple(y.element for y in node.outputs),
            frozenset(node.attributes),
        )
        for node in nodes
    )
    return max(needs, default=BASE_OPSET)


@functools.cache
def _first_opset(
    op_type: str, inputs: tuple[DType | None, ...], outputs: tuple[DType, ...], attributes: frozenset[str]
) -> int:
    for opset in range(BASE_OPSET, onnx.defs.onnx_opset_version() + 1):
        if onnx.defs.has(op_type, opset):
            schema = onnx.defs.get_schema(op_type, opset)
            if attributes <= set(schema.attributes) and _fit(schema.inputs, inputs) and _fit(schema.outputs, outputs):
                return opset
    types = ", ".join(map(str, dict.fromkeys(filter(None, inputs + outputs))))
    raise UnsupportedError(f"it can't be written as ONNX, where no {op_type} operator works on {types}")


def _fit(formals: Sequence[onnx.defs.OpSchema.FormalParameter], dtypes: tuple[DType | None, ...]) -> bool:
    """The last formal parameter may stand for many."""
    return all(
        f"tensor({onnx.TensorProto.DataType.Name(code_of(dtype)).lower()})" in formals[min(i, len(formals) - 1)].types
        for i, dtype in enumerate(dtypes)
        if dtype
    )
