"""Run-time checks in an ONNX file, which has no operator for them.

A check is an `Identity` whose result nothing uses, so other engines ignore it. Its operand is a vector of the condition
and then the sizes that the message quotes. The message is in the node's metadata.
"""

from __future__ import annotations

from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Provenance, Value
from tensorglass.ir.types import expect

CHECK_KEY = "tensorglass.check.1"


def flattened(check: ops.Check) -> tuple[str, list[Dim]]:
    """Its message and details, with each shape spelled out as sizes."""
    message, *pieces = check.message.split("{}", len(check.details))
    sizes: list[Dim] = []
    for detail, piece in zip(check.details, pieces, strict=False):
        message += (f"[{', '.join(['{}'] * len(detail))}]" if isinstance(detail, tuple) else "{}") + piece
        sizes += detail if isinstance(detail, tuple) else [detail]
    return message, sizes


def read_check(message: str, operand: Value) -> None:
    is_valid = operand.dtype.is_integer and operand.shape == (1 + message.count("{}"),)
    expect(is_valid, "a check needs its condition, and a size for each gap in its message")
    condition, *sizes = tb.dims_of(operand)
    tb.current().provenance = Provenance()  # the user's model has no such layer
    tb.require(condition if dims.bounds(condition) == (0, 1) else dims.at_most(1, condition), message, *sizes)
