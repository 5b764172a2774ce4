"""Symbolic dimensions as int64 tensors."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.formats.onnx.writer.draft import Draft, Tensor
from tensorglass.formats.written_sizes import WrittenSizes
from tensorglass.ir import dims
from tensorglass.ir.dims import Atom, Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Provenance


class Sizes(WrittenSizes[Tensor]):
    def __init__(self, draft: Draft, outer: Sizes | None = None) -> None:
        super().__init__(outer)
        self._draft = draft

    def learn_from(self, tensor: Tensor, shape: Shape) -> None:
        """The first tensor that has a symbol as a size defines it."""
        for axis, size in enumerate(shape):
            if dims.as_symbol(size) and (size,) not in self._known:
                self.define(size, self._call("Shape", tensor, start=axis, end=axis + 1))

    def scalar(self, size: Dim) -> Tensor:
        if isinstance(size, int):
            return self._draft.constant(size, DType.I64)
        return self._call("Squeeze", self._one(size), self._one(0))

    def _call(self, op_type: str, *inputs: Tensor, gives: DType = DType.I64, **attributes: int) -> Tensor:
        result = self._draft.call_many(op_type, inputs, [gives], **attributes)[0]
        self._draft.calls[-1].provenance = Provenance()  # it is shared, so it belongs to no one layer
        return result

    def _constant(self, sizes: Sequence[int]) -> Tensor:
        return self._draft.integers(sizes)

    def _concat(self, parts: list[Tensor]) -> Tensor:
        return self._call("Concat", *parts, axis=0)

    def _add(self, a: Tensor, b: Tensor) -> Tensor:
        return self._call("Add", a, b)

    def _multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return self._call("Mul", a, b)

    def _function(self, atom: Atom) -> Tensor:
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
                return self._draft.cast(self._equals(first, 0), DType.I64)
        return self._draft.cast(self._call("LessOrEqual", self._one(0), first, gives=DType.BOOL), DType.I64)

    def _equals(self, vector: Tensor, number: int) -> Tensor:
        return self._call("Equal", vector, self._one(number), gives=DType.BOOL)

    def _quotient(self, a: Dim, b: Dim) -> Tensor:
        """Div truncates and traps on zero, where a dimension's quotient rounds down and gives zero."""
        is_zero = dims.equal(b, 0)
        dividend, divisor = self._one(a * (1 - is_zero)), self._one(b + is_zero)
        if min(dims.bounds(a)[0], dims.bounds(b)[0]) < 0:
            dividend = self._call("Sub", dividend, self._call("Mod", dividend, divisor))
        return self._call("Div", dividend, divisor)
