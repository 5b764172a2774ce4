"""Matmuls, determinants and inverses."""

from __future__ import annotations

from tensorglass.formats.composite.einsum import einsum
from tensorglass.formats.composite.operands import fitting, widen
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import contributed, operator
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


@operator("MatMul")
def matmul(node: OnnxCall) -> Value:
    return tb.matmul(node[0], node[1])


@operator("Gemm")
def gemm(node: OnnxCall) -> Value:
    a, b, alpha, beta = node[0], node[1], node.real("alpha", 1), node.real("beta", 1)
    expect(b.rank == 2, f"the second operand must be a matrix, but it is {b.type}")
    a = tb.swap_last_axes(a) if node.flag("transA") and a.rank > 1 else a
    y = tb.matmul(a, tb.swap_last_axes(b) if node.flag("transB") else b)
    bias = node.optional(2) if beta != 0 else None
    if alpha == 1 and (bias is None or beta == 1):
        return y + fitting(bias, y.shape) if bias else y
    scaled = widen(y) * alpha
    return tb.cast(scaled + widen(fitting(bias, y.shape)) * beta if bias else scaled, y.dtype)


@operator("Einsum")
def einstein_sum(node: OnnxCall) -> Value:
    return einsum(node.text("equation"), node.inputs)


@operator("Det", numpy_step=True)
def determinant(node: OnnxCall) -> Value:
    x = _square_matrices(node[0])
    (y,) = tb.host("determinant", [x], [x.type.with_shape(x.shape[:-2])])
    return tb.cast(y, node[0].dtype)


@contributed("Inverse", numpy_step=True, note="A singular matrix gives NaN.")
def inverse(node: OnnxCall) -> Value:
    x = _square_matrices(node[0])
    return tb.cast(tb.host("inverse", [x], [x.type])[0], node[0].dtype)


def _square_matrices(x: Value) -> Value:
    expect(x.rank >= 2 and x.dtype.is_float, f"{x.type} holds no matrices of floats")
    tb.same_size(x.shape[-2], x.shape[-1], "the matrices of {} are not square", x.shape)
    return widen(x)
