"""Operators that make a tensor from sizes and numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite.randomness import normal, uniform
from tensorglass.formats.composite.ranges import real_range, whole_range
from tensorglass.formats.torch.operators.scalars import as_tensor
from tensorglass.formats.torch.registry import Scalar, aten
from tensorglass.ir import build as tb
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

_RANDOM = "The distribution is PyTorch's, but not the numbers: `torch.manual_seed` has no effect."
_EMPTY = "Filled with zeros."


@aten("full")
def full(shape: Sequence[Dim], value: Scalar, *_: object, result: DType) -> Value:
    return tb.broadcast_to(as_tensor(value, result), tb.require_sizes(shape))


@aten("full_like", "fill")
def full_like(x: Value, value: Scalar, *_: object, result: DType) -> Value:
    return full(x.shape, value, result=result)


@aten("new_ones")
def new_ones(_like: Value, shape: Sequence[Dim], *_: object, result: DType) -> Value:
    return full(shape, 1, result=result)


@aten("scalar_tensor")
def scalar_tensor(value: Scalar, *_: object, result: DType) -> Value:
    return as_tensor(value, result)


def _register(name: str, make: Callable[[Shape, DType], Value], note: str = "", aliases: Sequence[str] = ()) -> None:
    """Registers the operator that takes a shape, and its `_like` form, which takes a tensor."""

    @aten(name, *aliases, note=note)
    def of_shape(shape: Sequence[Dim], *_: object, result: DType) -> Value:
        return make(tuple(shape), result)

    @aten(f"{name}_like", note=note)
    def like(x: Value, *_: object, result: DType) -> Value:
        return make(x.shape, result)


def _uniform(shape: Shape, dtype: DType) -> Value:
    """Cut to the type's precision, since rounding to it could give 1."""
    steps = {DType.F16: 2.0**11, DType.BF16: 2.0**8}.get(dtype)
    draws = uniform(shape, dtype, None)
    return draws if steps is None else tb.floor(draws * steps) / steps


_register("zeros", lambda shape, dtype: full(shape, 0, result=dtype))
_register("ones", lambda shape, dtype: full(shape, 1, result=dtype))
_register("empty", lambda shape, dtype: full(shape, 0, result=dtype), _EMPTY, ["empty_strided", "empty_permuted"])
_register("rand", _uniform, _RANDOM)
_register("randn", lambda shape, dtype: normal(shape, dtype, None), _RANDOM)


@aten("randperm", note=_RANDOM)
def random_permutation(count: Dim, *_: object) -> Value:
    return tb.top_indices(uniform((count,), DType.F64, None), 0, count, largest=True)


@aten("arange.start_step")
def arange(start: Scalar, stop: Scalar, step: Scalar, *_: object, result: DType) -> Value:
    bounds = [int(bound) if isinstance(bound, float) and bound.is_integer() else bound for bound in (start, stop, step)]
    whole = [bound for bound in bounds if not isinstance(bound, Value | float)]
    if len(whole) == len(bounds):
        return whole_range(*whole)
    if result.is_float:
        return real_range(*(as_tensor(bound, DType.F64) for bound in bounds))
    raise UnsupportedError(f"a range of {result} must have whole bounds and a whole step")


@aten("arange.start")
def arange_from(start: Scalar, stop: Scalar, *_: object, result: DType) -> Value:
    return arange(start, stop, 1, result=result)


@aten("arange.default")
def arange_to(stop: Scalar, *_: object, result: DType) -> Value:
    return arange(0, stop, 1, result=result)
