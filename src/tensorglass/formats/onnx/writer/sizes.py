"""Symbolic dimensions as int64 tensors."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.formats.onnx.writer.builder import OnnxBuilder
from tensorglass.formats.written_sizes import WrittenSizes
from tensorglass.ir import dims
from tensorglass.ir.dims import Atom, Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Provenance


class OnnxSizes(WrittenSizes[OnnxValue]):
    def __init__(self, builder: OnnxBuilder, outer: OnnxSizes | None = None) -> None:
        super().__init__(outer)
        self._builder = builder

    def learn_from(self, tensor: OnnxValue, shape: Shape) -> None:
        """The first tensor that has a symbol as a size defines it."""
        for axis, size in enumerate(shape):
            if dims.as_symbol(size) and (size,) not in self._known:
                self.define(size, self._call("Shape", tensor, start=axis, end=axis + 1))

    def scalar(self, size: Dim) -> OnnxValue:
        if isinstance(size, int):
            return self._builder.constant(size, DType.I64)
        return self._call("Squeeze", self._one(size), self._one(0))

    def _call(self, op_type: str, *inputs: OnnxValue, gives: DType = DType.I64, **attributes: int) -> OnnxValue:
        result = self._builder.call_many(op_type, inputs, [gives], **attributes)[0]
        self._builder.graph[-1].meta["provenance"] = Provenance()  # it is shared, so it belongs to no single layer
        return result

    def _constant(self, sizes: Sequence[int]) -> OnnxValue:
        return self._builder.integers(sizes)

    def _concat(self, parts: list[OnnxValue]) -> OnnxValue:
        return self._call("Concat", *parts, axis=0)

    def _arithmetic(self, function: str, a: OnnxValue, b: OnnxValue) -> OnnxValue:
        return self._call(function.title(), a, b)

    def _function(self, atom: Atom) -> OnnxValue:
        assert atom.args, f"nothing defines the size {atom}"
        first, *others = map(self._one, atom.args)
        match atom.name:
            case "min" | "max":
                return self._call(atom.name.title(), first, *others)
            case "floordiv":
                return self._quotient(*atom.args)
            case "broadcast":
                return self._call("Where", self._equals(first, 1), *others, first)
            case "select":
                return self._call("Where", self._equals(first, 0), *others[::-1])
            case "is_zero":
                return self._builder.cast(self._equals(first, 0), DType.I64)
        return self._builder.cast(self._call("LessOrEqual", self._one(0), first, gives=DType.BOOL), DType.I64)

    def _equals(self, vector: OnnxValue, number: int) -> OnnxValue:
        return self._call("Equal", vector, self._one(number), gives=DType.BOOL)

    def _quotient(self, a: Dim, b: Dim) -> OnnxValue:
        """Div truncates and traps on zero, where a dimension's quotient rounds down and gives zero."""
        is_zero = dims.equal(b, 0)
        dividend, divisor = self._one(a * (1 - is_zero)), self._one(b + is_zero)
        if min(dims.bounds(a)[0], dims.bounds(b)[0]) < 0:
            dividend = self._call("Sub", dividend, self._call("Mod", dividend, divisor))
        return self._call("Div", dividend, divisor)
