"""Operators on complex tensors. A call that takes or gives one is looked up in the namespace "complex".

There `result` is the type of each part, and operands are not promoted.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tensorglass.formats.composite import arithmetic
from tensorglass.formats.composite.operands import fitting, is_infinite
from tensorglass.formats.torch.complex_values import Complex
from tensorglass.formats.torch.operators import (  # noqa: F401  (their entries are lifted below)
    factories,
    indexing,
    matmul,
    pointwise,
    rearranging,
    reductions,
    sizes,
    views,
    windows,
)
from tensorglass.formats.torch.operators.scalars import as_tensor
from tensorglass.formats.torch.registry import OPERATORS, ConvertT, Operator, Scalar, aten
from tensorglass.ir import build as tb
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

Number: TypeAlias = "Complex | Scalar | complex"

of_complex = functools.partial(aten, namespace="complex")


def only_complex(*names: str, note: str = "") -> Callable[[ConvertT], ConvertT]:
    """For an operator that never has real tensors alone. The entry in "aten" keeps it from being decomposed."""
    return lambda convert: of_complex(*names)(aten(*names, note=note)(convert))


def _as_complex(x: Number, dtype: DType) -> Complex:
    if isinstance(x, Complex | complex):
        return Complex(as_tensor(x.real, dtype), as_tensor(x.imag, dtype))
    real = as_tensor(x, dtype)
    return Complex(real, tb.full(real.shape, 0, dtype))


def _real_twins(names: str) -> list[tuple[str, Operator]]:
    wanted = {f"{name}{suffix}" for name in names.split() for suffix in ("", "_copy")}
    entries = ((key.removeprefix("aten::"), operator) for key, operator in OPERATORS.items())
    return [(key, operator) for key, operator in entries if key.partition(".")[0] in wanted and ".dtype" not in key]


def _on_each_part(real: Operator, positions: Sequence[int], *arguments: Any, result: DType, count: int) -> Any:
    """For an operator that only moves or adds the elements of the arguments at `positions`."""

    def part_of(x: Any, name: str) -> Any:
        return [part_of(item, name) for item in x] if isinstance(x, list) else getattr(_as_complex(x, result), name)

    def part(name: str) -> Any:
        given = [part_of(x, name) if at in positions else x for at, x in enumerate(arguments)]
        return real.call(given, result=result, count=count)

    first, second = part("real"), part("imag")
    return list(map(Complex, first, second)) if isinstance(first, list) else Complex(first, second)


_PART_BY_PART = {
    (): "zeros empty empty_strided empty_permuted",
    (0,): "alias clone contiguous detach lift_fresh resolve_conj resolve_neg view reshape _unsafe_view "
    "flatten unflatten squeeze unsqueeze permute transpose t numpy_T mT movedim expand repeat slice select narrow cat "
    "concat stack split split_with_sizes chunk unbind flip roll tril triu diagonal unfold index index_select gather "
    "masked_select neg sum mean cumsum zeros_like empty_like scalar_tensor as_strided broadcast_to concatenate "
    "moveaxis swapaxes swapdims positive unsafe_chunk unsafe_split _unsafe_index "
    "reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d",
    (1,): "full",
    (0, 1): "copy slice_scatter select_scatter diagonal_scatter full_like fill view_as reshape_as expand_as",
    (0, 2): "constant_pad_nd index_put _unsafe_index_put masked_fill masked_scatter",
    (0, 3): "scatter_add",
    (1, 2): "where",
}
for _positions, _names in _PART_BY_PART.items():
    for _name, _real in _real_twins(_names):
        of_complex(_name)(functools.partial(_on_each_part, _real, _positions))


def _multilinear(multiply: Callable[..., Value], factors: Sequence[Number], dtype: DType) -> Complex:
    """For a function that is linear in each factor. A term with n imaginary parts is multiplied by i**n."""
    parts = [(z.real, z.imag) for z in (_as_complex(factor, dtype) for factor in factors)]
    totals: dict[int, Value] = {}
    for choice in itertools.product((0, 1), repeat=len(parts)):
        term = multiply(*(pair[side] for pair, side in zip(parts, choice, strict=True)))
        is_negative, side = divmod(sum(choice) % 4, 2)
        totals[side] = term if side not in totals else totals[side] - term if is_negative else totals[side] + term
    return Complex(totals[0], totals[1])


@of_complex("mm.default", "bmm.default", "matmul", "mv", "dot")
def multiply_matrices(a: Number, b: Number, *, result: DType) -> Complex:
    return _multilinear(tb.matmul, [a, b], result)


@of_complex("addmm.default", "baddbmm.default", "addmv")
def add_matmul(x: Number, a: Number, b: Number, beta: Number, alpha: Number, *, result: DType) -> Complex:
    y = _scaled(multiply_matrices(a, b, result=result), alpha, result)
    return y if beta == 0 else y + _scaled(x, beta, result).map(lambda part: fitting(part, y.real.shape))


def _convolution(real: Callable[..., Value]) -> Callable[..., Complex]:
    def convert(x: Complex, w: Complex, bias: Complex | None, *settings: Any, result: DType) -> Complex:
        y = _multilinear(lambda x, w: real(x, w, None, *settings), [x, w], result)
        return y + bias.map(lambda part: tb.along(part, y.real.rank - w.real.rank + 1, y.real.rank)) if bias else y

    return convert


of_complex("conv1d", "conv2d", "conv3d")(_convolution(windows.conv))
of_complex("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")(_convolution(windows.conv_transpose))


@of_complex("linear")
def linear(x: Number, weight: Number, bias: Number | None, *, result: DType) -> Complex:
    y = _multilinear(functools.partial(matmul.linear, bias=None), [x, weight], result)
    return y if bias is None else y + _as_complex(bias, result)


@of_complex("einsum")
def einstein_sum(equation: str, operands: Sequence[Number], path: object, *, result: DType) -> Complex:
    return _multilinear(lambda *parts: matmul.einstein_sum(equation, parts, path, result=result), operands, result)


@of_complex("sym_size", "size")
def size(z: Complex, axis: int | None = None) -> Any:
    return sizes.size(z.real, axis)


of_complex("sym_numel", "numel")(lambda z: z.real.size)
of_complex("_assert_tensor_metadata")(sizes.assert_metadata)
only_complex("view_as_complex")(Complex.of_pairs)
only_complex("view_as_real")(Complex.pairs)
only_complex("_conj", "_conj_physical")(lambda z: Complex(z.real, -z.imag))
aten("_neg_view")(lambda x: -x)
of_complex("isnan")(lambda z: tb.isnan(z.real) | tb.isnan(z.imag))
of_complex("isinf")(lambda z: is_infinite(z.real) | is_infinite(z.imag))


@of_complex("ones", "ones_like")
def ones(like: Complex | Value | Sequence[Dim], *_: object, result: DType) -> Complex:
    part = like.real if isinstance(like, Complex) else like
    return _as_complex(factories.full(part.shape if isinstance(part, Value) else part, 1, result=result), result)


@only_complex("complex.default")
def from_parts(real: Value, imag: Value) -> Complex:
    shape = tb.broadcast_shape(real.shape, imag.shape)
    return Complex(tb.broadcast_to(real, shape), tb.broadcast_to(imag, shape))


@only_complex("polar.default")
def polar(length: Value, angle: Value) -> Complex:
    return Complex(length * tb.cos(angle), length * tb.sin(angle))


@of_complex("to", "_to_copy", "type_as")
def convert(x: Number, *_: object, result: DType) -> Complex:
    """Where the result is real, the reader keeps the real part."""
    if isinstance(x, Complex) and result is DType.BOOL:
        x = tb.cast(x.real, result) | tb.cast(x.imag, result)
    return _as_complex(x, result)


def _scaled(x: Number, alpha: Number, dtype: DType) -> Complex:
    return _as_complex(x, dtype) if alpha == 1 else _as_complex(x, dtype) * _as_complex(alpha, dtype)


@of_complex("add")
def add(a: Number, b: Number, alpha: Number, *, result: DType) -> Complex:
    return _as_complex(a, result) + _scaled(b, alpha, result)


@of_complex("sub")
def subtract(a: Number, b: Number, alpha: Number, *, result: DType) -> Complex:
    return _as_complex(a, result) - _scaled(b, alpha, result)


@of_complex("rsub")
def subtract_from(a: Number, b: Number, alpha: Number, *, result: DType) -> Complex:
    return subtract(b, a, alpha, result=result)


@of_complex("mul")
def multiply(a: Number, b: Number, *, result: DType) -> Complex:
    return _as_complex(a, result) * _as_complex(b, result)


@of_complex("div.Tensor", "div.Scalar")
def divide(a: Number, b: Number, *, result: DType) -> Complex:
    return _as_complex(a, result) / _as_complex(b, result)


@of_complex("reciprocal")
def reciprocal(z: Complex, *, result: DType) -> Complex:
    return divide(1, z, result=result)


@of_complex("abs")
def magnitude(z: Complex) -> Value:
    """Without squaring either part, which could overflow or vanish."""
    a, b = tb.absolute(z.real), tb.absolute(z.imag)
    large = tb.maximum(a, b)
    ratio = tb.where(tb.equal(large, 0), 0, tb.minimum(a, b) / large)
    return tb.where(is_infinite(a) | is_infinite(b), math.inf, large * tb.sqrt(1 + ratio * ratio))


@of_complex("angle")
def phase(z: Complex) -> Value:
    return arithmetic.angle(z.imag, z.real)


@aten("angle", promote="result")
def phase_of_real(x: Value) -> Value:
    return tb.where(tb.isnan(x), x, tb.cast(x < 0, x.dtype) * math.pi)


@of_complex("exp")
def exponential(z: Complex) -> Complex:
    """As in C: the real axis stays real even at infinity, and a length of zero hides an angle that is NaN."""
    turned = polar(tb.exp(z.real), tb.where(tb.equal(z.real, -math.inf) & tb.isnan(z.imag - z.imag), 0, z.imag))
    return Complex(turned.real, tb.where(tb.equal(z.imag, 0), z.imag, turned.imag))


@of_complex("log")
def logarithm(z: Complex) -> Complex:
    return Complex(tb.log(magnitude(z)), phase(z))


@of_complex("sin")
def sine(z: Complex) -> Complex:
    return Complex(tb.sin(z.real) * tb.apply("cosh", z.imag), tb.cos(z.real) * tb.apply("sinh", z.imag))


@of_complex("cos")
def cosine(z: Complex) -> Complex:
    return Complex(tb.cos(z.real) * tb.apply("cosh", z.imag), -tb.sin(z.real) * tb.apply("sinh", z.imag))


@of_complex("sqrt")
def square_root(z: Complex) -> Complex:
    large = tb.sqrt(magnitude(z) / 2 + tb.absolute(z.real) / 2)
    small = tb.where(tb.equal(large, 0), 0, tb.absolute(z.imag) / (2 * large))
    is_left = z.real < 0
    return Complex(tb.where(is_left, small, large), arithmetic.copy_sign(tb.where(is_left, large, small), z.imag))


@of_complex("rsqrt")
def reciprocal_square_root(z: Complex, *, result: DType) -> Complex:
    return reciprocal(square_root(z), result=result)


@of_complex("pow")
def power(base: Number, exponent: Number, *, result: DType) -> Complex:
    """PyTorch has the same special cases."""
    z = _as_complex(base, result)
    if exponent == 0:
        return _as_complex(tb.full(z.real.shape, 1, result), result)
    if isinstance(exponent, int | float) and abs(exponent) in (0.5, 1, 2, 3):
        y = square_root(z) if abs(exponent) == 0.5 else functools.reduce(Complex.__mul__, [z] * int(abs(exponent)))
        return y if exponent > 0 else reciprocal(y, result=result)
    return exponential(logarithm(z) * _as_complex(exponent, result))
