"""Recipes for scalar functions. Poles are kept away, and a function that jumps sees only exact values."""

import math

import numpy as np
from onnx import helper

from support.random_graphs.draft import BOOL, F32, F64, I8, I32, I64, INEXACT, ONE, U8, broadcast, each, require

_SMOOTH = ("Sigmoid", "Tanh", "Erf", "Softplus", "Softsign", "HardSigmoid", "LeakyRelu", "Elu", "Selu", "Sin", "Cos")


def partner(g, x, dtype=None):
    """A value that broadcasts with `x`, sometimes along an axis whose size is 1 in one run only."""
    dtype = x.dtype if dtype is None else dtype
    known = [y for y in g.values if y.dtype == dtype and broadcast(x.shape, y.shape) is not None]
    if known and g.chance(0.35):
        return g.choice(known)

    def beside(size):
        if g.chance(0.08):
            return each(lambda n: g.choice((1, g.randint(2, 4) if n == 1 else n)), size)
        if size == ONE and g.chance(0.2):
            return g.size()
        return g.choice((size, ONE))

    shape = x.shape if g.chance(0.25) else tuple(map(beside, x.shape))[g.choice((0, g.randint(0, x.rank))) :]
    return g.operand(dtype, (g.size(), *shape) if len(shape) == x.rank and g.chance(0.05) else shape)


def _positive(g, x):
    return g.emit("Add", g.emit("Abs", x), 0.5)


def smooth(g, x):
    require(x.dtype == F32)
    return g.emit(g.choice(_SMOOTH + ("HardSwish",) * (g.opset >= 14) + ("Mish",) * (g.opset >= 18)), x)


def piecewise_linear(g, x):
    require(x.dtype in (F32, F64))
    if g.chance(0.3):
        return g.emit("Clip", x, *g.choice(((0, 6), (-1, 1), (None, 0.5), (-2,))), bits=max(x.bits, 3))
    return g.emit(g.choice(("Relu", "Relu", "Neg", "Abs", "Identity")), x, bits=x.bits)


def power(g, x):
    require(x.dtype in (F32, F64))
    match g.randrange(5):
        case 0:
            return g.emit(g.choice(("Sqrt", "Log", "Reciprocal")), _positive(g, x))
        case 1:
            return g.emit("Pow", _positive(g, x), g.choice((-1, 0.5, -0.5, 1.5, -2)))
        case 2:
            return g.emit("Pow", x, g.choice((0, 1, 2, 3)))
        case 3:
            return g.emit("Exp", g.emit("Neg", g.emit("Abs", x)))
    return g.apply("Div", x, _positive(g, partner(g, x)))


def binary(g, x):
    require(x.dtype != BOOL)
    a, b = g.sample([x, partner(g, x)], 2)
    op = g.choice(("Add", "Add", "Sub", "Mul", "Mul", "Min", "Max"))
    require(x.dtype.itemsize > 1 or g.opset >= 14)
    return g.apply(op, a, b, bits=a.bits + b.bits if op == "Mul" else max(a.bits, b.bits) + 1)


def with_number(g, x):
    """Among them the numbers that rules simplify."""
    require(x.dtype in (F32, F64))
    op, number = g.choice(("Add", "Sub", "Mul", "Div")), g.choice((0.0, -0.0, 1, -1, 2, 0.5, 3, 0.1))
    require(number or op != "Div")
    c = g.constant(number, x.dtype) if g.chance(0.7) else g.constant([[number]], x.dtype)
    return g.apply(op, *((c, x) if op != "Div" and g.chance(0.3) else (x, c)))


def rounding(g, x):
    require(x.dtype == F32 and x.is_exact)
    return g.emit(g.choice(("Floor", "Ceil", "Round", "Sign")), x, bits=x.bits)


