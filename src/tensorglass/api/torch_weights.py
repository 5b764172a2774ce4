"""Tells whether a tensor has changed, mostly without reading it."""

from __future__ import annotations

import weakref
from contextlib import suppress

import numpy as np
import torch

from tensorglass.formats.torch.tensors import array_of, as_real, dtype_of
from tensorglass.ir.dtypes import Array
from tensorglass.runtime.file_pages import FilePages

_taken: weakref.WeakValueDictionary[object, WeightSnapshot] = weakref.WeakValueDictionary()


def snapshot_of(tensor: torch.Tensor) -> WeightSnapshot:
    """The graphs of one module share their snapshots, since some of those are copies."""
    snapshot = _taken.get(key := _place(tensor))
    if snapshot is None or not snapshot.matches(tensor):
        snapshot = _taken[key] = WeightSnapshot(tensor)
    return snapshot


class WeightSnapshot:
    """Detects writes by copy-on-write memory, since a tensor's version counter misses those through `.data`.

    If PyTorch alone owns the memory, the snapshot is a lazy clone, and a write moves the tensor to a new address. For a
    mapped checkpoint, the system copies each page that is written. Any other memory is copied, and compared.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self._pages = None if _can_share(tensor) or not tensor.is_cpu else FilePages.at(*_extent(tensor))
        self._held = tensor.detach() if self._pages else _frozen(tensor)

    def matches(self, tensor: torch.Tensor) -> bool:
        held = self._held
        if (tensor.dtype, tensor.shape) != (held.dtype, held.shape):
            return False
        if self._pages and not (self._pages.start == _extent(held)[0] and self._pages.are_unchanged()):
            return False  # `share_memory_` moves a storage, and the held tensor with it
        if _place(tensor) == _place(held):
            return True
        if not torch.equal(_bits(tensor), _bits(held)):
            return False
        if _can_share(tensor):
            self._held, self._pages = _frozen(tensor), None
        return True

    def array(self) -> Array:
        """The contents, without a copy if they are on the host."""
        held = self._held
        if held.is_complex() or held.is_neg() or held.numel() == 0 or not held.is_cpu:
            return array_of(held.clone())
        return np.asarray(_ReadOnly(held)).view(dtype_of(held.dtype).numpy)


class _ReadOnly:
    """`Tensor.numpy` gives an array that may be written to, so it would copy memory that is shared until a write."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._owner = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (_extent(tensor)[0], True),
            "typestr": np.dtype(f"u{tensor.itemsize}").str,
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
        }


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    """The address of the first element, and the bytes from there to the end of the last."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return torch._C._data_address(tensor) + int(tensor.storage_offset()) * tensor.itemsize, span * tensor.itemsize


def _can_share(tensor: torch.Tensor) -> bool:
    """A storage stops being resizable once NumPy has a view of it."""
    storage = tensor.untyped_storage()
    return storage.resizable() and not storage.is_shared()


def _frozen(tensor: torch.Tensor) -> torch.Tensor:
    if _can_share(tensor):
        with suppress(RuntimeError):
            return torch._lazy_clone(tensor.detach())
    return tensor.detach().clone()


def _place(tensor: torch.Tensor) -> tuple[object, ...]:
    return torch._C._data_address(tensor), tensor.storage_offset(), tensor.stride()


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """As integers, among which a NaN equals itself and the two zeros differ."""
    return as_real(tensor.detach()).view(
        {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.dtype.to_real().itemsize]
    )
