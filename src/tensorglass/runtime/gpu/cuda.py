"""NVIDIA's driver, through cuda-bindings. Nothing else of CUDA is needed."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from tensorglass.errors import InputError, RunError, UnsupportedError
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import memory
from tensorglass.runtime.gpu.code import KernelCode
from tensorglass.runtime.gpu.dlpack import CUDA
from tensorglass.runtime.gpu.driver import Card, KernelLaunch, Rows, pack_arguments


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError
    if status != cu.CUresult.CUDA_SUCCESS:
        raise RunError(f"the CUDA driver gave {status.name} in {function.__name__}")
    return results[0] if results else None


class _Context:
    """A card's primary context, which PyTorch uses too. A thread's own current context is put back after each use."""

    def __init__(self, device: Any) -> None:
        self._context = _call(cu.cuDevicePrimaryCtxRetain, device)

    @contextmanager
    def current(self) -> Iterator[None]:
        _call(cu.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            cu.cuCtxPopCurrent()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self.current():
            return _call(function, *arguments)

    def release(self, function: Callable[..., Any], handle: Any) -> None:
        """It fails only in a forked child or after a fatal error, where nothing is left to release."""
        with suppress(RunError):
            self.call(function, handle)

    def release_with(self, owner: object, function: Callable[..., Any], handle: Any) -> None:
        weakref.finalize(owner, self.release, function, handle).atexit = False


class _Kernel:
    def __init__(self, context: _Context, code: KernelCode) -> None:
        module = context.call(cu.cuModuleLoadData, code.binary)
        context.release_with(self, cu.cuModuleUnload, module)
        self.function = context.call(cu.cuModuleGetFunction, module, code.entry.encode())
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        context.call(cu.cuFuncSetAttribute, self.function, limit, code.shared_bytes)
        self.code = code


class _Graph:
    """A chain of launches. Its nodes are added by hand, as another thread's work would break a stream capture."""

    def __init__(self, context: _Context, launches: Sequence[KernelLaunch], events: Sequence[Any] = ()) -> None:
        """With `events`, one is recorded before each launch, and one at the end."""
        self._kernels = [launch.kernel for launch in launches]
        last: list[Any] = []
        with context.current():
            graph = _call(cu.cuGraphCreate, 0)
            try:
                for event, launch in itertools.zip_longest(events, launches):
                    if event is not None:
                        last = [_call(cu.cuGraphAddEventRecordNode, graph, last, len(last), event)]
                    if launch is not None:
                        packed = pack_arguments(launch.kernel.code, launch.arguments)
                        last = [_call(cu.cuGraphAddKernelNode, graph, last, len(last), _node(launch, packed))]
                self.executable = _call(cu.cuGraphInstantiate, graph, 0)
            finally:
                cu.cuGraphDestroy(graph)
        context.release_with(self, cu.cuGraphExecDestroy, self.executable)


def _node(launch: KernelLaunch, packed: Array) -> Any:
    node, kernel = cu.CUDA_KERNEL_NODE_PARAMS(), launch.kernel
    node.func, node.kernelParams = kernel.function, memory.address(packed)
    node.sharedMemBytes = kernel.code.shared_bytes
    node.gridDimX, node.gridDimY, node.gridDimZ = launch.programs, 1, 1
    node.blockDimX, node.blockDimY, node.blockDimZ = kernel.code.threads, 1, 1
    return node


