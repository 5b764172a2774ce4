"""Elementwise arithmetic, comparison and logic."""

from __future__ import annotations

from tensorglass.formats.onnx.node import OnnxNode
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value

_SCALAR_FUNCTIONS = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div"}


@operator(*_SCALAR_FUNCTIONS)
def scalar_function(node: OnnxNode) -> Value:
    return tb.apply(_SCALAR_FUNCTIONS[node.op_type], *node.inputs)
