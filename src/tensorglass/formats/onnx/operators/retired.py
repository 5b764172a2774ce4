"""Experimental operators that ONNX has dropped. Old models have them, and ONNX Runtime still runs them."""

from __future__ import annotations

from tensorglass.formats.composite import activations
from tensorglass.formats.composite.operands import fitting_along
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.operators import shapes
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

operator("DynamicSlice")(shapes.slice_)


@operator("Affine")
def affine(node: OnnxCall) -> Value:
    return node[0] * node.real("alpha", 1) + node.real("beta", 0)


@operator("Scale")
def scale(node: OnnxCall) -> Value:
    return node[0] * node.real("scale", 1)


@operator("ImageScaler")
def image_scaler(node: OnnxCall) -> Value:
    y, bias = scale(node), node.reals("bias", ())
    return y + fitting_along(tb.constant(bias, y.dtype), y, 1) if bias else y


@operator("ScaledTanh")
def scaled_tanh(node: OnnxCall) -> Value:
    return activations.scaled_tanh(node[0], beta=node.real("beta"), alpha=node.real("alpha"))


@operator("ParametricSoftplus")
def parametric_softplus(node: OnnxCall) -> Value:
    return activations.softplus(node[0] * node.real("beta")) * node.real("alpha")


@operator("Crop")
def crop(node: OnnxCall) -> Value:
    x, border, sizes = node[0], node.integers("border"), node.integers("scale", ())
    expect(x.rank == 4 and len(border) == 4 and len(sizes) in (0, 2), f"can't crop {x.type} by {list(border)}")
    left, top, right, bottom = border
    height, width = sizes or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return tb.narrow(tb.narrow(x, 2, top, height), 3, left, width)
