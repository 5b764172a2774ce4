"""Memory on a GPU, and the arrays that live in it."""

from __future__ import annotations

import math
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

import numpy as np

from tensorglass.errors import RunError
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import memory
from tensorglass.runtime.executable import drop_idle_frames
from tensorglass.runtime.gpu import dlpack
from tensorglass.runtime.gpu.driver import GpuDriver, Stream

_MOST_SPARES = 64
_SPARE_SHARE = 1024
"""No block above this part of the device's memory is kept as a spare."""

T = TypeVar("T")


class Allocation:
    def __init__(self, driver: GpuDriver, nbytes: int) -> None:
        self.address, self.nbytes = driver.allocate(max(nbytes, 1)), nbytes
        weakref.finalize(self, driver.free, self.address).atexit = False


class Allocator:
    """One for each GPU. Blocks of dropped outputs are used again, as the driver's own calls would stall the card."""

    def __init__(self, driver: GpuDriver) -> None:
        self.driver, self._process = driver, os.getpid()
        self._spares: deque[Allocation] = deque(maxlen=_MOST_SPARES)
        self._weights: weakref.WeakKeyDictionary[Allocation, Array] = weakref.WeakKeyDictionary()

    def require_same_process(self) -> None:
        if self._process != os.getpid():
            raise RunError("a GPU can't be used after a fork; start the process with the method 'spawn'")

    def grant(self, make: Callable[[], T], purpose: str) -> T:
        """When the device is full, gives up all that is only kept for speed, and tries once more."""
        self.require_same_process()
        with suppress(MemoryError):
            return make()
        self._spares.clear()
        drop_idle_frames()
        try:
            return make()
        except MemoryError:
            card = self.driver.card
            total = f"{card.memory_bytes / 2**30:.3g} GiB"
            raise RunError(f"the {card.model} has too little free memory for {purpose}, of {total} in all") from None

    def block(self, nbytes: int) -> Allocation:
        return self.grant(lambda: Allocation(self.driver, nbytes), f"{nbytes:,} more bytes")

    def spare_or_new(self, nbytes: int) -> Allocation:
        for spare in self._spares.copy():
            if spare.nbytes == nbytes:
                with suppress(ValueError, IndexError):  # another thread was first
                    self._spares.remove(spare)
                    return spare
        return self.block(nbytes)

    def recycle(self, block: Allocation) -> None:
        if block.nbytes * _SPARE_SHARE <= self.driver.card.memory_bytes:
            self._spares.append(block)

    @contextmanager
    def transfer(self) -> Iterator[Stream]:
        """A stream whose work is done when the block ends."""
        yield (stream := self.grant(self.driver.stream, "a stream"))
        stream.synchronize()

    def upload(self, array: Array) -> Allocation:
        block, source = self.block(array.nbytes), memory.row_major(array, array.dtype)
        if array.nbytes:
            with self.transfer() as stream:
                stream.upload(block.address, source)
        return block

    def weights(self, content: Array) -> Allocation:
        """The variants of a model mostly have the same weights, and then share one copy."""
        for reference in self._weights.keyrefs():
            if (block := reference()) and memory.same_bytes(self._weights[block], content):
                return block
        self._weights[block := self.upload(content)] = content
        return block


class DeviceArray:
    """A row-major array in a GPU's memory. Give it to a model, or to another library's `from_dlpack`."""

    def __init__(self, allocator: Allocator, tensor: dlpack.Borrowed) -> None:
        self._allocator, self._owner, self._address = allocator, tensor.owner, tensor.address
        self.shape, self.dtype, self.device = tensor.shape, tensor.dtype, allocator.driver.card.dlpack
        self._recycling: weakref.finalize[Any, Any] | None = None

    @staticmethod
    def _in_block(allocator: Allocator, block: Allocation, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return DeviceArray(allocator, dlpack.Borrowed(block, block.address, shape, dtype))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def numpy(self) -> Array:
        """A copy on the host."""
        result = memory.empty(self.shape, self.dtype)
        if result.nbytes:
            with self._allocator.transfer() as stream:
                stream.download(result, self._address)
        return result

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("this array is on a GPU; call its numpy() to copy it to the host")

    def __reduce__(self) -> NoReturn:
        self.__array__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Its contents are complete, so the consumer's stream need not wait."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array can only be shared where it is; call its numpy() to copy it to the host")
        if self._recycling and stream not in (None, dlpack.DEFAULT_STREAMS[self.__dlpack_device__()[0]]):
            self._recycling.detach()  # our streams would not wait for that one before they wrote here again
        return dlpack.lend(dlpack.Borrowed(self, self._address, self.shape, self.dtype), self.__dlpack_device__())

    def __repr__(self) -> str:
        return f"<DeviceArray of {self.dtype}{list(self.shape)} on the {self._allocator.driver.card.model}>"

    def _recycle_when_dropped(self) -> None:
        assert isinstance(self._owner, Allocation)
        self._recycling = weakref.finalize(self, self._allocator.recycle, self._owner)
