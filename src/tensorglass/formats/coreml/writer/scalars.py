"""The scalar functions. Every integer is computed as an int32."""

from __future__ import annotations

import numpy as np

from tensorglass.formats.coreml.writer import quantization
from tensorglass.formats.coreml.writer.builder import MAX_RANK, InexpressibleError, MilValue, compute_type
from tensorglass.formats.coreml.writer.movement import stretched
from tensorglass.formats.coreml.writer.scope import MilScope, idiom, spelling
from tensorglass.formats.patterns import as_clip, as_hard_sigmoid, operands_of, with_number
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import common_shape, with_rank

_RENAMED = {"div": "real_div", "min": "minimum", "max": "maximum"}
_ON_BOOLS = {"min": "and", "max": "or"}
_BITWISE = ("not", "and", "or", "xor", "shift_left", "shift_right", "bitcast")
_MAY_OVERFLOW = ("add", "sub", "mul", "div", "neg", "abs", "pow")
_COMPARING = ("min", "max", "equal", "less", "less_equal")


@spelling(ops.Pointwise)
def pointwise(scope: MilScope, op: ops.Pointwise, *inputs: Value) -> MilValue:
    shape = common_shape(*(value.shape for value in inputs))
    operands = [scope[value] for value in inputs]
    if len(shape) > MAX_RANK:
        operands = _with_merged_axes(scope, operands)
    return scope.reshape(_function(scope, op.name, inputs[0].dtype, op.region.dtype, *operands), shape)


def _with_merged_axes(scope: MilScope, operands: list[MilValue]) -> list[MilValue]:
    """Neighbouring axes merge where the same operands are stretched along both."""
    shape = common_shape(*(x.shape for x in operands))
    shapes = [with_rank(x.shape, len(shape)) for x in operands]
    groups: list[list[int]] = []
    for axis in (axis for axis, size in enumerate(shape) if size != 1):
        if not groups or any((own[axis] == 1) != (own[groups[-1][0]] == 1) for own in shapes):
            groups.append([])
        groups[-1].append(axis)
    if len(groups) > MAX_RANK:
        return [scope.reshape(stretched(scope, x, shape), (dims.product(shape),)) for x in operands]
    merged = (tuple(dims.product(own[axis] for axis in group) for group in groups) for own in shapes)
    return list(map(scope.reshape, operands, merged))


def _function(scope: MilScope, name: str, source: DType, to: DType, x: MilValue, *rest: MilValue) -> MilValue:
    if name == "cast":
        return cast(scope, x, source, to)
    if name == "select":
        # MIL takes the result's shape from the two choices alone.
        shape, (a, b) = common_shape(x.shape, *(y.shape for y in rest)), rest
        return scope.select(x, a if common_shape(a.shape, b.shape) == shape else stretched(scope, a, shape), b)
    if name == "quantize":
        return quantization.quantize(scope, x, rest[0], rest[1], to)
    if name == "dequantize":
        return quantization.dequantize(scope, x, rest[0], rest[1], source)
    if source is DType.BOOL and name != "bitcast":
        if name == "equal":
            return scope.apply("logical_not", scope.apply("logical_xor", x, *rest))
        return scope.apply(f"logical_{_ON_BOOLS.get(name, name)}", x, *rest)
    if name in _BITWISE:
        raise InexpressibleError(f"Core ML has no operation on the bits of numbers, such as {name}")
    if source.is_float:
        return _on_floats(scope, name, x, *rest)
    result = _on_integers(scope, name, x, *rest)
    return wrapped(scope, result, to) if name in _MAY_OVERFLOW else result


def _on_floats(scope: MilScope, name: str, x: MilValue, *rest: MilValue) -> MilValue:
    do = scope.apply
    match name:
        case "neg":
            return do("mul", x, -1)
        case "isnan":
            return do("not_equal", x, x)
        case "log":
            return do("log", x, epsilon=0)
        case "gelu" | "gelu_tanh":
            return do("gelu", x, mode="EXACT" if name == "gelu" else "TANH_APPROXIMATION")
        case "div":
            quotient = do("real_div", x, *rest)
            quotient.exceeds_half &= x.exceeds_half  # a tiny epsilon in the divisor does not reach the quotient
            return quotient
        case "fmod":
            return do("mul", do("sign", x), do("mod", do("abs", x), do("abs", *rest)))
        case "mod":
            part = _on_floats(scope, "fmod", x, *rest)
            return scope.select(do("less", do("mul", do("sign", part), *rest), 0), do("add", part, *rest), part)
        # These forms lose no digits near zero.
        case "expm1":
            return do("mul", do("tanh", do("mul", x, 0.5)), do("add", do("exp", x), 1))
        case "log1p":
            near = do("mul", do("atanh", do("real_div", x, do("add", x, 2))), 2)
            return scope.select(do("less", do("abs", x), 0.5), near, do("log", do("add", x, 1), epsilon=0))
        case "asinh":
            size = do("abs", x)
            inverse = do("real_div", 1, size)
            hypotenuse = do("add", inverse, do("sqrt", do("add", do("mul", inverse, inverse), 1)))
            return do(
                "mul", do("sign", x), _on_floats(scope, "log1p", do("add", size, do("real_div", size, hypotenuse)))
            )
        case "acosh":
            root = do("mul", do("sqrt", do("sub", x, 1)), do("sqrt", do("add", x, 1)))
            return do("log", do("add", x, root), epsilon=0)
    return do(_RENAMED.get(name, name), x, *rest)


