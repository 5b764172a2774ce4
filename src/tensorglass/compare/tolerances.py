"""How far apart two results may be. Each row of the table answers one question, in relative L2 error."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from tensorglass.ir.dtypes import DType

if TYPE_CHECKING:
    from tensorglass.ir.graph import Graph


class ErrorBounds(NamedTuple):
    """An error up to `good` passes. A report warns of one up to `bad`, and calls a larger one wrong."""

    good: float
    bad: float


FLOAT32 = ErrorBounds(1e-3, 1e-2)
"""Two computations of one model. `bench` flags only a `bad` error, since rounding in deep models comes close to it."""
FLOAT16 = ErrorBounds(1e-2, 1e-1)
"""The same in float16: about ten units in the last place."""
BFLOAT16 = ErrorBounds(8e-2, FLOAT16.bad)
"""The same in bfloat16, for checks that pass or fail. A report can warn instead, and does so from `FLOAT16.good`."""
QUANTIZED_REWRITE = ErrorBounds(2e-2, 0.3)
"""Two forms of one quantized model, on one engine. Only a rewritten layer can make a rounding fall the other way,
though that moves everything after it."""
QUANTIZED = ErrorBounds(0.1, 0.3)
"""A quantized model against its float original, or against itself on another engine. There, any layer can make a
rounding fall the other way, and in a deep model the difference grows towards the quantization error itself."""

_BY_TYPE = {DType.F16: FLOAT16, DType.BF16: BFLOAT16}


def computed_types(graph: Graph) -> set[DType]:
    return {value.dtype for node in graph.walk() for value in node.outputs}


def quantizes(graph: Graph) -> bool:
    return any(node.op.name == "quantize" for node in graph.walk())


def rounding_bounds(types: Iterable[DType]) -> ErrorBounds:
    """The row for the narrowest of the types."""
    return max((_BY_TYPE.get(dtype, FLOAT32) for dtype in types), default=FLOAT32)


def rewrite_bounds(graph: Graph) -> ErrorBounds:
    """The row for a rewritten form of `graph` that should compute the same."""
    return max(rounding_bounds(computed_types(graph)), QUANTIZED_REWRITE if quantizes(graph) else FLOAT32)


def report_bounds(*graphs: Graph) -> ErrorBounds:
    """The row for one graph against its compiled self, or for two graphs against each other."""
    values = (value for graph in graphs for node in graph.walk() for value in (*node.inputs, *node.outputs))
    types = {value.dtype for value in values if value.dtype.is_float or (value.is_constant and value.rank > 1)}
    narrowest = min((dtype.bits for dtype in types - {DType.BOOL}), default=32)
    # Narrow weights add error only if the other side has weights of its own.
    if any(map(quantizes, graphs)) or (narrowest <= 8 and len(graphs) > 1):
        return QUANTIZED
    return FLOAT16 if narrowest <= 16 else FLOAT32
