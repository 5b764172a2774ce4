"""How far apart two right results may be, given the types in which they were computed."""

from __future__ import annotations

from collections.abc import Iterable

from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph

_WIDE = 1e-3
_NARROW = {DType.F16: 1e-2, DType.BF16: 8e-2}
"""About ten units in the last place."""


def computed_types(graph: Graph) -> set[DType]:
    return {value.dtype for node in graph.walk() for value in node.outputs}


def rounding_allowance(types: Iterable[DType]) -> float:
    """That of the narrowest."""
    return max((_NARROW.get(dtype, _WIDE) for dtype in types), default=_WIDE)
