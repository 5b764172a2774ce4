"""Symbolic dimensions as int32 tensors."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.formats.coreml.writer.builder import MAX_RANK, BlockBuilder, InexpressibleError, MilValue, compute_type
from tensorglass.formats.written_sizes import WrittenSizes
from tensorglass.ir import dims
from tensorglass.ir.dims import Atom, Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Provenance


class MilSizes(WrittenSizes[MilValue]):
    def __init__(self, builder: BlockBuilder, outer: MilSizes | None = None) -> None:
        super().__init__(outer)
        self._builder = builder

    def learn_from(self, x: MilValue) -> None:
        """The first tensor that has a symbol as a size defines it."""
        builder, rank = self._builder, len(x.shape)
        new = {n: axis for axis, n in enumerate(x.shape) if dims.as_symbol(n) and (n,) not in self._known}
        if new and rank <= MAX_RANK:
            # Sizes are shared, so they belong to no single layer.
            provenance, builder.provenance = builder.provenance, Provenance()
            shape = builder.call(
                "shape", (rank,), DType.I32, x=x if x.dtype.is_float else builder.cast(x, compute_type(x.dtype))
            )
            for size, axis in new.items():
                self.define(size, builder.call("slice_by_size", (1,), x=shape, begin=[axis], size=[1]))
            builder.provenance = provenance

    def scalar(self, size: Dim) -> MilValue:
        if isinstance(size, int):
            return self._builder.constant(size, DType.I32)
        return self._builder.call("squeeze", (), x=self._one(size), axes=[0])

    def _constant(self, sizes: Sequence[int]) -> MilValue:
        return self._builder.constant(sizes, DType.I32)

    def _concat(self, parts: list[MilValue]) -> MilValue:
        return self._builder.concat(parts, 0)

    def _arithmetic(self, function: str, a: MilValue, b: MilValue) -> MilValue:
        return self._builder.apply(function, a, b)

    def _function(self, atom: Atom) -> MilValue:
        builder = self._builder
        if not atom.args:
            raise InexpressibleError("it needs a size before the step that decides that size")
        if atom.name in ("min", "max"):
            return builder.apply(f"{atom.name}imum", *(self._one(saturated(size)) for size in atom.args))
        if atom.name == "floordiv":
            a, b = atom.args
            is_zero = dims.equal(b, 0)  # which gives a quotient of zero
            return builder.apply("floor_div", self._one(a * (1 - is_zero)), self._one(b + is_zero))
        first, *others = map(self._one, atom.args)
        match atom.name:
            case "broadcast":
                return builder.select(builder.apply("equal", first, 1), others[0], first)
            case "select":
                return builder.select(builder.apply("equal", first, 0), others[1], others[0])
            case "is_zero":
                return builder.cast(builder.apply("equal", first, 0), DType.I32)
        return builder.cast(builder.apply("less_equal", 0, first), DType.I32)


def saturated(limit: Dim) -> Dim:
    """Clamps a limit to int32, which changes nothing, as no size in Core ML is larger."""
    low, high = map(int, DType.I32.finite_range)
    if isinstance(limit, int):
        return min(max(limit, low), high)
    if (atom := dims.as_atom(limit)) and atom.name == "select":
        return dims.select(atom.args[0], *map(saturated, atom.args[1:]))
    (factors, coefficient), *others = dims.terms(limit)
    return limit if others else dims.product(factor.dim for factor in factors) * saturated(coefficient)
