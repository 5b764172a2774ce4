"""Sizes, Python's arithmetic on them, and assertions.

An integer or a truth value is a dimension. A float that only a run can tell is a float64 of rank 0.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tensorglass.formats.torch.operators.scalars import as_tensor
from tensorglass.formats.torch.registry import Scalar, aten
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Expr
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

python = functools.partial(aten, namespace="python")


def _real(number: Scalar) -> Value:
    return as_tensor(number, DType.F64)


def _settled(value: Value) -> Scalar:
    """As a plain number or a dimension where it can be one."""
    if value.dtype is DType.BOOL:
        return tb.condition_of(value)
    if value.dtype.is_integer:
        return tb.dims_of(value)[0]
    known = tb.try_evaluate(value)
    return value if known is None else float(known)


def _binary(on_sizes: Callable[..., Dim], on_floats: Callable[..., Value], a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, int | Expr) and isinstance(b, int | Expr):
        return on_sizes(a + 0, b + 0)  # the sum makes a bool an int
    return _settled(on_floats(_real(a), _real(b)))


def _divisor(size: Dim) -> Dim:
    tb.require(1 - dims.equal(size, 0), "a size is divided by zero")
    return size


_BINARY: dict[str, tuple[Callable[[Any, Any], Dim], Callable[[Value, Value], Value]]] = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "floordiv": (lambda a, b: a // _divisor(b), lambda a, b: tb.floor(a / b)),
    "mod": (lambda a, b: a % _divisor(b), lambda a, b: a - tb.floor(a / b) * b),
    "sym_min": (dims.minimum, tb.minimum),
    "sym_max": (dims.maximum, tb.maximum),
    "eq": (dims.equal, tb.equal),
    "ne": (lambda a, b: 1 - dims.equal(a, b), lambda a, b: ~tb.equal(a, b)),
    "le": (dims.at_most, operator.le),
    "lt": (lambda a, b: dims.at_most(a + 1, b), operator.lt),
    "ge": (lambda a, b: dims.at_most(b, a), operator.ge),
    "gt": (lambda a, b: dims.at_most(b + 1, a), operator.gt),
}
for _name, _meanings in _BINARY.items():
    python(_name)(functools.partial(_binary, *_meanings))


def _bitwise(function: str, a: Dim, b: Dim, on_conditions: Callable[[Dim, Dim], Dim] | None = None) -> Scalar:
    if on_conditions and all(0 <= bound <= 1 for bound in (*dims.bounds(a), *dims.bounds(b))):
        return on_conditions(a + 0, b + 0)
    return _settled(tb.apply(function, a, b))


python("and_")(lambda a, b: _bitwise("and", a, b, dims.both))
python("or_")(lambda a, b: _bitwise("or", a, b, dims.either))
python("lshift")(lambda a, b: _bitwise("shift_left", a, b))
python("rshift")(lambda a, b: _bitwise("shift_right", a, b))
python("getitem")(lambda results, position: results[position])
python("neg")(lambda number: -number)
python("pos")(lambda number: number)
python("sym_not", "not_")(lambda condition: 1 - condition)
python("sym_sum")(lambda *sizes: sum(sizes[0] if isinstance(sizes[0], list | tuple) else sizes))
python("sym_ite")(lambda condition, if_true, if_false: dims.select(condition, if_true, if_false))
python("sym_float")(lambda number: _settled(_real(number)))
python("truediv")(lambda a, b: _settled(_real(a) / _real(b)))
python("sqrt", "sym_sqrt", "_sym_sqrt")(lambda number: _settled(tb.sqrt(_real(number))))


@python("abs")
def absolute(number: Scalar) -> Scalar:
    return dims.maximum(number, -number) if isinstance(number, int | Expr) else _settled(tb.absolute(_real(number)))


@python("pow")
def power(base: Scalar, exponent: Scalar) -> Scalar:
    if isinstance(base, int | Expr) and isinstance(exponent, int) and 0 <= exponent < 64:
        return dims.product([base] * exponent)
    result = tb.power(_real(base), _real(exponent))
    is_whole = isinstance(base, int | Expr) and isinstance(exponent, Expr)
    return _settled(tb.cast(tb.rint(result), DType.I64) if is_whole else result)


def _rounding(function: Callable[[Value], Value]) -> Callable[[Scalar], Scalar]:
    return lambda x: x if isinstance(x, int | Expr) else _settled(tb.cast(function(_real(x)), DType.I64))


python("floor")(_rounding(tb.floor))
python("ceil")(_rounding(tb.ceil))
python("round")(_rounding(tb.rint))
python("trunc", "sym_int")(_rounding(lambda x: x))


@aten("sym_size", "size")
def size(x: Value, axis: int | None = None) -> Dim | Sequence[Dim]:
    return x.shape if axis is None else x.shape[tb.axis_of(axis, x.rank)]


@aten("sym_numel", "numel")
def element_count(x: Value) -> Dim:
    return x.size


@aten("item", "_local_scalar_dense")
def item(x: Value) -> Scalar:
    x = tb.reshape(x, ())
    return _settled(_real(x) if x.dtype.is_float else x)


aten("is_nonzero")(tb.condition_of)


@aten("_assert_scalar")
def assert_scalar(condition: Dim, message: str) -> None:
    tb.require(condition + 0, message.replace("{", "(").replace("}", ")"))


@aten("_assert_async")
def assert_tensor(x: Value, message: str = "an assertion of the program failed") -> None:
    assert_scalar(tb.condition_of(x), message)


@aten("sym_constrain_range", "sym_constrain_range_for_size")
def constrain_range(size: Dim, low: int | None, high: int | None) -> None:
    if low is not None:
        tb.require(dims.at_most(low, size), "{} is less than {}, which the program assumes it is not", size, low)
    if high is not None:
        tb.require(dims.at_most(size, high), "{} is more than {}, which the program assumes it is not", size, high)


@aten("_assert_tensor_metadata")
def assert_metadata(*_: object) -> None:
    """There is nothing to check at run time, since types are fixed when the model is compiled."""
