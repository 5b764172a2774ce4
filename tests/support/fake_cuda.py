"""A stand-in for libcuda, written from cuda.h, that passes the work on to the emulated GPU.

It lets the real cuda-bindings and our calls of them run with no card. Install it only in a process of its own.
"""

import ctypes
import subprocess
import threading
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_float, c_uint, c_void_p
from pathlib import Path
from unittest import mock

from support.fake_driver import FakeDriver, Int, Out, Word
from tensorglass.runtime.gpu import cuda
from tensorglass.runtime.gpu.driver import KernelLaunch, Rows

_SOURCE = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **found, int version, unsigned long flags, int *status) {
    *found = find(name);
    return 0;
}
"""
_ATTRIBUTES = {13: 1_980_000, 16: 132, 36: 2_619_000, 37: 5120, 75: 9, 76: 0}
"""An H100's clock, multiprocessors, memory clock, bus width and compute capability."""
_NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuCtxPush")


class _KernelNode(ctypes.Structure):
    _fields_ = (("function", Word), ("shape", c_uint * 7), ("parameters", Out), ("extra", Word))


class _Side(ctypes.Structure):
    _fields_ = (
        ("corner", Word * 4),
        ("kind", Int),
        *((name, Word) for name in ("host", "device", "array", "reserved", "pitch", "height")),
    )


class _Copy3D(ctypes.Structure):
    _fields_ = (("source", _Side), ("target", _Side), ("extent", Word * 3))


class FakeCuda(FakeDriver):
    """Each method whose name starts with `cu` is a function of the driver."""

    cuMemAlloc, cuMemFree, cuMemAllocHost = FakeDriver._allocate, FakeDriver._free, FakeDriver._pin
    cuMemcpyHtoDAsync, cuMemcpyDtoHAsync = FakeDriver._upload, FakeDriver._download
    cuMemcpyDtoDAsync, cuStreamSynchronize = FakeDriver._copy, FakeDriver._synchronize
    cuMemFreeHost = cuModuleUnload = cuStreamDestroy = FakeDriver._destroy
    cuGraphDestroy = cuGraphExecDestroy = cuEventDestroy = FakeDriver._destroy

    def __init__(self, folder):
        super().__init__()
        self.codes, self._thread, self._callbacks = [], threading.local(), []
        path = Path(folder, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
        subprocess.run(command, input=_SOURCE, text=True, check=True)
        self._find = CFUNCTYPE(c_void_p, c_char_p)(self._function)
        c_void_p.in_dll(ctypes.CDLL(path), "find").value = ctypes.cast(self._find, c_void_p).value
        load = cuda.CudaDriver.load
        mock.patch.object(cuda.CudaDriver, "load", lambda *both: self.codes.append(both[1]) or load(*both)).start()

    def _function(self, name):
        if not hasattr(self, name.decode()):
            return None
        self._callbacks.append(callback := self._in_c(name.decode()))
        return ctypes.cast(callback, c_void_p).value

    def _may_call(self, name):
        return getattr(self._thread, "depth", 0) or name.startswith(_NEED_NO_CONTEXT)

    def _launch(self, function, shape, parameters):
        kernel = self.live[function]
        code, (programs, *rest, shared) = kernel["code"], shape
        assert (rest, shared) == ([1, 1, code.threads, 1, 1], code.shared_bytes)
        assert shared <= kernel["most shared"]
        values = [ctypes.c_int64.from_address(parameters[i]).value for i in range(code.parameters)]
        count = 1 if code.reads_table else code.arguments
        assert not any(values[count:])
        return KernelLaunch(self.driver.load(code), programs, tuple(values[:count]), 0)

    def _add_node(self, out, graph, before, count, node):
        nodes = self.live[graph]
        assert before[:count] == [len(nodes)][: len(nodes)]
        nodes.append(node)
        out[0] = len(nodes)

    def cuInit(self, flags: Int):
        assert not flags

    def cuDeviceGetCount(self, out: POINTER(Int)):
        out[0] = 1

    def cuDeviceGet(self, out: POINTER(Int), index: Int):
        out[0] = index

    def cuDeviceGetName(self, out: Word, size: Int, device: Int):
        ctypes.memmove(out, b"Fake H100\0junk", 14)

    def cuDeviceGetAttribute(self, out: POINTER(Int), attribute: Int, device: Int):
        out[0] = _ATTRIBUTES[attribute]

    def cuDeviceTotalMem(self, out: Out, device: Int):
        out[0] = self.driver.card.memory_bytes

    def cuDevicePrimaryCtxRetain(self, out: Out, device: Int):
        out[0] = 1

    def cuCtxPushCurrent(self, context: Word):
        self._thread.depth = getattr(self._thread, "depth", 0) + 1

    def cuCtxPopCurrent(self, out: Out):
        self._thread.depth -= 1

    def cuModuleLoadData(self, out: Out, image: Word):
        assert ctypes.string_at(image, len(self.codes[-1].binary)) == self.codes[-1].binary
        self._new(out, {"code": self.codes[-1], "most shared": 48 << 10})

    def cuModuleGetFunction(self, out: Out, module: Word, name: c_char_p):
        assert b".text." + name + b"\0" in self.live[module]["code"].binary
        out[0] = module

    def cuFuncSetAttribute(self, function: Word, attribute: Int, value: Int):
        self.live[function][{8: "most shared"}[attribute]] = value

    def cuStreamCreate(self, out: Out, flags: Int):
        assert not flags
        self._new(out, self.driver.stream())

    def cuMemcpy3DAsync(self, request: POINTER(_Copy3D), stream: Word):
        source, target, (width, height, depth) = request[0].source, request[0].target, request[0].extent
        for side in (source, target):
            assert (*side.corner, side.kind, side.height, depth) == (0, 0, 0, 0, 2, height, 1)
            assert side.pitch >= width
        self.live[stream].copy(target.device, source.device, width, Rows(height, target.pitch, source.pitch))

    def cuLaunchKernel(
        self, function: Word, a: Int, b: Int, c: Int, d: Int, e: Int, f: Int, shared: Int, stream: Word, given: Out
    ):
        self.live[stream].launch([self._launch(function, (a, b, c, d, e, f, shared), given)])

    def cuGraphCreate(self, out: Out, flags: Int):
        self._new(out, [])

    def cuGraphAddKernelNode(self, out: Out, graph: Word, before: Out, count: Word, node: POINTER(_KernelNode)):
        self._add_node(out, graph, before, count, self._launch(node[0].function, node[0].shape, node[0].parameters))

    def cuGraphAddEventRecordNode(self, out: Out, graph: Word, before: Out, count: Word, event: Word):
        self._add_node(out, graph, before, count, event)

    def cuGraphInstantiateWithFlags(self, out: Out, graph: Word, flags: Word):
        self._new(out, list(self.live[graph]))

    def cuGraphLaunch(self, graph: Word, stream: Word):
        """Each node takes a millisecond."""
        for milliseconds, node in enumerate(self.live[graph]):
            if isinstance(node, KernelLaunch):
                self.live[stream].launch([node])
            else:
                self.live[node].append(milliseconds)

    def cuEventCreate(self, out: Out, flags: Int):
        self._new(out, [])

    def cuEventElapsedTime(self, out: POINTER(c_float), start: Word, end: Word):
        out[0] = self.live[end][-1] - self.live[start][-1]
