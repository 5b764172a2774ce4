"""Matrix multiplications, and attention, which is two of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.ops.base import Op, op
from tensorglass.ir.ops.reductions import Softmax
from tensorglass.ir.scalar import Region
from tensorglass.ir.types import TensorType, common_shape, expect


def matmul_dtype(a: TensorType, b: TensorType, widens: bool) -> DType:
    narrow = all(x.dtype.is_integer and x.dtype.bits <= 16 for x in (a, b))
    expect(narrow if widens else a.dtype is b.dtype is not DType.BOOL, f"can't multiply {a} by {b}")
    return DType.I32 if widens else a.dtype


def in_float64(multiply: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """Float64 is exact on narrow integers, and NumPy's integer matmul is a hundred times slower."""
    return multiply(a.astype(np.float64), b.astype(np.float64)).astype(np.int64).astype(np.int32)


@op
class MatMul(Op):
    """[..., M, K] times [..., K, N]. Leading axes broadcast."""

    widens: bool = False
    """The operands are integers of up to 16 bits, and the products and their sums are int32."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        expect(min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2], f"can't multiply {a} by {b}")
        shape = (*common_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        return TensorType(matmul_dtype(a, b, self.widens), shape)

    def evaluate(self, a: Array, b: Array) -> Array:
        return in_float64(np.matmul, a, b) if self.widens else a @ b

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return 2 * output.size * inputs[0].shape[-1]


@op
class WeightOnlyMatMul(Op):
    """A weight-only quantized matmul: [..., K] times the matrix `(codes - zeros) * scales`.

    The scales and the zeros have a row for each block of K. If the model quantizes the left operand in the same blocks,
    that operand is int8, and its scale and its sum for each block are two more operands.
    """

    dtype: DType

    def infer(
        self, x: TensorType, codes: TensorType, scales: TensorType, zeros: TensorType, *own: TensorType
    ) -> TensorType:
        fits = codes.shape == (x.shape[-1], scales.shape[1]) and zeros == codes.with_shape(scales.shape)
        expect(fits and len(own) == 2 * (x.dtype is DType.I8), f"can't multiply {x} by {codes} in blocks")
        return TensorType(self.dtype, (*x.shape[:-1], codes.shape[1]))

    def evaluate(self, x: Array, codes: Array, scales: Array, zeros: Array, *own: Array) -> Array:
        block = len(codes) // len(scales)
        weights = (codes.astype(np.float32) - zeros.repeat(block, 0)) * scales.repeat(block, 0)
        result: Array = (x * own[0].repeat(block, -1) if own else x) @ weights
        return result

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return 2 * output.size * inputs[0].shape[-1]


@op
class Attention(Op):
    """`softmax(score(q @ keys, *extras)) @ v`. Scaling, masks and soft caps are all just the `score` region."""

    score: Region
    zero_nan_rows: bool = False
    """A row whose softmax is NaN, as when every key is masked, gets weights of zero."""

    def infer(self, q: TensorType, keys: TensorType, v: TensorType, *extras: TensorType) -> TensorType:
        scores = MatMul().infer(q, keys)
        expect(self.score.inputs == (q.dtype, *(x.dtype for x in extras)), "the score's operands are mistyped")
        expect(common_shape(scores.shape, *(x.shape for x in extras)) == scores.shape, "a mask is too large")
        return MatMul().infer(scores, v)

    def evaluate(self, q: Array, keys: Array, v: Array, *extras: Array) -> Array:
        scores = self.score.evaluate(q @ keys, *extras)
        weights = Softmax(scores.ndim - 1).evaluate(scores)
        result: Array = (np.where(np.isnan(weights), 0, weights) if self.zero_nan_rows else weights) @ v
        return result

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        q, keys, v = inputs[:3]
        return 2 * dims.product(output.shape[:-1]) * keys.shape[-1] * (q.shape[-1] + v.shape[-1])
