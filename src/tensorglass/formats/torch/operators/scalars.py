"""Where PyTorch lets a number stand for a tensor, or a tensor of rank 0 for a vector."""

from __future__ import annotations

from tensorglass.formats.composite.operands import flat
from tensorglass.formats.torch.registry import Scalar
from tensorglass.ir import build as tb
from tensorglass.ir.dependencies import demand
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


def as_tensor(x: Scalar, dtype: DType) -> Value:
    return tb.cast(x, dtype) if isinstance(x, Value) else tb.scalar(x, dtype)


def is_number(x: Scalar, number: float) -> bool:
    return not isinstance(x, Value) and x == number


def with_an_axis(x: Value) -> Value:
    """A tensor of rank 0 takes 0 and -1 as axes."""
    return x if x.rank else flat(x)


def fixed(size: Dim, what: str) -> int:
    """If the size depends on the inputs, the model is compiled again for each value of it."""
    if not isinstance(size, int):
        raise demand(size, what)
    return size
