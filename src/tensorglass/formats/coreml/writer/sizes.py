"""Symbolic dimensions as int32 tensors."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.formats.coreml.writer.draft import MAX_RANK, Draft, InexpressibleError, Tensor, held
from tensorglass.formats.written_sizes import WrittenSizes
from tensorglass.ir import dims
from tensorglass.ir.dims import Atom, Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Provenance


class Sizes(WrittenSizes[Tensor]):
    def __init__(self, draft: Draft, outer: Sizes | None = None) -> None:
        super().__init__(outer)
        self._draft = draft

    def learn_from(self, x: Tensor) -> None:
        """The first tensor that has a symbol as a size defines it."""
        draft, rank = self._draft, len(x.shape)
        new = {n: axis for axis, n in enumerate(x.shape) if dims.as_symbol(n) and (n,) not in self._known}
        if new and rank <= MAX_RANK:
            # Sizes are shared, so they belong to no one layer.
            provenance, draft.provenance = draft.provenance, Provenance()
            shape = draft.call("shape", (rank,), DType.I32, x=x if x.dtype.is_float else draft.cast(x, held(x.dtype)))
            for size, axis in new.items():
                self.define(size, draft.call("slice_by_size", (1,), x=shape, begin=[axis], size=[1]))
            draft.provenance = provenance

    def scalar(self, size: Dim) -> Tensor:
        if isinstance(size, int):
            return self._draft.constant(size, DType.I32)
        return self._draft.call("squeeze", (), x=self._one(size), axes=[0])

    def _constant(self, sizes: Sequence[int]) -> Tensor:
        return self._draft.constant(sizes, DType.I32)

    def _concat(self, parts: list[Tensor]) -> Tensor:
        return self._draft.concat(parts, 0)

    def _add(self, a: Tensor, b: Tensor) -> Tensor:
        return self._draft.apply("add", a, b)

    def _multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return self._draft.apply("mul", a, b)

    def _function(self, atom: Atom) -> Tensor:
        draft = self._draft
        if not atom.args:
            raise InexpressibleError("it needs a size before the step that decides that size")
        if atom.name in ("min", "max"):
            return draft.apply(f"{atom.name}imum", *(self._one(saturated(size)) for size in atom.args))
        if atom.name == "floordiv":
            a, b = atom.args
            is_zero = dims.equal(b, 0)  # which gives a quotient of zero
            return draft.apply("floor_div", self._one(a * (1 - is_zero)), self._one(b + is_zero))
        first, *others = map(self._one, atom.args)
        match atom.name:
            case "broadcast":
                return draft.select(draft.apply("equal", first, 1), others[0], first)
            case "select":
                return draft.select(draft.apply("equal", first, 0), others[1], others[0])
            case "is_zero":
                return draft.cast(draft.apply("equal", first, 0), DType.I32)
        return draft.cast(draft.apply("less_equal", 0, first), DType.I32)


def saturated(limit: Dim) -> Dim:
    """A limit beyond int32 is as good as the end of that range."""
    low, high = map(int, DType.I32.finite_range)
    if isinstance(limit, int):
        return min(max(limit, low), high)
    if (atom := dims.as_atom(limit)) and atom.name == "select":
        return dims.select(atom.args[0], *map(saturated, atom.args[1:]))
    (factors, coefficient), *others = dims.terms(limit)
    return limit if others else dims.product(factor.dim for factor in factors) * saturated(coefficient)
