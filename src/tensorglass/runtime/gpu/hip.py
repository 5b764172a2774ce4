"""AMD's driver, through the C interface of HIP 6 or 7. Nothing else of ROCm is needed."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import itertools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_float, c_int, c_uint64
from typing import Any

import numpy as np

from tensorglass.errors import InputError, RunError, UnsupportedError
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import memory
from tensorglass.runtime.gpu.code import KernelCode
from tensorglass.runtime.gpu.dlpack import ROCM
from tensorglass.runtime.gpu.driver import Card, KernelLaunch, Rows, pack_arguments

_OUT_OF_MEMORY, _NON_BLOCKING, _RELAXED, _DEVICE_TO_DEVICE = 2, 1, 2, 3
_PROPERTIES = np.dtype(
    {
        "names": ["name", "bytes", "kilohertz", "multiprocessors", "memory_kilohertz", "bus_bits", "architecture"],
        "formats": ["S256", "u8", "i4", "i4", "i4", "i4", "S256"],
        "offsets": [0, 288, 348, 388, 608, 612, 1160],
        "itemsize": 1472,
    }
)
"""What we need of `hipDeviceProp_tR0600`."""


@functools.cache
def _library() -> Any:
    library = ctypes.CDLL(ctypes.util.find_library("amdhip64") or "libamdhip64.so")
    library.hipGetErrorName.restype = ctypes.c_char_p
    return library


def _call(name: str, *arguments: Any) -> None:
    """Every number goes in a 64-bit slot, of which a narrower parameter takes the low half."""
    status = getattr(_library(), name)(*(c_uint64(x) if isinstance(x, int) else x for x in arguments))
    if status == _OUT_OF_MEMORY:
        raise MemoryError
    if status:
        raise RunError(f"the HIP driver gave {_library().hipGetErrorName(status).decode()} in {name}")


class _Gpu:
    """A thread's own current device is put back after each use."""

    def __init__(self, index: int) -> None:
        self._index = index

    @contextmanager
    def current(self) -> Iterator[None]:
        _call("hipGetDevice", byref(before := c_int()))
        _call("hipSetDevice", self._index)
        try:
            yield
        finally:
            _call("hipSetDevice", before)

    def call(self, name: str, *arguments: Any) -> None:
        with self.current():
            _call(name, *arguments)

    def create(self, name: str, *arguments: Any) -> int:
        self.call(name, byref(handle := c_uint64()), *arguments)
        return handle.value

    def release(self, name: str, handle: int) -> None:
        with suppress(RunError):
            self.call(name, handle)

    def release_with(self, owner: object, name: str, handle: int) -> None:
        weakref.finalize(owner, self.release, name, handle).atexit = False


class _Kernel:
    def __init__(self, gpu: _Gpu, code: KernelCode) -> None:
        self.code = code  # the driver may go on reading the binary
        gpu.release_with(self, "hipModuleUnload", module := gpu.create("hipModuleLoadData", code.binary))
        self.function = gpu.create("hipModuleGetFunction", module, code.entry.encode())


