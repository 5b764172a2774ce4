"""The activations that the IR holds as several scalar functions."""

from __future__ import annotations

import numpy as np

from tensorglass.formats.onnx.editing.graph import OnnxValue
from tensorglass.formats.onnx.writer.scope import OnnxWriter, idiom
from tensorglass.formats.patterns import as_clip, as_hard_sigmoid, operands_of, with_number
from tensorglass.ir.graph import Value


@idiom("max")
def relu(scope: OnnxWriter, result: Value, x: Value, _: Value) -> OnnxValue | None:
    return scope.call("Relu", scope[x]) if with_number(result, "max") == (x, 0) else None


@idiom("min")
def clip(scope: OnnxWriter, result: Value, *_: Value) -> OnnxValue | None:
    if ramp := as_hard_sigmoid(result):
        return scope.call("HardSigmoid", scope[ramp[0]], alpha=ramp[1], beta=ramp[2])
    if clipped := as_clip(result):
        return scope.call("Clip", scope[clipped[0]], *(scope.constant(end, result.dtype) for end in clipped[1:]))
    return None


@idiom("mul")
def hard_swish(scope: OnnxWriter, result: Value, a: Value, b: Value) -> OnnxValue | None:
    sixth = float(np.array(1 / 6).astype(result.dtype.numpy))
    x = next((x for x, gate in ((a, b), (b, a)) if as_hard_sigmoid(gate) == (x, sixth, 0.5)), None)
    return scope.call("HardSwish", scope[x]) if x else None


@idiom("select")
def rectifier(scope: OnnxWriter, result: Value, condition: Value, negative: Value, x: Value) -> OnnxValue | None:
    """LeakyRelu, Elu or PRelu, which change only negative numbers."""
    if with_number(condition, "less") != (x, 0) or x.shape != result.shape:
        return None
    curve, alpha = with_number(negative, "mul") or (negative, 1.0)
    if curve is x:
        return scope.call("LeakyRelu", scope[x], alpha=alpha)
    if operands_of(curve, "expm1") == [x]:
        return scope.call("Elu", scope[x], alpha=alpha)
    factors = operands_of(negative, "mul")
    return scope.call("PRelu", scope[x], scope[factors[1]]) if factors and factors[0] is x else None


@idiom("add")
def softplus(scope: OnnxWriter, result: Value, ramp: Value, rest: Value) -> OnnxValue | None:
    for function in ("log1p", "exp", "neg", "abs"):
        if not (operands := operands_of(rest, function)):
            return None
        (rest,) = operands
    return scope.call("Softplus", scope[rest]) if with_number(ramp, "max") == (rest, 0) else None
