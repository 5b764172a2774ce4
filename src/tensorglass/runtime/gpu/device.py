"""A GPU as a device."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from tensorglass.errors import UnsupportedError
from tensorglass.extras import require_extra
from tensorglass.ir.dtypes import Array
from tensorglass.runtime.device import Gpu, Platform, Room
from tensorglass.runtime.gpu import dlpack
from tensorglass.runtime.gpu.architectures import ARCHITECTURES, OLDEST, capability, runs_on
from tensorglass.runtime.gpu.arrays import Allocator, DeviceArray
from tensorglass.runtime.gpu.driver import Rows
from tensorglass.runtime.gpu.executable import GpuExecutable
from tensorglass.runtime.program import Program

EMULATED = "emulated-gpu"


@functools.cache
def _allocator(kind: str, index: int) -> Allocator:
    if kind == EMULATED:
        require_extra("gpu-compiler", "triton", "the emulated GPU")
        from tensorglass.runtime.gpu.emulated import EmulatedDriver

        return Allocator(EmulatedDriver())
    if kind == "rocm":
        from tensorglass.runtime.gpu.hip import HipDriver

        return Allocator(HipDriver(index))
    require_extra("gpu", "cuda.bindings", "running on a GPU")
    from tensorglass.runtime.gpu.cuda import CudaDriver

    return Allocator(CudaDriver(index))


class GpuDevice:
    def __init__(self, name: str, math: str, allocator: Allocator | None = None, tune: bool = False) -> None:
        """`name` is `EMULATED`, or else cuda or rocm, with or without a colon and a number."""
        kind, _, index = name.partition(":")
        self._allocator = allocator or _allocator(kind, int(index or 0))
        self.card = card = self._allocator.driver.card
        if card.architecture not in ARCHITECTURES:
            is_old = kind != "rocm" and capability(card.architecture) < capability(OLDEST)
            reason = f"too old, as tensorglass needs {OLDEST} or later" if is_old else "not one that tensorglass knows"
            raise UnsupportedError(f"the {card.model} is {card.architecture}, which is {reason}; use the device 'cpu'")
        self.name, self.description = name, f"{card.model} ({card.architecture})"
        self.platform = Platform(Gpu(card.architecture, name == EMULATED, name if tune else None), math=math)

    def runs(self, platform_name: str) -> bool:
        """The emulated GPU runs a kernel's source, which all GPU code carries."""
        if self.name == EMULATED:
            return platform_name in (self.platform.name, *ARCHITECTURES)
        return runs_on(platform_name, self.card.architecture)

    def load(self, program: Program, weights: Array) -> GpuExecutable:
        return GpuExecutable(program, weights, self._allocator)

    def adopt(self, tensor: Any) -> DeviceArray:
        kind, number = tensor.__dlpack_device__()
        if (kind, number) != self.card.dlpack:
            where = {dlpack.CUDA: f"cuda:{number}", dlpack.ROCM: f"rocm:{number}"}.get(kind, "another kind of device")
            raise ValueError(f"it is on {where}, and the model runs on {self.name}; move it there")
        return tensor if isinstance(tensor, DeviceArray) else DeviceArray(self._allocator, dlpack.borrow(tensor, kind))

    def keep(self, array: Array) -> DeviceArray:
        return DeviceArray._in_block(self._allocator, self._allocator.upload(array), array.shape, array.dtype)

    def fetch(self, array: Array | DeviceArray) -> Array:
        return array.numpy() if isinstance(array, DeviceArray) else array

    def with_room(self, requests: Sequence[Room]) -> list[DeviceArray]:
        sources = [x if isinstance(x, DeviceArray) else self.keep(x) for x, *_ in requests]
        arrays = []
        with self._allocator.transfer() as stream:
            for source, room in zip(sources, requests, strict=True):
                height = math.prod(source.shape[: room.axis])
                step = math.prod(source.shape[room.axis + 1 :]) * source.dtype.itemsize
                block = self._allocator.block(height * room.capacity * step)
                arrays.append(DeviceArray._in_block(self._allocator, block, room.shape, source.dtype))
                if height * room.length * step:
                    rows = Rows(height, room.capacity * step, source.shape[room.axis] * step)
                    stream.copy(block.address, source._address, room.length * step, rows if height > 1 else None)
        return arrays

    def prefix(self, array: DeviceArray, axis: int, length: int) -> DeviceArray:
        return self.with_room([Room(array, axis, length, length)])[0]