def integer(g, x):
    require(x.dtype in (I32, I64) or (x.dtype in (I8, U8) and g.opset >= 14))
    divisor = g.choice((2, 3, 7, 8) if x.dtype == U8 else (2, 3, -3, 8, -4))
    match g.randrange(4):
        case 0:
            return g.emit("Div", x, divisor)
        case 1:
            return g.emit("Mod", x, divisor, fmod=int(x.dtype != I64 and g.chance(0.5)))
        case 2 if g.opset >= 18:
            return g.apply(g.choice(("BitwiseAnd", "BitwiseOr", "BitwiseXor")), x, partner(g, x))
    return g.emit("Abs" if x.dtype == U8 else g.choice(("Abs", "Neg", "Sign")), x)


def compare(g, x):
    require(x.dtype in (F32, F64, I32, I64) and x.is_exact)
    if x.dtype == F32 and g.chance(0.2):
        return g.emit(g.choice(("IsNaN", "IsInf")), x, dtype=BOOL)
    y = partner(g, x)
    require(y.is_exact)
    return g.apply(g.choice(("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")), x, y, dtype=BOOL)


def logic(g, x):
    require(x.dtype == BOOL)
    return g.emit("Not", x) if g.chance(0.3) else g.apply(g.choice(("And", "Or", "Xor")), x, partner(g, x))


def where(g, x):
    require(x.dtype != I8)
    condition = x if x.dtype == BOOL else partner(g, x, BOOL)
    a = partner(g, x, F32) if x.dtype == BOOL else x
    a, b = g.sample([a, partner(g, a)], 2)
    require(broadcast(condition.shape, a.shape, b.shape) is not None)
    return g.apply("Where", condition, a, b, dtype=a.dtype, bits=max(a.bits, b.bits))


def _cast(g, x, dtype, bits=INEXACT):
    return g.emit("Cast", x, dtype=dtype, bits=bits, to=helper.np_dtype_to_tensor_dtype(dtype))


def cast(g, x):
    dtype = g.choice((F32, F32, F32, F64, I32, I64, I8, U8, BOOL))
    if x.dtype.kind != "f":
        return _cast(g, x, dtype, 8 if x.dtype.itemsize == 1 else INEXACT)
    require(dtype.kind == "f" or x.is_exact)
    if dtype.kind in "iu":  # the cast of a float that is out of range is undefined
        x = g.emit("Where", g.emit("IsNaN", x, dtype=BOOL), g.constant(1, x.dtype), x, dtype=x.dtype)
        x = g.emit("Clip", x, 0 if dtype == U8 else -100, 100)
    return _cast(g, x, dtype, x.bits)


def round_to_half(g, x):
    require(x.dtype == F32 and x.is_exact)
    return _cast(g, _cast(g, x, np.dtype(np.float16)), F32, x.bits)


def gelu(g, x):
    require(x.dtype == F32)
    e = g.emit
    match g.randrange(5):
        case 0 if g.opset >= 20:
            return e("Gelu", x, approximate=g.choice(("none", "tanh")))
        case 1:
            return e("Mul", x, e("Sigmoid", e("Mul", x, 1.702) if g.chance(0.5) else x))
        case 2:
            cube = e("Pow", x, 3) if g.chance(0.5) else e("Mul", x, e("Mul", x, x))
            inner = e("Add", x, e("Mul", cube, g.choice((0.044715, 0.044715, 0.05))))
            gate = e("Tanh", e("Mul", inner, math.sqrt(2 / math.pi)))
        case _:
            gate = e("Erf", e("Div", x, g.choice((math.sqrt(2), 1.4))) if g.chance(0.5) else e("Mul", x, 0.5**0.5))
    a, b, c = g.sample([x, e("Add", gate, 1), g.constant(0.5, F32)], 3)
    return g.apply("Mul", g.apply("Mul", a, b), c)


RECIPES = {
    smooth: 4,
    piecewise_linear: 4,
    power: 3,
    binary: 12,
    with_number: 4,
    rounding: 2,
    integer: 8,
    compare: 3,
    logic: 8,
    where: 2,
    cast: 3,
    round_to_half: 0.5,
    gelu: 2,
}
