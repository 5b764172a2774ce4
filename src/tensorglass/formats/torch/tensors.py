"""PyTorch's tensors as NumPy arrays and back, sharing their memory."""

from __future__ import annotations

import torch

from tensorglass.errors import UnsupportedError
from tensorglass.formats.source import IncompleteModelError
from tensorglass.ir.dtypes import Array, DType

_CARRIERS = {1: DType.U8, 2: DType.I16}
"""By size in bytes: the types as which the floats that NumPy lacks cross over."""


def dtype_of(dtype: torch.dtype) -> DType:
    try:
        return DType.named(str(dtype).removeprefix("torch."))
    except KeyError:
        raise UnsupportedError(f"the element type {dtype} is not supported") from None


def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.label)
    return found


def array_of(tensor: torch.Tensor) -> Array:
    if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
        raise IncompleteModelError("its weights have no contents; export it again with real ones")
    if tensor.layout is not torch.strided or type(tensor.detach()) is not torch.Tensor:
        kind = type(tensor).__name__ if tensor.layout is torch.strided else tensor.layout
        raise UnsupportedError(f"a tensor of the kind {kind} is not supported; make it a plain dense one")
    dtype = dtype_of(tensor.dtype)
    carried: Array = tensor.detach().cpu().resolve_neg().view(torch_dtype(_carrier(dtype))).numpy()
    return carried.view(dtype.numpy)


def tensor_of(array: Array) -> torch.Tensor:
    dtype = DType.of(array.dtype)
    return torch.from_numpy(array.view(_carrier(dtype).numpy)).view(torch_dtype(dtype))


def _carrier(dtype: DType) -> DType:
    return _CARRIERS[dtype.itemsize] if dtype.is_float and dtype.bits < 32 else dtype
