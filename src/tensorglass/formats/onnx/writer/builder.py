"""Adds nodes to an ONNX graph. They get names, and the graph an opset, only when it is complete."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxNode, OnnxValue
from tensorglass.formats.onnx.tensors import code_of
from tensorglass.formats.onnx.writer.promotion import promoted_type
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Provenance

_SHARED_ELEMENTS = 16


class OnnxBuilder:
    """What no output needs is removed at the end, so an idiom may add nodes and then give up."""

    def __init__(self, outer: OnnxBuilder | None = None) -> None:
        self.graph = OnnxGraph()
        self.provenance = Provenance()
        """Given to each new node."""
        self._small_constants: dict[tuple[object, ...], OnnxValue] = outer._small_constants if outer else {}

    def call_many(
        self, op_type: str, inputs: Sequence[OnnxValue | None], results: Sequence[DType], **attributes: Any
    ) -> list[OnnxValue]:
        """An attribute that is None is left out."""
        given, outputs = list(inputs), [OnnxValue(dtype) for dtype in results]
        while given and not given[-1]:
            given.pop()
        self.graph.append(node := OnnxNode(op_type, given, outputs, attributes))
        node.meta["provenance"] = self.provenance
        return outputs

    def call(self, op_type: str, *inputs: OnnxValue | None, gives: DType | None = None, **attributes: Any) -> OnnxValue:
        """The result has the first input's type, unless `gives` says otherwise."""
        dtype = gives or next(x.element for x in inputs if x)
        return self.call_many(op_type, inputs, [dtype], **attributes)[0]

    def compute(
        self, op_type: str, *inputs: OnnxValue | None, gives: DType | None = None, like: int = 0, **attributes: Any
    ) -> OnnxValue:
        """As `call`, but in a wider type where runtimes lack the operator for that of input number `like`."""
        typical = inputs[like]
        assert typical
        dtype, wide = typical.element, promoted_type(op_type, typical.element)
        operands = [self.cast(x, wide) if x and x.element is dtype else x for x in inputs[like:]]
        result = self.call(op_type, *inputs[:like], *operands, gives=gives or wide, **attributes)
        return self.cast(result, gives or dtype)

    def cast(self, x: OnnxValue, to: DType) -> OnnxValue:
        if x.element is to:
            return x
        if x.data is not None and x.data.size <= _SHARED_ELEMENTS:
            return self.constant(x.data.astype(x.element.wide.numpy), to)
        saturate = 0 if to.is_float and to.bits == 8 else None
        return self.call("Cast", x, gives=to, to=code_of(to), saturate=saturate)

    def constant(self, data: Any, dtype: DType | None = None) -> OnnxValue:
        with np.errstate(all="ignore"):
            array = np.asarray(data) if dtype is None else np.asarray(data).astype(dtype.numpy)
        value = OnnxValue.constant(array)
        if array.size > _SHARED_ELEMENTS:
            return value
        return self._small_constants.setdefault((array.dtype, array.shape, array.tobytes()), value)

    def integers(self, values: Sequence[int]) -> OnnxValue:
        return self.constant(np.array(values, np.int64))

    def finish(self, outputs: Sequence[OnnxValue]) -> None:
        """Sets the outputs. ONNX needs each to be a distinct result of this graph, so others are copied."""
        self.provenance = Provenance()
        for value in outputs:
            is_own = value.producer() and value.graph is self.graph and not value.is_graph_output()
            self.graph.outputs.append(value if is_own else self.call("Identity", value))
            self.graph.outputs[-1].sizes = value.sizes
        self.graph.remove_dead_code()
