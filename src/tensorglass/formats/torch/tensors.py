"""PyTorch's tensors as NumPy arrays and back, sharing their memory."""

from __future__ import annotations

from typing import Any

import torch

from tensorglass.errors import UnsupportedError
from tensorglass.formats.parsed import IncompleteModelError
from tensorglass.formats.torch.symbols import expression_of
from tensorglass.ir import dims
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.types import TensorType

_NOT_PLAIN = "a tensor of the kind {} is not supported; make it a plain dense one"
_STAND_INS = {1: DType.U8, 2: DType.I16}
"""Floats that NumPy lacks pass between it and PyTorch as these integers, by their size in bytes."""


def dtype_of(dtype: torch.dtype) -> DType:
    try:
        return DType.named(str(dtype).removeprefix("torch."))
    except KeyError:
        raise UnsupportedError(f"the element type {dtype} is not supported") from None


def element_type(traced: Any) -> DType:
    """Of a tensor, or of the tensor of rank 0 that holds a number."""
    match traced:
        case torch.Tensor():
            return dtype_of(traced.dtype)
        case bool() | torch.SymBool():
            return DType.BOOL
        case int() | torch.SymInt() | dims.Expr():
            return DType.I64
        case float() | torch.SymFloat():
            return DType.F64
    raise UnsupportedError(f"a {type(traced).__name__} is neither a tensor nor a number")


def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.label)
    return found


def type_of(tensor: torch.Tensor) -> TensorType:
    """The type of `array_of(tensor)`. A traced size becomes a symbol that is named by its expression."""
    _require_dense(tensor)
    sizes = [*map(expression_of, tensor.shape), *[2] * tensor.is_complex()]
    shape = tuple(size if isinstance(size, int) else dims.symbol(str(size)) for size in sizes)
    return TensorType(dtype_of(tensor.dtype.to_real()), shape)


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """A complex tensor gains a last axis for its two parts."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def as_complex(pairs: torch.Tensor) -> torch.Tensor:
    """NumPy gives an empty array strides that PyTorch takes no such view of."""
    return torch.view_as_complex(pairs if pairs.numel() else pairs.new_empty(pairs.shape))


def array_of(tensor: torch.Tensor) -> Array:
    if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
        raise IncompleteModelError("its weights have no contents; export it again with real ones")
    _require_dense(tensor)
    if type(tensor.detach()) is not torch.Tensor:
        raise UnsupportedError(_NOT_PLAIN.format(type(tensor).__name__))
    dtype = dtype_of(tensor.dtype.to_real())
    carried: Array = as_real(tensor.detach()).cpu().resolve_neg().view(torch_dtype(_stand_in(dtype))).numpy()
    return carried.view(dtype.numpy)


def tensor_of(array: Array) -> torch.Tensor:
    dtype = DType.of(array.dtype)
    return torch.from_numpy(array.view(_stand_in(dtype).numpy)).view(torch_dtype(dtype))


def _require_dense(tensor: torch.Tensor) -> None:
    if tensor.layout is not torch.strided:
        raise UnsupportedError(_NOT_PLAIN.format(tensor.layout))


def _stand_in(dtype: DType) -> DType:
    return _STAND_INS[dtype.itemsize] if dtype.is_float and dtype.bits < 32 else dtype
