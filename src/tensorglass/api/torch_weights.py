"""Tells whether a tensor has changed, mostly without reading it."""

from __future__ import annotations

from contextlib import suppress

import torch


class Snapshot:
    """A tensor's version counter misses writes through `.data`. Memory that is copied on write misses none.

    The snapshot shares the tensor's memory in that way, so the tensor is unchanged for as long as it lies there.
    Memory that PyTorch does not own alone can't be shared so, and is compared instead.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self._held = _frozen(tensor)

    def matches(self, tensor: torch.Tensor) -> bool:
        held = self._held
        if (tensor.dtype, tensor.shape) != (held.dtype, held.shape):
            return False
        if _place(tensor) == _place(held):
            return True
        if not torch.equal(_bits(tensor), _bits(held)):
            return False
        if _can_share(tensor):
            self._held = _frozen(tensor)
        return True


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
    return tensor.detach().view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.itemsize])
