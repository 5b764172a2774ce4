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
SAME_QUANTIZATION = ErrorBounds(2e-2, 0.3)
"""Two computations of one quantized model. A rounding that falls the other way moves everything after it."""
QUANTIZATION_LOSS = ErrorBounds(0.1, 0.3)
"""A quantized model against its float original, or against another quantization of it. Every value is rounded."""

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
    return max(rounding_bounds(computed_types(graph)), SAME_QUANTIZATION if quantizes(graph) else FLOAT32)


def report_bounds(*graphs: Graph) -> ErrorBounds:
    """The row for one graph against its compiled self, or for two graphs against each other."""
    values = (value for graph in graphs for node in graph.walk() for value in (*node.inputs, *node.outputs))
    types = {value.dtype for value in values if value.dtype.is_float or (value.is_constant and value.rank > 1)}
    narrowest = min((dtype.bits for dtype in types - {DType.BOOL}), default=32)
    is_quantized = any(map(quantizes, graphs))
    if len(graphs) > 1 and (is_quantized or narrowest <= 8):
        return QUANTIZATION_LOSS
    return SAME_QUANTIZATION if is_quantized else FLOAT16 if narrowest <= 16 else FLOAT32