class _Stream:
    """It waits for earlier work on the legacy default stream, which is where DLPack's producers are asked to be."""

    def __init__(self, context: _Context) -> None:
        self._context = context
        self._stream = context.call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_DEFAULT)
        context.release_with(self, cu.cuStreamDestroy, self._stream)

    def upload(self, target: int, source: Array) -> None:
        self._context.call(cu.cuMemcpyHtoDAsync, target, memory.address(source), source.nbytes, self._stream)

    def download(self, target: Array, source: int) -> None:
        self._context.call(cu.cuMemcpyDtoHAsync, memory.address(target), source, target.nbytes, self._stream)

    def copy(self, target: int, source: int, nbytes: int, rows: Rows | None = None) -> None:
        if rows is None:
            self._context.call(cu.cuMemcpyDtoDAsync, target, source, nbytes, self._stream)
            return
        copy = cu.CUDA_MEMCPY3D()  # the call for two dimensions may refuse a pitch that the driver did not choose
        copy.dstMemoryType = copy.srcMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
        copy.dstDevice, copy.srcDevice, copy.WidthInBytes = target, source, nbytes
        copy.Height, copy.dstPitch, copy.srcPitch = rows
        copy.dstHeight, copy.srcHeight, copy.Depth = rows.height, rows.height, 1
        self._context.call(cu.cuMemcpy3DAsync, copy, self._stream)

    def launch(self, launches: Sequence[KernelLaunch]) -> None:
        with self._context.current():
            for kernel, programs, arguments, *_ in launches:
                packed = pack_arguments(kernel.code, arguments)
                shape = programs, 1, 1, kernel.code.threads, 1, 1, kernel.code.shared_bytes
                _call(cu.cuLaunchKernel, kernel.function, *shape, self._stream, memory.address(packed), 0)

    def replay(self, graph: _Graph) -> None:
        self._context.call(cu.cuGraphLaunch, graph.executable, self._stream)

    def synchronize(self) -> None:
        self._context.call(cu.cuStreamSynchronize, self._stream)

    def time(self, launches: Sequence[KernelLaunch]) -> list[float]:
        """In a graph, so that the time which the host takes to launch a kernel is not counted."""
        with self._context.current():
            events = [_call(cu.cuEventCreate, 0) for _ in range(len(launches) + 1)]
            try:
                self.replay(graph := _Graph(self._context, launches, events))
                self.synchronize()
                del graph
                return [_call(cu.cuEventElapsedTime, *pair) / 1e3 for pair in itertools.pairwise(events)]
            finally:
                for event in events:
                    cu.cuEventDestroy(event)


class CudaDriver:
    def __init__(self, index: int) -> None:
        try:
            _call(cu.cuInit, 0)
        except (RunError, RuntimeError, OSError) as error:  # the bindings raise their own when the library is missing
            cause = error if isinstance(error, RunError) else "NVIDIA's driver is not installed"
            raise UnsupportedError(f"no GPU can be used here, as {cause}; use the device 'cpu'") from None
        if index >= (count := _call(cu.cuDeviceGetCount)):
            raise InputError(f"there is no device cuda:{index}, as this machine has {count} GPU{'s' * (count != 1)}")
        device = _call(cu.cuDeviceGet, index)

        def attribute(name: str) -> int:
            key = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_call(cu.cuDeviceGetAttribute, key, device))

        self.card = Card(
            model=_call(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode(),
            architecture=f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
            dlpack=(CUDA, index),
            memory_bytes=_call(cu.cuDeviceTotalMem, device),
            multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
            clocks_per_second=1e3 * attribute("CLOCK_RATE"),
            bytes_per_second=2e3 * attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8,
        )
        self._context = _Context(device)

    def allocate(self, nbytes: int) -> int:
        return int(self._context.call(cu.cuMemAlloc, nbytes))

    def free(self, address: int) -> None:
        self._context.release(cu.cuMemFree, address)  # it waits for work that is under way

    def pinned(self, nbytes: int) -> Array:
        address = int(self._context.call(cu.cuMemAllocHost, nbytes))
        block = memory.view_at(address, np.dtype(np.uint8), [nbytes])
        self._context.release_with(block.base, cu.cuMemFreeHost, address)  # every view refers to this base
        return block

    def load(self, code: KernelCode) -> _Kernel:
        return _Kernel(self._context, code)

    def graph(self, launches: Sequence[KernelLaunch]) -> _Graph:
        return _Graph(self._context, launches)

    def stream(self) -> _Stream:
        return _Stream(self._context)