class _Stream:
    def __init__(self, gpu: _Gpu, flags: int = 0) -> None:
        """With no flags, it waits for earlier work on the default stream, where DLPack's producers are asked to be."""
        self._gpu, self.handle = gpu, gpu.create("hipStreamCreateWithFlags", flags)
        gpu.release_with(self, "hipStreamDestroy", self.handle)

    def upload(self, target: int, source: Array) -> None:
        self._gpu.call("hipMemcpyHtoDAsync", target, memory.address(source), source.nbytes, self.handle)

    def download(self, target: Array, source: int) -> None:
        self._gpu.call("hipMemcpyDtoHAsync", memory.address(target), source, target.nbytes, self.handle)

    def copy(self, target: int, source: int, nbytes: int, rows: Rows | None = None) -> None:
        if rows is None:
            self._gpu.call("hipMemcpyDtoDAsync", target, source, nbytes, self.handle)
        else:
            sides = target, rows.target_pitch, source, rows.source_pitch
            self._gpu.call("hipMemcpy2DAsync", *sides, nbytes, rows.height, _DEVICE_TO_DEVICE, self.handle)

    def launch(self, launches: Sequence[KernelLaunch]) -> None:
        with self._gpu.current():
            for kernel, programs, arguments, *_ in launches:
                packed = pack_arguments(kernel.code, arguments)
                shape = programs, 1, 1, kernel.code.threads, 1, 1, kernel.code.shared_bytes
                _call("hipModuleLaunchKernel", kernel.function, *shape, self.handle, memory.address(packed), 0)

    def replay(self, graph: _Graph) -> None:
        self._gpu.call("hipGraphLaunch", graph.executable, self.handle)

    def synchronize(self) -> None:
        self._gpu.call("hipStreamSynchronize", self.handle)

    def time(self, launches: Sequence[KernelLaunch]) -> list[float]:
        """A kernel that is quicker than the host's launching of it gets the host's time."""
        events, milliseconds = [self._gpu.create("hipEventCreate") for _ in range(len(launches) + 1)], c_float()

        def seconds(start: int, end: int) -> float:
            self._gpu.call("hipEventElapsedTime", byref(milliseconds), start, end)
            return milliseconds.value / 1e3

        try:
            for at, event in enumerate(events):
                self._gpu.call("hipEventRecord", event, self.handle)
                self.launch(launches[at : at + 1])
            self.synchronize()
            return list(itertools.starmap(seconds, itertools.pairwise(events)))
        finally:
            for event in events:
                self._gpu.release("hipEventDestroy", event)


class _Graph:
    """It is captured, since HIP documents no way to add a node for a module's kernel by hand."""

    def __init__(self, gpu: _Gpu, launches: Sequence[KernelLaunch]) -> None:
        self._kernels, stream = [launch.kernel for launch in launches], _Stream(gpu, _NON_BLOCKING)
        gpu.call("hipStreamBeginCapture", stream.handle, _RELAXED)  # the collector may free a block meanwhile
        try:
            stream.launch(launches)
        finally:
            gpu.call("hipStreamEndCapture", stream.handle, byref(graph := c_uint64()))
        gpu.release_with(self, "hipGraphDestroy", graph.value)
        self.executable = gpu.create("hipGraphInstantiateWithFlags", graph, 0)
        gpu.release_with(self, "hipGraphExecDestroy", self.executable)


class HipDriver:
    def __init__(self, index: int) -> None:
        facts: Array = np.zeros((), _PROPERTIES)
        try:
            _call("hipGetDeviceCount", byref(count := c_int()))
            if index >= count.value:
                have = f"{count.value} AMD GPU{'s' * (count.value != 1)}"
                raise InputError(f"there is no device rocm:{index}, as this machine has {have}")
            _call("hipGetDevicePropertiesR0600", memory.address(facts), index)
        except (RunError, OSError, AttributeError) as error:
            cause = error if isinstance(error, RunError) else "HIP 6 or later is not installed"
            raise UnsupportedError(f"no GPU can be used here, as {cause}; use the device 'cpu'") from None
        name, nbytes, kilohertz, multiprocessors, memory_kilohertz, bus_bits, architecture = facts.tolist()
        self.card = Card(
            model=name.partition(b"\0")[0].decode() or "AMD GPU",
            architecture=architecture.partition(b"\0")[0].partition(b":")[0].decode(),
            dlpack=(ROCM, index),
            memory_bytes=nbytes,
            multiprocessors=multiprocessors,
            clocks_per_second=1e3 * kilohertz,
            bytes_per_second=2e3 * memory_kilohertz * bus_bits / 8,
        )
        self._gpu = _Gpu(index)

    def allocate(self, nbytes: int) -> int:
        return self._gpu.create("hipMalloc", nbytes)

    def free(self, address: int) -> None:
        self._gpu.release("hipFree", address)  # it waits for work that is under way

    def pinned(self, nbytes: int) -> Array:
        block = memory.view_at(address := self._gpu.create("hipHostMalloc", nbytes, 0), np.dtype(np.uint8), [nbytes])
        self._gpu.release_with(block.base, "hipHostFree", address)
        return block

    def load(self, code: KernelCode) -> _Kernel:
        return _Kernel(self._gpu, code)

    def graph(self, launches: Sequence[KernelLaunch]) -> _Graph:
        return _Graph(self._gpu, launches)

    def stream(self) -> _Stream:
        return _Stream(self._gpu)