def _on_integers(scope: MilScope, name: str, x: MilValue, *rest: MilValue) -> MilValue:
    if name == "neg":
        return scope.apply("sub", 0, x)
    if name in ("div", "mod", "fmod"):
        return divided(scope, name, x, *rest)
    if name == "pow" and (rest[0].data is None or (rest[0].data < 0).any()):
        raise InexpressibleError("it raises integers to a power that may be negative")
    if name in _COMPARING:
        x, *others = (_saturated(scope, operand) for operand in (x, *rest))
        return scope.apply(_RENAMED.get(name, name), x, *others)
    return scope.apply(name, x, *rest)


def _saturated(scope: MilScope, x: MilValue) -> MilValue:
    if x.data is None or x.dtype is not DType.I64:
        return x
    return scope.constant(np.clip(x.data, *DType.I32.finite_range))


def divided(scope: MilScope, name: str, a: MilValue, b: MilValue) -> MilValue:
    """The quotient or a remainder of integers, through `floor_div` alone. A divisor of zero gives zero."""
    do = scope.apply
    if b.data is None or not b.data.all():
        is_zero = scope.cast(do("equal", b, 0), DType.I32)
        a, b = do("mul", a, do("sub", 1, is_zero)), do("add", b, is_zero)
    if name == "mod":
        quotient = do("floor_div", a, b)
    else:
        quotient = do("mul", do("floor_div", do("abs", a), do("abs", b)), do("mul", do("sign", a), do("sign", b)))
    return quotient if name == "div" else do("sub", a, do("mul", quotient, b))


def wrapped(scope: MilScope, x: MilValue, dtype: DType) -> MilValue:
    """Wraps `x` around, as overflow in the narrow integer type `dtype` would have."""
    if not dtype.is_integer or dtype.bits >= 32:
        return x
    turns = scope.apply("floor_div", scope.apply("sub", x, dtype.finite_range[0]), 2**dtype.bits)
    return scope.apply("sub", x, scope.apply("mul", turns, 2**dtype.bits))


def cast(scope: MilScope, x: MilValue, source: DType, to: DType) -> MilValue:
    scope.in_half &= to.is_float  # rounding first could change an integer or a bool
    if to is DType.BOOL:
        return x if source is to else scope.apply("not_equal", x, 0)
    if to.is_float:
        if to not in (DType.F16, DType.F32, DType.F64):
            raise InexpressibleError(f"it rounds to {to}, which Core ML lacks")
        if source.is_float:
            return scope.cast(x, DType.F16) if to is DType.F16 else x
        is_exact_in_half = source.bits <= 8
        result = scope.cast(x, DType.F16 if to is DType.F16 or (scope.in_half and is_exact_in_half) else DType.F32)
        result.exceeds_half = result.dtype is DType.F32 and not is_exact_in_half
        return result
    if source.is_float and to.bits < 32:
        low, high = to.wide.finite_range
        x = scope.apply("clip", x, alpha=low, beta=high)
    low, high = to.wide.finite_range if source.is_float else source.finite_range
    whole = scope.cast(x, compute_type(to))
    return whole if to.finite_range[0] <= low and high <= to.finite_range[1] else wrapped(scope, whole, to)


@idiom("max")
def relu(scope: MilScope, result: Value, x: Value, _: Value) -> MilValue | None:
    return scope.apply("relu", scope[x]) if with_number(result, "max") == (x, 0) and x.rank <= MAX_RANK else None


@idiom("min")
def clip(scope: MilScope, result: Value, *_: Value) -> MilValue | None:
    ramp = as_hard_sigmoid(result)
    if not (found := ramp or as_clip(result)) or result.rank > MAX_RANK or found[1] == found[2]:
        return None
    x, alpha, beta = scope.unify(scope[found[0]], *found[1:])
    y = scope.call("sigmoid_hard" if ramp else "clip", x.shape, x=x, alpha=alpha, beta=beta)
    y.exceeds_half &= not ramp
    return y


@idiom("mul")
def silu(scope: MilScope, result: Value, a: Value, b: Value) -> MilValue | None:
    x = next((x for x, gate in ((a, b), (b, a)) if operands_of(gate, "sigmoid") == [x]), None)
    return scope.apply("silu", scope[x]) if x and x.rank <= MAX_RANK else None


@idiom("select")
def leaky_relu(scope: MilScope, result: Value, condition: Value, negative: Value, x: Value) -> MilValue | None:
    scaled = with_number(negative, "mul")
    if not scaled or scaled[0] is not x or with_number(condition, "less") != (x, 0) or x.rank > MAX_RANK:
        return None
    operand, alpha = scope.unify(scope[x], scaled[1])
    return scope.call("leaky_relu", x.shape, x=operand, alpha=alpha)
