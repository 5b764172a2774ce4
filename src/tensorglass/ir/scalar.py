"""The one table of scalar functions, and regions: the small graphs of them that fusion builds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.types import expect

FLOATS = frozenset({"float"})
INTEGERS = frozenset({"signed", "unsigned"})
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {"bool"}
ANY = NUMBERS | BITS


class ScalarFunction(NamedTuple):
    arity: int
    kinds: frozenset[str]
    numpy: Callable[..., Any]
    """Takes and returns wide types. A conversion also gets the types that it converts from and to."""
    symbolic: Callable[..., Dim | None] | None = None
    """The meaning on dimensions, which lets shape arithmetic fold."""
    result: Literal["same", "bool", "converted"] = "same"
    cost: int = 1
    """Roughly, in vector instructions."""


def cast(x: Array, to: DType) -> Array:
    """Round to `to`, and return its wide type. Floats become integers by truncating and saturating; NaN gives 0."""
    if to.is_integer and x.dtype.kind == "f":
        low, high = to.wide.finite_range
        inside = np.where((x > low) & (x.astype(np.float64) < high), x, 0).astype(to.wide.numpy)
        top, bottom = np.array(high, to.wide.numpy), np.array(low, to.wide.numpy)
        x = np.where(x.astype(np.float64) >= high, top, np.where(x <= low, bottom, inside))
    if to.wide is not to:
        return x.astype(to.wide.numpy).astype(to.numpy).astype(to.wide.numpy)
    return x.astype(to.numpy)


def _bitcast(x: Array, source: DType, to: DType) -> Array:
    return x.astype(source.numpy).view(to.numpy).astype(to.wide.numpy)


def _quantize(x: Array, scale: Array, zero: Array, _: DType, to: DType) -> Array:
    scaled = np.rint(x / scale) if to.is_integer else x / scale
    return cast(np.clip(scaled + zero.astype(scaled.dtype), *to.finite_range), to)


def _dequantize(q: Array, scale: Array, zero: Array, source: DType, _: DType) -> Array:
    exact = np.int32 if source.is_integer else scale.dtype
    result: Array = (q.astype(exact) - zero.astype(exact)).astype(scale.dtype) * scale
    return result


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.float_power(a, b)  # `power` takes a square root for 0.5, which is wrong at -inf
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _precise(function: Callable[[Array], Any], cost: int = 20) -> ScalarFunction:
    """Computed in float64, so that the reference is at least as good as any kernel."""
    return ScalarFunction(1, FLOATS, lambda x: function(x.astype(np.float64)), cost=cost)


def _natural_quotient(a: Dim, b: Dim) -> Dim | None:
    return dims.floordiv(a, b) if min(dims.bounds(a)[0], dims.bounds(b)[0]) >= 0 else None


def _on_conditions(function: Callable[..., Dim]) -> Callable[..., Dim | None]:
    return lambda *args: function(*args) if all(set(dims.bounds(a)) <= {0, 1} for a in args) else None


GELU_TANH_SCALE, GELU_TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715

FUNCTIONS: dict[str, ScalarFunction] = {
    "add": ScalarFunction(2, NUMBERS, np.add, lambda a, b: a + b),
    "sub": ScalarFunction(2, NUMBERS, np.subtract, lambda a, b: a - b),
    "mul": ScalarFunction(2, NUMBERS, np.multiply, lambda a, b: a * b),
    # Integer division truncates. A zero divisor gives 0, here and in both remainders.
    "div": ScalarFunction(2, NUMBERS, _divide, _natural_quotient, cost=5),
    "mod": ScalarFunction(2, NUMBERS, np.mod, lambda a, b: a % b if dims.bounds(b)[0] > 0 else None, cost=20),
    "fmod": ScalarFunction(2, NUMBERS, np.fmod, cost=20),
    "pow": ScalarFunction(2, NUMBERS, _power, cost=80),
    "min": ScalarFunction(2, ANY, np.minimum, dims.minimum),
    "max": ScalarFunction(2, ANY, np.maximum, dims.maximum),
    "neg": ScalarFunction(1, NUMBERS, np.negative, lambda a: -a),
    "abs": ScalarFunction(1, NUMBERS, np.abs, lambda a: dims.maximum(a, -a)),
    "sign": ScalarFunction(1, NUMBERS, np.sign),
    "floor": ScalarFunction(1, FLOATS, np.floor),
    "ceil": ScalarFunction(1, FLOATS, np.ceil),
    "round": ScalarFunction(1, FLOATS, np.rint),
    "sqrt": ScalarFunction(1, FLOATS, np.sqrt, cost=5),
    "exp": _precise(np.exp, 12),
    "log": _precise(np.log),
    "tanh": _precise(np.tanh, 16),
    "erf": _precise(_erf),
    "sigmoid": _precise(lambda x: 1 / (1 + np.exp(-x)), 18),
    "gelu": _precise(lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2)))),
    "gelu_tanh": _precise(lambda x: 0.5 * x * (1 + np.tanh(GELU_TANH_SCALE * (x + GELU_TANH_CUBIC * x**3)))),
    **{name: _precise(getattr(np, name), 80) for name in ("tan", "sinh", "cosh")},
    **{name: _precise(getattr(np, name), 30) for name in ("expm1", "log1p", "sin", "cos")},
    **{name: _precise(getattr(np, name), 80) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "equal": ScalarFunction(2, ANY, np.equal, dims.equal, "bool"),
    "less": ScalarFunction(2, NUMBERS, np.less, lambda a, b: dims.at_most(a + 1, b), "bool"),
    "less_equal": ScalarFunction(2, NUMBERS, np.less_equal, dims.at_most, "bool"),
    "isnan": ScalarFunction(1, FLOATS, np.isnan, result="bool"),
    "not": ScalarFunction(1, BITS, np.invert),
    "and": ScalarFunction(2, BITS, np.bitwise_and, _on_conditions(dims.both)),
    "or": ScalarFunction(2, BITS, np.bitwise_or, _on_conditions(dims.either)),
    "xor": ScalarFunction(2, BITS, np.bitwise_xor),
    # A shift by a negative count, or by the width or more, shifts every bit out.
    "shift_left": ScalarFunction(2, INTEGERS, np.left_shift),
    "shift_right": ScalarFunction(2, INTEGERS, np.right_shift),
    "select": ScalarFunction(3, ANY, np.where, dims.select),
    "cast": ScalarFunction(1, ANY, lambda x, _, to: cast(x, to), result="converted"),
    "bitcast": ScalarFunction(1, ANY, _bitcast, result="converted"),
    # Both take (x, scale, zero point). The shape of the scale says along which axis or blocks it varies.
    "quantize": ScalarFunction(3, FLOATS, _quantize, result="converted", cost=8),
    "dequantize": ScalarFunction(3, NUMBERS, _dequantize, result="converted", cost=3),
}


def result_dtype(name: str, operands: Sequence[DType], to: DType | None = None) -> DType:
    """The type rule of a scalar function. `to` is the target of a cast."""
    function = FUNCTIONS[name]
    expect(len(operands) == function.arity, f"{name} takes {function.arity} operands, not {len(operands)}")
    if name == "select":
        expect(operands[0] is DType.BOOL, f"a condition must be bool, not {operands[0]}")
        operands = operands[1:]
    first = operands[0]
    expect(first.kind in function.kinds, f"{name} is not defined on {first}")
    if name in ("quantize", "dequantize"):
        real, stored = (first, operands[2]) if name == "quantize" else (operands[1], first)
        fits = real.is_float and operands[1] is real and operands[2] is stored and stored.kind in NUMBERS
        expect(fits, f"can't {name} {first} with a {operands[1]} scale and a {operands[2]} zero point")
        expect(stored is not DType.F64, f"quantized values can't be {stored}")
        return stored if name == "quantize" else real
    if function.result == "converted":
        assert to is not None
        expect(name != "bitcast" or to.bits == first.bits or to.itemsize == 1 == first.itemsize, "sizes differ")
        return to
    expect(all(dtype is first for dtype in operands), f"can't {name} {' and '.join(map(str, operands))}")
    return DType.BOOL if function.result == "bool" else first


class RegionStep(NamedTuple):
    """A function of earlier steps, or a leaf: "input" (`literal` is its position) or "constant"."""

    function: str
    dtype: DType
    args: tuple[int, ...] = ()
    literal: str = ""
    """Text, because 0.0 and -0.0 must differ and NaN must equal itself."""

    @property
    def number(self) -> float:
        return float(self.literal) if self.function == "constant" and self.dtype.is_float else int(self.literal)


@dataclass(frozen=True)
class Region:
    """A scalar computation. Its inputs are its first steps, and its result is its last."""

    steps: tuple[RegionStep, ...]

    @staticmethod
    def of(name: str, operands: Sequence[DType], to: DType | None = None) -> Region:
        call = RegionStep(name, result_dtype(name, operands, to), tuple(range(len(operands))))
        return Region((*input_steps(operands), call))

    @staticmethod
    def identity(dtype: DType) -> Region:
        return Region(input_steps([dtype]))

    @property
    def inputs(self) -> tuple[DType, ...]:
        return tuple(step.dtype for step in self.steps if step.function == "input")

    @property
    def dtype(self) -> DType:
        return self.steps[-1].dtype

    @property
    def function(self) -> str | None:
        """The function's name, if the region is one function of its inputs in order."""
        last = self.steps[-1]
        is_call = last.args == tuple(range(len(self.steps) - 1)) and len(self.inputs) == len(last.args) > 0
        return last.function if is_call else None

    @property
    def cost(self) -> int:
        return sum(FUNCTIONS[step.function].cost for step in self.steps if step.args)

    def evaluate(self, *arrays: Array) -> Array:
        values: list[Array] = []
        for step in self.steps:
            if step.args:
                function = FUNCTIONS[step.function]
                types = (self.steps[step.args[0]].dtype, step.dtype) if function.result == "converted" else ()
                result = function.numpy(*(values[a] for a in step.args), *types)
            else:
                result = arrays[int(step.number)] if step.function == "input" else step.number
            values.append(np.asarray(result).astype(step.dtype.wide.numpy, copy=False))
        return values[-1]

    def __repr__(self) -> str:
        uses = [a for step in self.steps for a in step.args]
        texts: list[str] = []
        lines: list[str] = []
        for position, step in enumerate(self.steps):
            target = f"<{step.dtype}>" if step.function in ("cast", "bitcast") else ""
            text = f"{step.function}{target}({', '.join(texts[a] for a in step.args)})"
            if not step.args:
                text = f"${step.literal}" if step.function == "input" else f"{step.number:.7g}"
            elif uses.count(position) > 1:
                lines.append(f"t{len(lines)} = {text}")
                text = f"t{len(lines) - 1}"
            texts.append(text)
        return "{" + "; ".join([*lines, texts[-1]]) + "}"


def input_steps(dtypes: Sequence[DType]) -> tuple[RegionStep, ...]:
    return tuple(RegionStep("input", dtype, literal=str(position)) for position, dtype in enumerate(dtypes))


class RegionBuilder:
    """Composes regions, sharing equal steps. Each method returns the position of a step."""

    def __init__(self, inputs: Sequence[DType]) -> None:
        self._positions = {step: position for position, step in enumerate(input_steps(inputs))}

    def _add(self, step: RegionStep) -> int:
        return self._positions.setdefault(step, len(self._positions))

    def constant(self, dtype: DType, value: Array) -> int:
        number = value.astype(dtype.wide.numpy).item()
        return self._add(RegionStep("constant", dtype, literal=repr(number if dtype.is_float else int(number))))

    def inline(self, region: Region, args: Sequence[int]) -> int:
        positions: list[int] = []
        for step in region.steps:
            if step.function == "input":
                positions.append(args[int(step.number)])
            else:
                positions.append(self._add(step._replace(args=tuple(positions[a] for a in step.args))))
        return positions[-1]

    def finish(self, result: int) -> Region:
        steps = tuple(self._positions)
        assert result == len(steps) - 1, "the result must be the last step"
        return Region(steps)
