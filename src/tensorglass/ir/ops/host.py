"""The escape hatch: a NumPy function that runs between native segments, unless the back end has a kernel for it."""

from __future__ import annotations

from dataclasses import field

from tensorglass.ir import host_functions
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array
from tensorglass.ir.ops.base import Op, op
from tensorglass.ir.types import TensorType


@op
class Host(Op):
    function: str
    """A key of `host_functions.FUNCTIONS`."""
    attributes: tuple[tuple[str, int | float | str | None], ...]
    results: tuple[TensorType, ...] = field(repr=False)
    fresh: tuple[Dim, ...] = field(repr=False)
    """The symbols in `results` that this step defines. Each is a whole dimension of some result."""
    is_pure = False

    @property
    def defines(self) -> tuple[Dim, ...]:
        return self.fresh

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        return list(self.results)

    def evaluate(self, *inputs: Array) -> list[Array]:
        return host_functions.FUNCTIONS[self.function](*inputs, **dict(self.attributes))
