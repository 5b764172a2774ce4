"""Random operators. The specification fixes their distributions, but not their numbers."""

from __future__ import annotations

from tensorglass.formats.composite.operands import widen
from tensorglass.formats.composite.randomness import categorical, normal, uniform
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import TensorType


def _seed(node: OnnxCall) -> float | None:
    return node.real("seed") if node.has("seed") else None


def _result_type(node: OnnxCall) -> TensorType:
    if node.op_type.endswith("Like"):
        return TensorType(node.dtype("dtype", node[0].dtype), node[0].shape)
    return TensorType(node.dtype("dtype", DType.F32), node.integers("shape"))


@operator("RandomUniform", "RandomUniformLike")
def random_uniform(node: OnnxCall) -> Value:
    dtype, shape = _result_type(node)
    low, high = node.real("low", 0), node.real("high", 1)
    return tb.cast(uniform(shape, dtype, _seed(node)) * (high - low) + low, dtype)


@operator("RandomNormal", "RandomNormalLike")
def random_normal(node: OnnxCall) -> Value:
    dtype, shape = _result_type(node)
    return tb.cast(normal(shape, dtype, _seed(node)) * node.real("scale", 1) + node.real("mean", 0), dtype)


@operator("Bernoulli")
def bernoulli(node: OnnxCall) -> Value:
    p = node[0]
    return tb.cast(uniform(p.shape, p.dtype, _seed(node)) < widen(p), node.dtype("dtype", p.dtype))


@operator("Multinomial")
def multinomial(node: OnnxCall) -> Value:
    return tb.cast(categorical(node[0], node.integer("sample_size", 1), _seed(node)), node.dtype("dtype", DType.I32))


@operator("Dropout")
def dropout(node: OnnxCall) -> tuple[Value, Value]:
    x, ratio, switch = node[0], node.optional(1), node.optional(2)
    if switch is None or tb.condition_of(switch) == 0:
        return x, tb.full(x.shape, 1, DType.BOOL if node.opset >= 10 else x.dtype)
    wide = widen(x)
    rate = tb.cast(tb.reshape(ratio, ()), wide.dtype) if ratio else tb.scalar(0.5, wide.dtype)
    rate = tb.where(tb.reshape(switch, ()), rate, 0)
    kept = uniform(x.shape, x.dtype, node.integer("seed") if node.has("seed") else None) >= rate
    return tb.cast(wide * tb.cast(kept, wide.dtype) / (1 - rate), x.dtype), kept
